"""The demo: simulated footage through the real pipeline, to a video and a score."""

import json
from pathlib import Path

from kernelsight.aerial.detector import AerialDetector
from kernelsight.analysis.evaluation import AERIAL, Evaluation, evaluate
from kernelsight.detections import WORKING_POINT, gather
from kernelsight.io.atomic import replacing
from kernelsight.io.results import write_run
from kernelsight.progress import Progress, silent
from kernelsight.report.video import write_annotated_video
from kernelsight.simulation.flight import Flight


def run_flight_demo(out: Path, seed: int = 0, progress: Progress = silent) -> Evaluation:
    """Leave `flight.mp4`, and a run with its `score.json` in `flight/`, in the folder `out`."""
    progress("Drawing a simulated flight", 0)
    flight, detector = Flight(seed), AerialDetector()
    progress("Detecting (the first run after installing also compiles)", 0.2)
    results = list(detector.run(flight.frames))
    inputs, model = [f"simulated flight, seed {seed}"], detector.model.source
    write_run(out / "flight", results, inputs=inputs, model=model, options=detector.options, overwrite=True)
    found = gather(results, min_score=0)
    score = evaluate(found, flight.truth, AERIAL, flight.size)
    with replacing(out / "flight" / "score.json") as draft:
        draft.write_text(json.dumps({"simulated": True} | score.figures(), indent=2) + "\n")
    progress("Writing the video", 0.8)
    shown, caption = found[found.confidence >= WORKING_POINT], f"Simulated flight - F1 {score.f1:.2f}"
    write_annotated_video(out / "flight.mp4", flight.frames, shown, 2 * flight.fps, caption)
    return score
