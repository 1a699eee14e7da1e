"""The demo: simulated footage through the real pipelines, to a video, a score and a report."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelsight.aerial.detector import AerialDetector
from kernelsight.analysis.counting import count
from kernelsight.analysis.detector import Detector
from kernelsight.analysis.evaluation import AERIAL, PLAIN, Evaluation, Rules, evaluate
from kernelsight.detections import WORKING_POINT, FrameResult, gather
from kernelsight.errors import InputError
from kernelsight.io.atomic import replacing
from kernelsight.io.results import CHECKPOINT_FILE, read_run
from kernelsight.jobs.camera import detect_into
from kernelsight.progress import Progress, silent
from kernelsight.report.run_page import write_report
from kernelsight.report.video import write_annotated_video
from kernelsight.simulation.flight import Flight
from kernelsight.simulation.junction import Junction
from kernelsight.traffic.detector import TrafficDetector

JUNCTION_FRAMES = 150
_JUNCTION_LINES = ("South arm:170,305,600,243", "North arm:112,112,350,92")


def run_flight_demo(out: Path, seed: int = 0, progress: Progress = silent) -> Evaluation:
    """Leave `flight.mp4`, and a run with its `score.json` and report in `flight/`, in the folder `out`."""
    return _run(out / "flight", Flight(seed), AerialDetector(), AERIAL, progress)


def run_junction_demo(out: Path, seed: int = 0, progress: Progress = silent) -> Evaluation:
    """The same for `junction`, a traffic camera from day to night, with counts and speeds on two lines."""
    footage = Junction(seed, JUNCTION_FRAMES)
    score = _run(out / "junction", footage, TrafficDetector(), PLAIN, progress)
    points = np.hstack([footage.image_points, footage.ground_points]).round(1)
    count(out / "junction", _JUNCTION_LINES, interval="5s", ground_points=points)
    write_report(out / "junction")
    return score


def _run(
    folder: Path, footage: Flight | Junction, detector: Detector, rules: Rules, progress: Progress
) -> Evaluation:
    results: list[FrameResult] = []
    video = folder.with_suffix(".mp4")
    _check_own(folder, video)

    def watch(result: FrameResult) -> None:
        results.append(result)
        progress("Detecting", 0.8 * len(results) / footage.frame_count)

    progress("Detecting (the first run after installing also compiles)", 0)
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)  # the score needs to see every result
    detect_into(folder, detector, footage, overwrite=True, watch=watch)
    found = gather(results, min_score=0)
    score = evaluate(found, footage.truth, rules, footage.size)
    with replacing(folder / "score.json") as draft:
        draft.write_text(json.dumps({"simulated": True} | score.figures(), indent=2) + "\n")
    progress("Writing the video", 0.8)
    shown, caption = found[found.confidence >= WORKING_POINT], f"Simulated {folder.name} - F1 {score.f1:.2f}"
    untimed = (replace(frame, time=None) for frame in footage)
    write_annotated_video(video, untimed, shown, 2 * footage.fps, caption)
    return score


def _check_own(folder: Path, video: Path) -> None:
    """The demo replaces only what an earlier demo left."""
    with suppress(InputError, IndexError):
        if read_run(folder)["inputs"][0].startswith("simulated "):
            return
    if taken := [path for path in (video, *folder.glob("[!.]*")) if path.exists()]:
        raise InputError(f"{taken[0]} is not from a demo, and is in its way. Give -o another folder.")
