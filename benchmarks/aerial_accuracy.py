"""Accuracy of the aerial detector on the scoring sets, by the reference scorer, with its speed."""

import argparse
import runpy

from common import DATA, OUTPUT, SHARED, print_table, timed

from kernelsight import AerialDetector, read_frames, write_run

score = runpy.run_path(str(SHARED / "score.py"))["score"]
FIGURES = ["f1", "precision", "recall", "ap", "iou"]


def detect(detector, folder):
    out = OUTPUT / "aerial" / folder.name
    about = {"inputs": [folder], "model": detector.model.source, "options": detector.options}
    return write_run(out, detector.run(read_frames(folder)), **about, min_score=0.01, overwrite=True), out


def rows(folders, **options):
    detector = AerialDetector(**options)
    detect(detector, folders[0])  # compiles
    pairs, megapixels, seconds = [], [], []
    for folder in folders:
        (summary, out), elapsed = timed(lambda folder=folder: detect(detector, folder), repeats=2)
        pairs.append((out / "detections.csv", folder / "truth.csv"))
        megapixels.append(summary.frames * summary.size[0] * summary.size[1] / 1e6)
        seconds.append(elapsed)
        figures = score("aerial", pairs[-1:])
        yield [folder.name, detector.vehicle_length, *map(figures.get, FIGURES), megapixels[-1] / elapsed]
    if len(folders) > 1:
        yield ["pooled", "", *map(score("aerial", pairs).get, FIGURES), sum(megapixels) / sum(seconds)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    model = parser.parse_args().model
    kit = sorted((DATA / "aerial/kit/test").iterdir())
    print_table(["Sequence", "Car, px", *FIGURES, "Mpx/s"], rows(kit, model=model))
