"""Accuracy of the aerial detector on the scoring sets, by the reference scorer, with its speed."""

import argparse
import runpy
from dataclasses import replace

import numpy as np
from common import DATA, OUTPUT, SHARED, print_table, timed

from kernelsight import AerialDetector, Detections, InputError, evaluate, read_frames, write_run
from kernelsight.analysis.evaluation import AERIAL
from kernelsight.simulation.flight import Flight

score = runpy.run_path(str(SHARED / "score.py"))["score"]
FIGURES = ["f1", "precision", "recall", "ap", "iou", "moving_right"]
KIT = sorted((DATA / "aerial/kit/test").iterdir())
WPAFB = [DATA / "aerial/wpafb"]
STILLS = DATA / "aerial/drone-stills"


def detect(detector, folder):
    out = OUTPUT / "aerial" / folder.name
    about = {"inputs": [folder], "model": detector.model.source, "options": detector.options}
    return write_run(out, detector.run(read_frames(folder)), **about, min_score=0.01, overwrite=True), out


def rows(folders, repeats, parked=False, **options):
    detector = AerialDetector(parked=parked, **options)
    pairs, megapixels, seconds = [], [], []
    for folder in folders:
        (summary, out), elapsed = timed(lambda folder=folder: detect(detector, folder), repeats)
        pairs.append((out / "detections.csv", folder / "truth.csv"))
        megapixels.append(summary.frames * summary.size[0] * summary.size[1] / 1e6)
        seconds.append(elapsed)
        figures = score("aerial", pairs[-1:], parked)
        yield [folder.name, detector.vehicle_length, *map(figures.get, FIGURES), megapixels[-1] / elapsed]
    if len(folders) > 1:
        yield [
            "pooled",
            "",
            *map(score("aerial", pairs, parked).get, FIGURES),
            sum(megapixels) / sum(seconds),
        ]


def drone_rows(model):
    """Simulated video at 30 frames a second, and the same frames without their times."""
    flight = Flight(seed=2, frames=90, size=(480, 360), vehicle_length=24, fps=30)
    for name, frames in ("with times", flight), ("without", [replace(each, time=None) for each in flight]):
        detector = AerialDetector(model)
        f1 = evaluate(detector.detect(frames), flight.truth, AERIAL, flight.size).f1
        yield [name, detector.vehicle_length, detector.options["key_stride"], f1]


def motor_vehicles(image, size):
    """The published YOLO labels, less the cyclists."""
    text = (STILLS / "labels" / image.with_suffix(".txt").name).read_text()
    labels = np.array(text.split(), float).reshape(-1, 5)
    centre, extent = np.hsplit(labels[labels[:, 0] < 4, 1:] * np.tile(size, 2), 2)
    return Detections(np.hstack([centre - extent / 2, centre + extent / 2]))


def still_rows(model):
    images = sorted((STILLS / "images").iterdir())
    for length in (78, None):
        detector = AerialDetector(model, length, parked=True)
        try:
            results = list(detector.run(read_frames(*images)))
        except InputError:
            yield [length, "asks for it", "", "", "", ""]
            continue
        found, sizes = [each.detections.replace(frame=0) for each in results], [each.size for each in results]
        truth = list(map(motor_vehicles, images, sizes))
        figures = evaluate(found, truth, replace(AERIAL, standing=True), sizes).figures()
        yield [length, detector.vehicle_length, *map(figures.get, FIGURES[:4])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--repeats", type=int, default=2, help="The first run may include compiling.")
    common = vars(parser.parse_args())
    for title, folders, options in (
        ("Moving", KIT, {}),
        ("--parked", KIT, {"parked": True}),
        ("--vehicle-length 5", WPAFB, {"vehicle_length": 5}),
        ("Moving", WPAFB, {}),
        ("--vehicle-length 34", KIT, {"vehicle_length": 34}),
    ):
        print_table([title, "Car, px", *FIGURES, "Mpx/s"], rows(folders, **common, **options))
    print_table(["Simulated drone", "Car, px", "Key stride", "f1"], drone_rows(common["model"]))
    print_table(["Drone stills: length given", "Car, px", *FIGURES[:4]], still_rows(common["model"]))
