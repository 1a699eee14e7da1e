"""Frames a second from file to report, and the share that tracking, the report and counting add."""

import tempfile
import time
from functools import partial
from pathlib import Path

from common import DATA, print_table, timed

from kernelsight import AerialDetector, TrafficDetector, count, detect_into, read_frames, write_report
from kernelsight.analysis.tracking import Tracker
from kernelsight.report.album import Photographer

CLIPS = {"traffic": DATA / "traffic/tollroad/day-noon", "aerial": DATA / "aerial/kit/train/MunichCrossroad02"}


def photograph(frames, results):
    photographer = Photographer(len(frames))
    for frame, result in zip(frames, results, strict=True):
        photographer.see(frame)
        photographer.note(result)
    return photographer.album()


def measure(scene, detector, out):
    """Everything after the search is timed on its own, by replaying the finished results."""
    frames = read_frames(CLIPS[scene])
    start, results = time.perf_counter(), []
    detect_into(out, detector, frames, overwrite=True, watch=results.append)
    whole, tracker = time.perf_counter() - start, Tracker()
    _, tracking = timed(lambda: [tracker.push(result) for result in results])
    _, reporting = timed(lambda: write_report(out))
    _, counting = timed(lambda: count(out, ["line:0,280,640,280"]))
    _, picturing = timed(partial(photograph, list(frames), results))
    added, rest = tracking + reporting + counting, whole - tracking - reporting
    shares = (f"{added / rest:.1%}", f"{(added + picturing) / (rest - picturing):.1%}")
    return [CLIPS[scene].name, len(results) / whole, tracking, reporting, counting, picturing, *shares]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        kinds = {"traffic": TrafficDetector, "aerial": AerialDetector}
        # The first of each pair loads the compiled code.
        rows = [[measure(s, kind(), Path(scratch) / s) for _ in range(2)][1] for s, kind in kinds.items()]
    seconds = [f"{step}, s" for step in ("Tracking", "Report", "Counting", "Sample frames")]
    print_table(["Clip", "Frames/s", *seconds, "Added", "With the sample frames"], rows)
