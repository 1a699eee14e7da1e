import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from kernelsight.errors import InputError
from kernelsight.io import video
from kernelsight.io.footage import footage_size
from kernelsight.io.frames import read_frames

PICTURE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
GREY = PICTURE[..., 0].copy()
B_FRAMES = {"g": "8", "bf": "3", "x264-params": "b-adapt=0:scenecut=0"}
OPEN_GOP = B_FRAMES | {"x264-params": "b-adapt=0:scenecut=0:open-gop=1"}
UNEVEN = np.cumsum(np.random.default_rng(1).choice([1, 1, 2, 9], 60)).tolist()


def save(path):
    cv2.imwrite(str(path), PICTURE)
    return path


def film(path, ticks=range(30), codec="mpeg4", options=None, turn=None, sound=0, pixels=GREY, layout=None):
    """A video at 10 ticks a second."""
    with av.open(
        str(path), "w", options={"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    ) as container:
        stream = container.add_stream(codec, 10, dict(options or {}))
        stream.height, stream.width = pixels.shape
        stream.pix_fmt = layout or ("yuvj420p" if codec == "mjpeg" else "yuv420p")
        if turn:
            stream.set_display_rotation(**turn)
        audio = container.add_stream("pcm_s16le", 8000, layout="mono") if sound else None
        for tick in ticks:
            grey = "gray" if pixels.dtype == np.uint8 else "gray16le"
            frame = av.VideoFrame.from_ndarray(np.roll(pixels, 3 * tick, 1), format=grey)
            frame.pts, frame.time_base = tick, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence))
    return path


def describe(frames):
    def pixels(frame):
        try:
            return zlib.crc32(frame.read())
        except InputError as error:
            return str(error)

    return [(each.index, each.time, each.name, pixels(each), json.dumps(each.bookmark)) for each in frames]


def assert_resumes(recording, step=7):
    whole = describe(recording)
    for index in {*range(0, len(whole), step), len(whole) - 1}:
        assert describe(recording.after(json.loads(whole[index][-1]))) == whole[index + 1 :]
    return whole


def problems(*inputs):
    return [row[3] for row in describe(read_frames(*inputs)) if isinstance(row[3], str)]


@pytest.fixture
def decoded(monkeypatch):
    """The packets that get decoded. Landmarks are close together."""
    packets, decode = [], video.decode
    monkeypatch.setattr(video, "_RUN_UP_PACKETS", 6)
    monkeypatch.setattr(video, "decode", lambda packet: packets.append(packet.pos) or decode(packet))
    return packets


def test_deep_grey_video_is_not_crushed(tmp_path):
    (frame,) = read_frames(
        film(tmp_path / "a.mkv", [0], "ffv1", pixels=GREY * np.uint16(16), layout="gray16le")
    )
    assert np.array_equal(frame.read(grey=True), GREY)


def test_times_follow_the_timestamps_and_run_on(tmp_path):
    video = film(tmp_path / "a.mkv", [5, 6, 7, 12, 13])
    save(tmp_path / "thumbnail.jpg")
    frames = list(read_frames(video, tmp_path))
    assert [frame.index for frame in frames] == list(range(10))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.2, 0.7, 0.8, 0.9, 1, 1.1, 1.6, 1.7])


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
    length = "" if name == "a.ts" else r"should last 3\.\d s, but "
    with pytest.raises(InputError, match=f"{name} {length}is cut at frame 2"):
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


@pytest.mark.parametrize(
    ("name", "making"),
    [
        ("a.mp4", {"codec": "h264", "options": B_FRAMES}),
        ("a.mp4", {"codec": "h264", "options": OPEN_GOP, "ticks": UNEVEN}),
        ("a.mov", {"codec": "h264", "options": B_FRAMES, "sound": 7}),
        ("a.mkv", {"codec": "h264", "options": OPEN_GOP, "ticks": UNEVEN, "sound": 30}),
        ("a.mp4", {"codec": "hevc", "options": {"x265-params": "keyint=8:log-level=none"}}),
        ("a.ts", {"codec": "h264", "options": OPEN_GOP}),
        ("a.h264", {"codec": "h264", "options": B_FRAMES}),
        ("a.avi", {"codec": "h264", "options": B_FRAMES}),
        ("a.avi", {"codec": "mjpeg"}),
        ("a.flv", {"codec": "h264", "options": B_FRAMES}),
        ("a.mpg", {"codec": "mpeg2video", "options": {"g": "8", "bf": "2"}, "pixels": np.tile(GREY, (2, 2))}),
        ("a.webm", {"codec": "libvpx", "options": {"g": "8"}}),
    ],
)
def test_resuming_gives_the_same_frames_and_decodes_few_before_them(tmp_path, decoded, name, making):
    making = {"ticks": range(60)} | making
    recording = read_frames(film(tmp_path / name, **making))
    whole = assert_resumes(recording)
    assert [row[1] for row in whole] == pytest.approx((np.array(making["ticks"]) - making["ticks"][0]) / 10)
    decoded.clear()
    assert next(recording.after(json.loads(whole[-2][-1]))).index == 59
    assert len(decoded) < 30


