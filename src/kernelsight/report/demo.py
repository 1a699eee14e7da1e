"""The demo: simulated footage through the real pipelines, to a video and a score."""

import json
from pathlib import Path

from kernelsight.aerial.detector import AerialDetector
from kernelsight.analysis.detector import Detector
from kernelsight.analysis.evaluation import AERIAL, PLAIN, Evaluation, Rules, evaluate
from kernelsight.detections import WORKING_POINT, gather
from kernelsight.io.atomic import replacing
from kernelsight.io.results import write_run
from kernelsight.progress import Progress, silent
from kernelsight.report.video import write_annotated_video
from kernelsight.simulation.flight import Flight
from kernelsight.simulation.junction import Junction
from kernelsight.traffic.detector import TrafficDetector

JUNCTION_FRAMES = 150


def run_flight_demo(out: Path, seed: int = 0, progress: Progress = silent) -> Evaluation:
    """Leave `flight.mp4`, and a run with its `score.json` in `flight/`, in the folder `out`."""
    return _run(out / "flight", "aerial", Flight(seed), AerialDetector(), AERIAL, progress)


def run_junction_demo(out: Path, seed: int = 0, progress: Progress = silent) -> Evaluation:
    """The same for `junction`, a traffic camera from day to night."""
    footage = Junction(seed, JUNCTION_FRAMES)
    return _run(out / "junction", "traffic", footage, TrafficDetector(), PLAIN, progress)


def _run(
    folder: Path, scene: str, footage: Flight | Junction, detector: Detector, rules: Rules, progress: Progress
) -> Evaluation:
    results = []
    progress("Detecting (the first run after installing also compiles)", 0)
    for result in detector.run(footage.frames):
        results.append(result)
        progress("Detecting", 0.8 * len(results) / footage.frame_count)
    name = f"Simulated {folder.name}"
    inputs, model, options = [f"{name.lower()}, seed {footage.seed}"], detector.source, detector.options
    write_run(folder, results, scene=scene, inputs=inputs, model=model, options=options, overwrite=True)
    found = gather(results, min_score=0)
    score = evaluate(found, footage.truth, rules, footage.size)
    with replacing(folder / "score.json") as draft:
        draft.write_text(json.dumps({"simulated": True} | score.figures(), indent=2) + "\n")
    progress("Writing the video", 0.8)
    shown, caption = found[found.confidence >= WORKING_POINT], f"{name} - F1 {score.f1:.2f}"
    write_annotated_video(folder.with_suffix(".mp4"), footage.frames, shown, 2 * footage.fps, caption)
    return score
