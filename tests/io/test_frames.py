import pickle

import cv2
import numpy as np
import pytest

from kernelsight.errors import InputError, InputWarning
from kernelsight.frame import Window
from kernelsight.io.frames import read_frames

PICTURE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
GREY = PICTURE[..., 0].copy()


def save(path, pixels=PICTURE):
    path.parent.mkdir(exist_ok=True)
    cv2.imencode(path.suffix.lower(), pixels)[1].tofile(path)
    return path


def test_a_folder_plays_in_natural_order_without_strays(tmp_path):
    folder = tmp_path / "Straße 東"
    for name in "f10.png", "f2.PNG", "F3.jpg", "._f1.png":
        save(folder / name)
    (folder / "truth.csv").write_text("frame")
    (folder / "old.png").mkdir()
    recording = read_frames(folder)
    assert (recording.frame_count, recording.inputs) == (3, (str(folder),))
    for _ in range(2):
        assert [frame.name for frame in recording] == [
            str(folder / n) for n in ("f2.PNG", "F3.jpg", "f10.png")
        ]
    assert [frame.time for frame in recording] == [None] * 3
    assert [frame.time for frame in read_frames(folder, fps=2)] == [0, 0.5, 1]


def test_pixels_are_rgb_also_in_another_process(tmp_path):
    (frame,) = pickle.loads(pickle.dumps(read_frames(save(tmp_path / "a.png"))))
    assert np.array_equal(frame.read(), PICTURE[..., ::-1])
    assert np.array_equal(frame.read(Window(1, 2, 3, 4)), PICTURE[2:6, 1:4, ::-1])


def test_bad_inputs_are_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        read_frames(tmp_path / "nowhere")
    with pytest.raises(InputError, match="holds no video and no frames"):
        read_frames(tmp_path)
    with pytest.raises(InputError, match="above 0"):
        read_frames(tmp_path, fps=0)
    for name in "a.mp4", "b.mp4", "notes.txt":
        (tmp_path / name).write_text("not a video\n" * 500)
        with pytest.raises(InputError, match=name):
            read_frames(tmp_path / name)
    with pytest.raises(InputError, match="holds 2 videos"):
        read_frames(tmp_path)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".webp"])
@pytest.mark.parametrize("kept", [0, 0.6, 0.95])
def test_a_cut_image_fails_alone(tmp_path, suffix, kept):
    data = save(tmp_path / f"2{suffix}").read_bytes()
    (tmp_path / f"1{suffix}").write_bytes(data[: int(kept * len(data))])
    cut, whole = read_frames(tmp_path)
    for grey in True, False:
        with pytest.raises(InputError, match=f"1{suffix} cannot be decoded"):
            cut.read(grey=grey)
    assert whole.read().shape == PICTURE.shape


@pytest.mark.parametrize("pixels", [GREY, PICTURE], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("suffix", "gain"),
    [
        (".png", np.uint16(257)),
        (".tif", np.uint16(16)),
        (".tif", np.float32(1 / 255)),
        (".tif", np.float32(1)),
    ],
)
def test_deep_images_equal_their_8_bit_twins(tmp_path, pixels, suffix, gain):
    deep, twin = read_frames(save(tmp_path / f"a{suffix}", pixels * gain), save(tmp_path / "b.png", pixels))
    assert np.array_equal(deep.read(), twin.read())
    np.testing.assert_allclose(deep.read(grey=True), twin.read(grey=True).astype(int), atol=1)


@pytest.mark.parametrize("floor", [np.uint16(7000), np.float32(-100)])
def test_a_narrow_range_gets_one_scale_for_the_sequence(tmp_path, floor):
    first, second = GREY + floor, GREY // 2 + floor
    first[0, :2], second[0, :2] = (floor + 100, 60000), (floor + 100, 0)
    save(tmp_path / "1.tif", first), save(tmp_path / "2.tif", second)
    first, second = (frame.read(grey=True) for frame in read_frames(tmp_path))
    assert first.std() > 50
    assert first[0, 0] == second[0, 0]


@pytest.mark.parametrize("stray", ["mask.png", "background.jpg", "preview_1.JPG", "f_2_mask.png"])
def test_an_image_that_is_not_of_the_series_is_left_out_aloud(tmp_path, stray):
    frames = [save(tmp_path / f"f_{number}.png") for number in range(5)]
    save(tmp_path / stray)
    (tmp_path / "Thumbs.db").write_bytes(bytes(100))
    with pytest.warns(InputWarning, match=stray):
        assert read_frames(tmp_path).files == frames


@pytest.mark.parametrize(
    "names",
    [
        ["north", "south", "a1", "a2", "a3"],
        ["shot", "shot (2)", "shot (3)", "shot (4)", "shot (5)"],
        ["DJI_1", "DJI_2", "DJI_3", "DJI_4", "IMG_1"],
        ["mask_1", "mask_2", "mask_3"],
    ],
)
def test_stills_with_mixed_names_all_play(tmp_path, names):
    for name in names:
        save(tmp_path / f"{name}.png")
    assert read_frames(tmp_path).frame_count == len(names)