@pytest.mark.parametrize("fps", [None, 3])
def test_resuming_passes_over_earlier_inputs(tmp_path, decoded, fps):
    first, second = film(tmp_path / "a.mkv", UNEVEN[:20]), film(tmp_path / "b.mp4", range(20))
    inputs = [first, second, save(tmp_path / "1.png"), save(tmp_path / "2.png"), second]
    recording = read_frames(*inputs, fps=fps)
    assert (recording.files, recording.live) == (inputs, False)
    whole = assert_resumes(recording, step=1)
    first.unlink()
    assert describe(recording.after(json.loads(whole[25][-1]))) == whole[26:]


def test_joined_files_of_two_sizes_play_on_and_resume(tmp_path, decoded):
    parts = [
        film(tmp_path / "a.ts", range(30), "h264", B_FRAMES, pixels=p).read_bytes() for p in (GREY, GREY.T)
    ]
    (tmp_path / "a.ts").write_bytes(parts[0] * 2 + parts[1])
    recording = read_frames(tmp_path / "a.ts")
    assert [row[1] for row in assert_resumes(recording)] == pytest.approx(np.arange(90) / 10)
    assert [frame.header().size for frame in recording] == [(64, 48)] * 60 + [(48, 64)] * 30


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
@pytest.mark.parametrize("seed", range(4))
def test_resuming_in_a_damaged_and_cut_video(tmp_path, decoded, name, seed):
    random = np.random.default_rng(seed)
    path = film(tmp_path / name, range(60), *[("h264", OPEN_GOP), ("mpeg4", {"g": "8", "bf": "2"})][seed % 2])
    data = bytearray(path.read_bytes())
    for place in random.integers(len(data) // 3, len(data), 3):
        data[place : place + 200] = random.bytes(200)
    path.write_bytes(data[: -len(data) // 10])
    assert any(isinstance(row[3], str) for row in assert_resumes(read_frames(path)))


def test_a_landmark_that_does_not_prove_true_is_not_used(tmp_path, decoded):
    recording = read_frames(film(tmp_path / "a.mp4", range(40)))
    whole = describe(recording)
    bookmark = json.loads(whole[30][-1])
    landmark = video._Landmark(*bookmark[-1][1])
    landmark.proof[-1] += 1
    landmark.tally[0] += 5
    assert describe(recording.after(bookmark)) == whole[31:]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_rotation_tag_is_applied(tmp_path, degrees, mirrored):
    tagged = film(tmp_path / "Straße 東.MOV", [0], turn={"degrees": degrees, "hflip": mirrored})
    upright, turned = read_frames(film(tmp_path / "a.mp4", [0]), tagged)
    expected = np.rot90(upright.read(), degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.array_equal(turned.read(), expected)
    assert footage_size([turned]) == expected.shape[1::-1]


def test_odd_sizes_keep_every_pixel(tmp_path):
    (frame,) = read_frames(film(tmp_path / "a.mkv", [0], "ffv1", pixels=GREY[:47, :61].copy()))
    assert frame.read().shape == (47, 61, 3)
    np.testing.assert_allclose(frame.read(grey=True), GREY[:47, :61].astype(int), atol=1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_a_lost_stretch_is_reported_and_the_rest_plays(tmp_path, name):
    path = film(tmp_path / name, range(200), "h264", B_FRAMES)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 8000] = bytes(8000)
    path.write_bytes(data)
    assert "is damaged at frame" in problems(path)[0]
    assert [row[1] for row in describe(read_frames(path)) if row[1]][-1] > 15


def test_a_header_that_claims_giant_frames_is_refused(tmp_path):
    path = film(tmp_path / "a.avi", [0], "mjpeg")
    data = path.read_bytes()
    for layout, order in ("<II", 1), (">HH", -1):
        data = data.replace(struct.pack(layout, *(64, 48)[::order]), struct.pack(layout, 16000, 16000))
    path.write_bytes(data)
    with pytest.raises(InputError, match="134,217,728 pixels"):
        read_frames(path)


def test_a_header_that_claims_endless_frames_is_refused(tmp_path):
    path = film(tmp_path / "a.avi")
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"strh") + 40, 2 * 10**9)
    path.write_bytes(data)
    with pytest.raises(InputError, match="2,000,000,000 frames, over the limit"):
        read_frames(path)


def test_resuming_before_a_lost_key_frame_of_an_open_group(tmp_path, decoded):
    path = film(tmp_path / "a.mp4", range(60), "h264", OPEN_GOP, pixels=cv2.resize(GREY, (160, 120)))
    with av.open(str(path)) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][5]
    data = bytearray(path.read_bytes())
    data[key.pos : key.pos + key.size] = bytes(key.size)
    path.write_bytes(data)
    assert_resumes(read_frames(path))


def test_a_cluster_that_ffmpeg_passes_over_in_silence_is_reported(tmp_path):
    path = film(tmp_path / "a.mkv", range(200), "h264", B_FRAMES)
    data = bytearray(path.read_bytes())
    cluster = data.index(bytes.fromhex("1f43b675"), len(data) // 2)
    data[cluster : cluster + 4] = bytes(4)
    path.write_bytes(data)
    assert ["is damaged" in problem for problem in problems(path)] == [True]
