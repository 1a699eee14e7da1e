import numpy as np
import pytest

from kernelsight.frame import Frame, Window


def test_reads_grey_or_colour_whatever_is_stored():
    red = np.full((4, 6, 3), (255, 0, 0), np.uint8)
    assert np.array_equal(Frame.from_array(red, 0).read(), red)
    assert np.array_equal(Frame.from_array(red, 0).read(grey=True), np.full((4, 6), 76))
    assert np.array_equal(Frame.from_array(red[..., 0], 0).read(), np.full((4, 6, 3), 255))


def test_a_window_is_a_contiguous_crop():
    pixels = np.arange(24, dtype=np.uint8).reshape(4, 6)
    window = Frame.from_array(pixels, 0).read(Window(x=1, y=2, width=3, height=2), grey=True)
    assert window.tolist() == [[13, 14, 15], [19, 20, 21]]
    assert window.flags.c_contiguous


@pytest.mark.parametrize("pixels", [np.zeros((4, 4)), np.zeros(4, np.uint8), np.zeros((4, 4, 4), np.uint8)])
def test_refuses_other_arrays(pixels):
    with pytest.raises(ValueError, match="uint8 array of shape"):
        Frame.from_array(pixels, 0)
