import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from kernelsight.errors import InputError
from kernelsight.frame import Window
from kernelsight.io.frames import read_frames

PICTURE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
GREY = PICTURE[..., 0].copy()


def save(path, pixels=PICTURE):
    path.parent.mkdir(exist_ok=True)
    cv2.imencode(path.suffix.lower(), pixels)[1].tofile(path)
    return path


def film(path, ticks=range(30), codec="mpeg4", rotation=0, sound=0, pixels=None):
    """A video at 10 ticks a second."""
    options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 10)
        stream.width, stream.height = 64, 48
        stream.pix_fmt = "yuv420p" if pixels is None else "gray16le"
        if rotation:
            stream.set_display_rotation(rotation)
        audio = container.add_stream("pcm_s16le", 8000, layout="mono") if sound else None
        for tick in ticks:
            if pixels is None:
                frame = av.VideoFrame.from_ndarray(np.roll(GREY, 7 * tick, 1), format="gray")
            else:
                frame = av.VideoFrame.from_ndarray(pixels, format="gray16le")
            frame.pts, frame.time_base = tick, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence))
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


def test_deep_grey_video_is_not_crushed(tmp_path):
    (frame,) = read_frames(film(tmp_path / "a.mkv", [0], "ffv1", pixels=GREY * np.uint16(16)))
    assert np.array_equal(frame.read(grey=True), GREY)


def test_times_follow_the_timestamps_and_run_on(tmp_path):
    video = film(tmp_path / "a.mkv", [5, 6, 7, 12, 13])
    save(tmp_path / "thumbnail.jpg")
    frames = list(read_frames(video, tmp_path))
    assert [frame.index for frame in frames] == list(range(10))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.2, 0.7, 0.8, 0.9, 1, 1.1, 1.6, 1.7])


def test_the_rotation_tag_is_applied(tmp_path):
    upright, turned = read_frames(film(tmp_path / "a.mp4", [0]), film(tmp_path / "b.mp4", [0], rotation=90))
    assert np.array_equal(turned.read(), np.rot90(upright.read()))


def test_threads_may_share_a_video_frame(tmp_path):
    (frame,) = read_frames(film(tmp_path / "a.mp4", [0], "h264"))
    expected = [frame.read(grey=False), frame.read(grey=True)]
    assert np.abs(expected[0].mean(axis=2) - expected[1]).mean() < 2
    with ThreadPoolExecutor(4) as pool:
        reads = pool.map(lambda i: np.array_equal(frame.read(grey=bool(i % 2)), expected[i % 2]), range(200))
        assert all(reads)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
@pytest.mark.parametrize("codec", ["mpeg4", "h264"])
def test_a_cut_video_gives_what_it_has_and_says_where_it_stopped(tmp_path, name, codec):
    path = film(tmp_path / name, codec=codec)
    assert len([frame.read() for frame in read_frames(path)]) == 30
    with av.open(str(path)) as container:
        middle = list(container.demux())[24]
    path.write_bytes(path.read_bytes()[: middle.pos + middle.size // 2])
    frames = list(read_frames(path))
    assert len([frame.read() for frame in frames[:20]]) == 20
    if name != "a.ts":  # which declares no length
        with pytest.raises(InputError, match=rf"{name} should last 3\.\d s, but is cut at frame 2"):
            frames[-1].read()


def test_playing_goes_on_after_damage(tmp_path):
    path = film(tmp_path / "a.mp4")
    with av.open(str(path)) as container:
        packet = list(container.demux())[10]
    with path.open("rb+") as file:
        file.seek(packet.pos)
        file.write(bytes(packet.size))
    frames = list(read_frames(path))
    with pytest.raises(InputError, match=r"damaged at frame 10, after 0\.9 s"):
        frames[10].read()
    assert (frames[29].time, frames[29].read().shape) == (pytest.approx(2.9), PICTURE.shape)


def test_sound_that_outlasts_the_pictures_is_no_cut(tmp_path):
    assert len([frame.read() for frame in read_frames(film(tmp_path / "a.mkv", sound=5))]) == 30


def test_a_video_among_a_few_snapshots_is_not_passed_over(tmp_path):
    film(tmp_path / "a.mp4", [0])
    for name in ("one.jpg", "two.jpg"):
        save(tmp_path / name)
    with pytest.raises(InputError, match=r"frames or snapshots.*a\.mp4"):
        read_frames(tmp_path)
