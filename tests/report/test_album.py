import numpy as np
import pytest

from kernelsight import Frame, FrameResult, InputError, write_run
from kernelsight.detections import Detections
from kernelsight.report.album import Album, Photographer, Picture
from kernelsight.report.scene import Backdrop


@pytest.mark.parametrize("frames", [1, 4, 13, 100, 300])
def test_a_few_frames_are_kept_from_all_through_the_run(make_run, frames):
    pictures = Album.load(make_run(frames)).frames
    indices = [picture.frame for picture in pictures]
    assert len(indices) == min(frames, 6) and indices[0] == 0
    assert np.diff([*indices, frames - 1]).max() <= frames / 3
    for picture in pictures:
        assert picture.pixels().mean() == pytest.approx(picture.frame % 256, abs=1)
        assert picture.boxes[0][:2] == ["car", 10 + 20 * (picture.frame % 10)]


def test_unreadable_frames_are_passed_over(make_run):
    indices = [picture.frame for picture in Album.load(make_run(6, broken={0, 3})).frames]
    assert indices == [1, 2, 4, 5]


def test_a_new_run_does_not_inherit_pictures(make_run):
    out = make_run()
    write_run(out, [FrameResult(0, 0, Detections())], inputs=[], model={}, options={}, overwrite=True)
    assert Album.load(out) == Album()


def test_a_damaged_album_names_the_fix(make_run):
    out = make_run()
    (out / "pictures.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match="delete it"):
        Album.load(out)


def test_a_moving_camera_gets_a_mosaic_in_the_first_frames_pixels():
    pictures = [
        Picture.of(Frame.from_array(np.full((100, 200), grey, np.uint8), i), 100)
        for i, grey in enumerate((250, 120, 0))
    ]
    transforms = np.array([np.eye(3), [[1, 0, -150], [0, 1, 40], [0, 0, 1]], np.full((3, 3), np.nan)])
    backdrop = Backdrop.of(pictures, (200, 100), transforms)
    assert backdrop.box == (-150, 0, 350, 140)
    assert backdrop.pixels[70, [145, 155], 0] == pytest.approx([120, 250], abs=2)


@pytest.mark.parametrize(("width", "count", "kept"), [(200, 100, 5), (2000, 100, 3), (2000, 12, 2)])
def test_a_known_length_spares_reading_frames_that_would_be_dropped(width, count, kept):
    read, photographer, pixels = [], Photographer(count), np.zeros((8, width), np.uint8)
    for index in range(count):
        photographer.see(Frame(index, None, "", lambda *_, index=index: read.append(index) or pixels))
        photographer.note(FrameResult(index, None, Detections()))
        photographer.get_state()
    assert len(photographer.album().frames) == len(set(read)) == kept
