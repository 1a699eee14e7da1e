"""HOG's rate on one thread against OpenCV 4's, and how far their values agree.

OpenCV 5 has no HOG, so the peer runs in an environment of its own:

python -m venv cv4 && cv4/bin/pip install "opencv-python-headless<5"
python benchmarks/hog_speed.py cv4/bin/python
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import DATA, print_table, timed

REPEATS = 7


def run_opencv(patches: np.ndarray, output: Path) -> None:
    import cv2

    cv2.setNumThreads(1)
    hog = cv2.HOGDescriptor((24, 32), (12, 12), (4, 4), (6, 6), 6)
    values, one_by_one = timed(lambda: [hog.compute(patch) for patch in patches], REPEATS)
    # One tall image saves the calls, though its gradients cross from patch to patch.
    _, stacked = timed(lambda: hog.compute(patches.reshape(-1, 24), (24, 32)), REPEATS)
    np.savez(output, values=values, seconds=[one_by_one, stacked])


def compare(patches: np.ndarray, python: Path) -> None:
    from kernelsight.features.hog import HOG

    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "opencv.npz"
        subprocess.run([python, __file__, python, "--peer-output", output], check=True)
        peer = dict(np.load(output))
    values, ours = timed(lambda: HOG().transform(patches), REPEATS)
    names = ("kernelsight", "OpenCV, a call a patch", "OpenCV, one tall image")
    print_table(
        ["HOG", "Patches a second", "Time ratio"],
        [
            (name, round(len(patches) / s), s / ours)
            for name, s in zip(names, [ours, *peer["seconds"]], strict=True)
        ],
    )
    # What differs is OpenCV's large epsilon in the block norm, which shows on faint blocks.
    difference = np.abs(values - peer["values"])
    correlation = np.corrcoef(values.ravel(), peer["values"].ravel())[0, 1]
    print_table(
        ["Mean difference", "99th percentile", "1 - correlation"],
        [(float(difference.mean()), float(np.quantile(difference, 0.99)), 1 - correlation)],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", type=Path, help="a Python that has OpenCV 4")
    parser.add_argument("--peer-output", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    patches = np.load(DATA / "aerial" / "patches.npz")["train_x"]
    if arguments.peer_output:
        run_opencv(patches, arguments.peer_output)
    else:
        compare(patches, arguments.python)


if __name__ == "__main__":
    main()
