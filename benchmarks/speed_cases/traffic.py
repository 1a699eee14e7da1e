"""Traffic detection and training. Detection is timed for one frame, from its file to its rows."""

import os
import subprocess
import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path

import av
import cv2
import numba
from common import DATA, OUTPUT, timed

from kernelsight import TrafficDetector, detect_into, read_frames, train_traffic
from kernelsight.traffic.training import TrainingSettings
from speed_cases import THREADS, Case, Timing, against_one_thread, command, peak_mb

TOLL_ROAD = DATA / "traffic/tollroad"
ADAPTED_FROM = 200


def yolo(threads):
    if not (python := os.environ.get("KERNELSIGHT_YOLO")):
        return None
    OUTPUT.mkdir(exist_ok=True)
    words = [python, Path(__file__).parents[1] / "yolo_peer.py", OUTPUT / "yolo11n.onnx", str(threads)]
    printed = subprocess.check_output(
        words, env=os.environ | {"YOLO_OFFLINE": "1"}, stderr=subprocess.DEVNULL
    )
    return float(printed.split()[-1])


def adapted(*inputs, threads=THREADS):
    """The frames after the first 200, and the seconds for each."""
    numba.set_num_threads(threads)
    clock = []
    with tempfile.TemporaryDirectory() as out:
        detect_into(
            out, TrafficDetector(), read_frames(*inputs), watch=lambda _: clock.append(time.perf_counter())
        )
    clock = clock[ADAPTED_FROM:-10]  # the last results come all at once
    return f"{len(clock) + ADAPTED_FROM + 10} frames", (clock[-1] - clock[0]) / (len(clock) - 1)


def through_api(clip, threads, repeats):
    return Timing(*adapted(*[clip] * repeats, threads=threads), None, peak_mb())._replace(peer=yolo(threads))


def through_command(clip, repeats):
    """All included: starting, the first lessons and the report."""
    frames = read_frames(clip).frame_count * repeats
    with tempfile.TemporaryDirectory() as out:
        seconds, peak = command("detect", "traffic", *[clip] * repeats, "-o", out)
    return Timing(f"{frames} frames", seconds / frames, yolo(THREADS), peak)


def resized(clip, size):
    path = OUTPUT / f"{clip.name}-{size[0]}x{size[1]}.mp4"
    if not path.exists():
        OUTPUT.mkdir(exist_ok=True)
        with av.open(path, "w") as video:
            stream = video.add_stream("libx264", rate=5, options={"preset": "veryfast"})
            stream.width, stream.height = size
            for frame in islice(read_frames(clip), 2 * ADAPTED_FROM):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(frame.read(), size), "rgb24")))
            video.mux(stream.encode())
    return path


def at_size(clip, size):
    large, usual = (resized(clip, each) for each in (size, (640, 480)))
    ours, peak = adapted(large)[1], peak_mb()
    return Timing("{}x{}".format(*size), ours, adapted(usual)[1], peak)


def on_two_threads(clip):
    frames = f"{read_frames(clip).frame_count} frames"
    return against_one_thread(frames, lambda: adapted(clip, threads=numba.get_num_threads())[1])


def training(photos):
    """With all 900 photos, these are the default settings."""
    settings = TrainingSettings(scenes=10 * photos, samples=40 * photos // 9)
    with tempfile.TemporaryDirectory() as folder:
        for kind in "car", "bus", "background":
            (Path(folder) / kind).mkdir()
            for photo in sorted((DATA / "traffic/generic-ccby" / kind).iterdir())[:: 900 // photos]:
                (Path(folder) / kind / photo.name).symlink_to(photo)
        train = partial(train_traffic, folder, settings=settings)
        return against_one_thread(f"{photos} photos", lambda: timed(train)[1], 2 if photos < 900 else 1)


NOON, MORNING, JAM = (TOLL_ROAD / name for name in ("day-noon", "day-morning", "day-rain-jam"))
UNSEEN = DATA / "traffic/unlabelled/ua_detrac_intersection.mp4"
CASES = [
    Case("Traffic, adapted", "API", partial(through_api, NOON, THREADS), (1, 10), "YOLO11n", 2),
    Case("Traffic, adapted, one thread", "API", partial(through_api, NOON, 1), (1,), "YOLO11n", 2),
    Case("Traffic, adapted, dense", "API", partial(through_api, MORNING, THREADS), (1,), "YOLO11n", 2),
    Case("Traffic, adapted, queue in rain", "API", partial(through_api, JAM, THREADS), (1,), "YOLO11n", 2),
    Case(
        "Traffic, adapted, unseen junction", "API", partial(through_api, UNSEEN, THREADS), (1,), "YOLO11n", 2
    ),
    Case("Traffic, from a cold model", "command", partial(through_command, NOON), (1, 10), "YOLO11n"),
    Case(
        "Traffic, large frames", "API", partial(at_size, NOON), ((1280, 720), (1920, 1080)), "640x480", 1 / 3
    ),
    Case("Traffic, two threads", "API", on_two_threads, (MORNING,), "one thread", 1.6),
    Case("Traffic, two threads, queue in rain", "API", on_two_threads, (JAM,), "one thread", 1.6),
    Case("Traffic training, two threads", "API", training, (90, 900), "one thread", 1.6),
]
