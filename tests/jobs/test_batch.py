import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kernelsight import TrafficDetector, detect_batch

make_detector = partial(TrafficDetector, min_height=20)


@pytest.fixture
def cameras(videos, tmp_path):
    paths = [tmp_path / name / "video.mp4" for name in ("north", "south")]
    for path, video in zip(paths, videos.values(), strict=True):
        path.parent.mkdir()
        shutil.copy(video, path)
    return paths


def test_a_bad_camera_stops_no_other_and_finished_ones_stay(command, cameras, tmp_path):
    out, late = tmp_path / "out", tmp_path / "late.mp4"
    batch = ["detect", "traffic", late, cameras[1], "-o", out, "--batch", "--no-adapt", "--min-height", 40]
    code, text = command(*batch)
    assert code == 2 and "late.mp4 does not exist" in text
    written = (out / "video/detections.csv").stat().st_mtime_ns
    shutil.copy(cameras[1], late)
    assert command(*batch)[0] == 0
    assert (out / "video/detections.csv").stat().st_mtime_ns == written
    assert (out / "late/detections.csv").read_bytes() == (out / "video/detections.csv").read_bytes()
    assert "already holds a finished run" in command(*batch, "--min-score", 0.1)[1]


def test_what_a_batch_cannot_do_is_refused(command, cameras, tmp_path):
    detect = partial(command, "detect", "traffic", "-o", tmp_path / "out")
    assert "both be named" in detect(cameras[0], cameras[0], "--batch")[1]
    assert "one camera" in detect(*cameras, "--batch", "--save-model", tmp_path / "model")[1]
    assert "Add --batch" in detect(*cameras, "--scheduler", "tcp://127.0.0.1:1")[1]
    code, text = detect("rtsp://me:secret@127.0.0.1:1/", "--batch")
    assert code == 2 and "of its own" in text and "secret" not in text


def test_a_cluster_that_loses_a_worker_gives_the_same_runs(cameras, scheduler, contents, tmp_path):
    local, shared = tmp_path / "local", tmp_path / "shared"
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(list, detect_batch(shared, make_detector, cameras, scheduler=scheduler.address))
        while not (batch.done() or list(shared.glob("*/frames.csv"))):
            time.sleep(0.01)
        assert not batch.done()
        scheduler.kill_worker()
    assert [camera.error for camera in batch.result()] == [None, None]
    for camera in detect_batch(local, make_detector, cameras):
        assert camera.out.name in ("north-video", "south-video")
        assert contents(shared / camera.out.name) == contents(camera.out)


def test_only_names_that_clash_take_in_their_folders(tmp_path):
    missing = [tmp_path / name for name in ("north/video.mp4", "south/video.mp4", "south/gate.mp4")]
    cameras = detect_batch(tmp_path / "out", make_detector, missing)
    assert [camera.out.name for camera in cameras] == ["north-video", "south-video", "gate"]
