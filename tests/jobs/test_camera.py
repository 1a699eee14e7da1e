import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from threading import Event

import numpy as np
import pandas as pd
import pytest

from kernelsight import (
    AerialDetector,
    Frame,
    InputError,
    Run,
    TrafficDetector,
    count,
    detect_into,
    read_frames,
)
from kernelsight.io.rows import RowFile
from kernelsight.jobs import player

DETECTORS = {"traffic": lambda: TrafficDetector(min_height=20), "aerial": AerialDetector}
OPTIONS = {"traffic": ["--min-height", "20"], "aerial": []}
WITH_QUICK_CHECKPOINTS = """
from kernelsight.cli.main import main
from kernelsight.jobs import player
player.FIRST_CHECKPOINT_SECONDS = player.CHECKPOINT_SECONDS = 0.05
main()
"""


@pytest.fixture(autouse=True)
def quick_checkpoints(monkeypatch):
    monkeypatch.setattr(player, "FIRST_CHECKPOINT_SECONDS", 0.2)
    monkeypatch.setattr(player, "CHECKPOINT_SECONDS", 0.2)


@pytest.fixture(scope="module")
def detect(videos):
    def run(out, scene="traffic", **options):
        return detect_into(out, DETECTORS[scene](), read_frames(videos[scene]), **options)

    return run


@pytest.fixture(scope="module")
def unbroken(detect, contents, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    for scene in DETECTORS:
        assert detect(folder / scene, scene).summary.boxes > 100
    return {scene: contents(folder / scene) for scene in DETECTORS}


def stopping_at(index):
    stop = Event()
    return {"stop": stop, "watch": lambda result: result.index >= index and stop.set()}


def rows_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


@pytest.mark.parametrize("scene", DETECTORS)
def test_kills_at_random_moments_change_nothing(command, videos, unbroken, contents, tmp_path, scene):
    arguments = ["detect", scene, videos[scene], "-o", tmp_path, *OPTIONS[scene]]
    program = [sys.executable, "-c", WITH_QUICK_CHECKPOINTS, *arguments]
    random, frames = np.random.default_rng(0), unbroken[scene]["frames.csv"].count(b"\n")
    for number, share in zip((signal.SIGKILL, signal.SIGINT, signal.SIGKILL), (0.1, 0.25, 0.6), strict=True):
        with subprocess.Popen(program, stderr=subprocess.DEVNULL) as process:
            goal = max(share * frames, rows_in(tmp_path / "frames.csv") + 1)
            while rows_in(tmp_path / "frames.csv") < goal and process.poll() is None:
                time.sleep(0.002)
            time.sleep(random.uniform(0, 0.03))
            process.send_signal(number)
        assert process.returncode == (130 if number == signal.SIGINT else -number)
    code, text = command(*arguments)
    assert code == 0 and "Resumed at frame" in text
    assert contents(tmp_path) == unbroken[scene]


def test_a_full_disk_and_a_count_meanwhile_change_nothing(detect, unbroken, contents, tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def write_text(self, text, whole=RowFile.write_text):
        if text.startswith("110,"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (self.path.stat().st_size + 9, limits[1]))
        try:
            whole(self, text)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="free some disk space"):
        patch.setattr(RowFile, "write_text", write_text)
        detect(tmp_path)
    assert Run.open(tmp_path).detections.frame.max() == 109
    count(tmp_path, ["line:0,150,320,150"])
    for name in "counts.csv", "flows.csv", "crossings.csv", "counting.json":  # but not its tracks.csv
        (tmp_path / name).unlink()
    assert 0 < detect(tmp_path, overwrite=True).resumed_at <= 110
    assert contents(tmp_path) == unbroken["traffic"]


def test_only_the_same_job_goes_on(detect, videos, contents, tmp_path):
    assert not detect(tmp_path, **stopping_at(3)).finished
    before = contents(tmp_path)
    with pytest.raises(InputError, match="other options"):
        detect(tmp_path, min_score=0.1)
    with pytest.raises(InputError, match="other options"):
        detect_into(tmp_path, TrafficDetector(min_height=30), read_frames(videos["traffic"]))
    with pytest.raises(InputError, match="other footage"):
        detect(tmp_path, "aerial")
    assert contents(tmp_path) == before
    assert detect(tmp_path, min_score=0.1, overwrite=True, **stopping_at(3)).resumed_at is None


def test_damage_to_an_unfinished_run_is_named(detect, tmp_path):
    detect(tmp_path, **stopping_at(3))
    for name, message in ("detections.csv", "has changed"), ("checkpoint.safetensors", "--overwrite"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[1:])
        with pytest.raises(InputError, match=message):
            detect(tmp_path)
        assert detect(tmp_path, overwrite=True, **stopping_at(3)).resumed_at is None


class Live:
    """Like a stream, it never shows a frame twice."""

    inputs, files, live, given_fps, frame_count = ("rtsp://camera",), (), True, None, None

    def __init__(self, video):
        self.frames = iter(read_frames(video))

    def __iter__(self):
        return self.after(None, 0)

    def after(self, bookmark, next_index):
        return (
            replace(frame, index=index) for index, frame in enumerate(islice(self.frames, 40), next_index)
        )


def test_a_stream_keeps_the_rows_after_its_checkpoint(generic, videos, tmp_path, monkeypatch):
    monkeypatch.setattr(player, "FIRST_CHECKPOINT_SECONDS", 100)
    stream = Live(videos["traffic"])

    def watch(last=None):
        def crash(result):
            if result.index == last:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            detect_into(tmp_path, TrafficDetector(generic, min_height=20), stream, watch=crash)
        return (tmp_path / "detections.csv").read_text()

    first, second = watch(), watch(65)
    with (tmp_path / "detections.csv").open("a") as file:
        file.write("66,13.2,1,2,3,4,car,0.9,77,,\n66,13.2,1")
    third = watch()
    assert third.startswith(second) and second.startswith(first) and len(second) > len(first)
    run = Run.open(tmp_path)
    assert pd.read_csv(tmp_path / "frames.csv").frame.tolist() == list(range(106))
    assert sorted(run.tracks().track_id) == sorted(set(run.confirmed.tracker_id))
    assert (run.tracks().first_frame > 65).equals(run.tracks().last_frame > 65)


def test_a_stream_that_is_counted_meanwhile_keeps_its_later_tracks(generic, videos, tmp_path):
    def watch(result):
        if result.index == 1:
            count(tmp_path, ["line:0,150,320,150"])

    detect_into(tmp_path, TrafficDetector(generic, min_height=20), Live(videos["traffic"]), watch=watch)
    run = Run.open(tmp_path)
    assert run.tracks().boxes.sum() == len(run.confirmed) > 50


def test_a_stream_may_be_stopped_while_its_vehicles_are_measured(videos, tmp_path):
    stream, stop = Live(videos["aerial"]), Event()
    stream.frames = iter(stop.set, None)
    outcome = detect_into(tmp_path, AerialDetector(), stream, stop=stop)
    assert not (outcome.finished or outcome.summary.frames)


def test_counting_a_stream_names_its_cut(generic, videos, tmp_path):
    stream = Live(videos["traffic"])
    images = [frame.read() for frame in islice(stream.frames, 22)]
    images[12:] = [image[::-1] for image in images[12:]]
    stream.frames = (Frame.from_array(image, index, index / 5) for index, image in enumerate(images))
    detect_into(tmp_path, TrafficDetector(generic, min_height=20), stream)
    assert "lines may no longer fit" in " ".join(count(tmp_path, "line:0,150,320,150").notes)
