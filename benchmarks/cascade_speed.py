"""Time per stump on the whole Haar pool, against OpenCV 3.4's trainer; or a run at the paper's size.

micromamba create -y -p cv3 -c conda-forge libopencv=3.4.9
python benchmarks/cascade_speed.py cv3/bin/opencv_traincascade
python benchmarks/cascade_speed.py --paper-size
"""

import argparse
import os
import resource
import struct
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from common import DATA, OUTPUT, print_table, timed
from sklearn.exceptions import ConvergenceWarning

from kernelsight.features.haar import Haar
from kernelsight.learning.cascade import CascadeClassifier

N_POSITIVES, N_NEGATIVES = 250, 500
# Both trainers get one stage with a goal that keeps it growing to this size.
N_STUMPS, FALSE_POSITIVE_RATE = 10, 0.001
# Megabytes for values and for sorted indices. The first holds all of both.
BUFFERS = ((2048, 2048), (1024, 1024), (0, 2048), (2048, 0), (0, 0))


def write_opencv_samples(folder: Path, patches: np.ndarray, positive: np.ndarray) -> None:
    header = struct.pack("<iihh", positive.sum(), patches[0].size, 0, 0)
    records = (b"\0" + patch.astype("<i2").tobytes() for patch in patches[positive])
    (folder / "positives.vec").write_bytes(header + b"".join(records))
    # A background image of the window's own size yields exactly one sample.
    paths = [str(folder / f"{i}.png") for i in np.flatnonzero(~positive)]
    for path, patch in zip(paths, patches[~positive], strict=True):
        cv2.imwrite(path, patch)
    (folder / "negatives.txt").write_text("\n".join(paths) + "\n")


def train_opencv(program: Path, folder: Path, buffers: tuple[int, int]) -> int:
    output = Path(tempfile.mkdtemp(dir=folder))
    options = (
        f"-data {output.name} -vec positives.vec -bg negatives.txt -w 24 -h 32 -mode ALL -bt GAB "
        f"-numPos {N_POSITIVES} -numNeg {N_NEGATIVES} -numStages 1 -maxWeakCount {N_STUMPS} "
        f"-minHitRate 0.995 -maxFalseAlarmRate {FALSE_POSITIVE_RATE} "
        f"-precalcValBufSize {buffers[0]} -precalcIdxBufSize {buffers[1]}"
    )
    subprocess.run([program.resolve(), *options.split()], cwd=folder, check=True, capture_output=True)
    return len(ElementTree.parse(output / "cascade.xml").findall(".//weakClassifiers/_"))


def train_ours(patches: np.ndarray, positive: np.ndarray) -> int:
    model = CascadeClassifier(1, 0.995, FALSE_POSITIVE_RATE, N_STUMPS, Haar(pool="whole"))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return len(model.fit(patches, positive).stages_[0])


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def per_stump(train: Callable[[], int]) -> tuple[int, float, float]:
    start = cpu_seconds()
    stumps, seconds = timed(train)
    return stumps, seconds / stumps, (cpu_seconds() - start) / stumps


def compare(program: Path, patches: np.ndarray, positive: np.ndarray, all_buffers: bool) -> None:
    random = np.random.default_rng(0)
    sides = ((positive, N_POSITIVES), (~positive, N_NEGATIVES))
    chosen = np.concatenate([random.choice(np.flatnonzero(side), n, replace=False) for side, n in sides])
    patches, positive = patches[chosen], positive[chosen]
    results = {"kernelsight": per_stump(partial(train_ours, patches, positive))}
    with tempfile.TemporaryDirectory() as name:
        write_opencv_samples(Path(name), patches, positive)
        for buffers in BUFFERS if all_buffers else BUFFERS[:1]:
            label = f"OpenCV, buffers of {buffers[0]} and {buffers[1]} MB"
            results[label] = per_stump(partial(train_opencv, program, Path(name), buffers))
    _, wall, cpu = results["kernelsight"]
    print(f"{len(patches)} patches, 460,520 features; times include each trainer's precalculation")
    print_table(
        ["Trainer", "Stumps", "Seconds a stump", "CPU seconds a stump", "Ratio", "CPU ratio"],
        [(label, *row, row[1] / wall, row[2] / cpu) for label, row in results.items()],
    )


def run_paper_size(data: dict[str, np.ndarray]) -> None:
    model, start = CascadeClassifier(features=Haar()), cpu_seconds()
    _, seconds = timed(lambda: model.fit(data["train_x"], data["train_y"]))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    sizes = [len(stage) for stage in model.stages_]
    accuracy = model.score(data["test_x"], data["test_y"])
    print_table(
        ["Stumps by stage", "Features", "Seconds", "CPU seconds", "Peak GB", "Test accuracy"],
        [(sizes, len(model.selected_), seconds, cpu_seconds() - start, gigabytes, accuracy)],
    )
    OUTPUT.mkdir(exist_ok=True)
    np.save(OUTPUT / "selected_haar.npy", model.selected_)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("program", type=Path, nargs="?", help="the path of opencv_traincascade")
    task.add_argument("--paper-size", action="store_true", help="train on 2200 + 6000 patches instead")
    parser.add_argument("--all-buffers", action="store_true", help="try OpenCV's smaller buffers too")
    arguments = parser.parse_args()
    data = dict(np.load(DATA / "aerial" / "patches.npz"))
    # Compile first.
    CascadeClassifier(2, features=Haar(range(64))).fit(data["train_x"][::40], data["train_y"][::40])
    if arguments.paper_size:
        run_paper_size(data)
    else:
        compare(arguments.program, data["train_x"], data["train_y"] > 0, arguments.all_buffers)


if __name__ == "__main__":
    main()
