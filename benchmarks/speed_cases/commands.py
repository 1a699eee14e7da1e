"""Starting up, and the commands that follow detection."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import DATA

from kernelsight import Detections, FrameResult, write_run
from speed_cases import Case, Timing, command

CLIPS = {"traffic": DATA / "traffic/tollroad/day-noon", "aerial": DATA / "aerial/kit/train/MunichCrossroad02"}
_LANES, _FRAMES_IN_VIEW = 20, 50


def helping(_):
    seconds, peak = min(command("--help") for _ in range(5))
    return Timing("", seconds, 0.3, peak)


def first_frame(scene):
    """Until the first row of results is on the disk."""
    with tempfile.TemporaryDirectory() as out:
        words = [sys.executable, "-m", "kernelsight", "detect", scene, CLIPS[scene], "-o", out]
        start, rows = time.perf_counter(), Path(out) / "frames.csv"
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not (rows.exists() and rows.read_bytes().count(b"\n") > 1):
                time.sleep(0.01)
            seconds = time.perf_counter() - start
            peak = psutil.Process(process.pid).memory_info().rss / 1e6
            process.kill()
    return Timing(scene, seconds, 3, peak)


def first_run(_):
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as cache:
        seconds, peak = command("demo", "-o", out, NUMBA_CACHE_DIR=cache)
    return Timing("the demo", seconds, 60, peak)


def _write_traffic(out, boxes):
    """Vehicles that drive down 20 lanes, with a truth.csv that repeats them."""

    def results():
        lanes = np.arange(_LANES)
        for index in range(boxes // _LANES):
            trip, step = np.divmod(index + 7 * lanes, _FRAMES_IN_VIEW)
            corner = np.column_stack([32 * lanes, 9 * step])
            found = Detections(np.hstack([corner, corner + 28]), tracker_id=trip * _LANES + lanes + 1)
            yield FrameResult(index, index / 5, found, np.eye(3), (640, 480))

    write_run(out, results(), scene="traffic", inputs=[], model={}, options={})
    pd.read_csv(out / "detections.csv").drop(columns="score").to_csv(out / "truth.csv", index=False)


def after_detection(arguments, boxes):
    with tempfile.TemporaryDirectory() as out:
        _write_traffic(Path(out), boxes)
        seconds, peak = command(*(word.format(out=out) for word in arguments.split()))
    return Timing(f"{boxes:,} boxes", seconds, None, peak)


_BOXES = (100_000, 1_000_000)
CASES = [
    Case("`--help`", "command", helping, (None,), "limit", 1),
    Case("Warm start to first result", "command", first_frame, tuple(CLIPS), "limit", 1),
    Case("First run, which compiles", "command", first_run, (None,), "limit", 1),
    Case(
        "Count and report", "command", partial(after_detection, "count {out} --line a:0,280,640,280"), _BOXES
    ),
    Case("Evaluate", "command", partial(after_detection, "evaluate {out} {out}/truth.csv"), _BOXES),
    Case("Export MOT", "command", partial(after_detection, "export {out} --format mot"), _BOXES),
]
