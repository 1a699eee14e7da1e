"""HOG, dense SIFT and the 17 histograms, on one thread. KERNELSIGHT_OPENCV4 names a Python with OpenCV 4."""

import os
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from common import DATA, timed

from kernelsight import HOG, Descriptors, dense_sift
from kernelsight.parallel import one_core
from speed_cases import Case, Timing, peak_mb

REPEATS = 7


def check_alike(ours: np.ndarray, theirs: np.ndarray, least: float) -> None:
    correlation = np.corrcoef(ours.ravel(), theirs.ravel())[0, 1]
    assert correlation >= least, f"The descriptors correlate only by {correlation:.4f}."


@one_core()
def hog(n_patches: int) -> Timing:
    patches = np.resize(np.load(DATA / "aerial" / "patches.npz")["train_x"], (n_patches, 32, 24))
    values, ours = timed(lambda: HOG().transform(patches), REPEATS)
    timing = Timing(f"{n_patches:,}", ours, None, peak_mb())
    if not (python := os.environ.get("KERNELSIGHT_OPENCV4")):
        return timing
    with TemporaryDirectory() as folder:
        paths = Path(folder, "patches.npy"), Path(folder, "opencv.npz")
        np.save(paths[0], patches)
        subprocess.run([python, Path(__file__).parents[1] / "hog_peer.py", *paths], check=True)
        peer = dict(np.load(paths[1]))
    # What differs is OpenCV's large epsilon in the block norm, which shows on faint blocks.
    check_alike(values[:5000], peer["values"][:5000], 0.99)
    return timing._replace(peer=float(peer["seconds"]))


@one_core()
def sift(step: int, bin_size: int, size: tuple[int, int]) -> Timing:
    _, frame = cv2.VideoCapture(str(DATA / "traffic" / "tollroad" / "day-noon" / "video.mp4")).read()
    image = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), size)

    def describe() -> tuple[np.ndarray, np.ndarray]:
        # OpenCV smooths the image, so the same smoothing is timed here.
        return dense_sift(cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.52), step, bin_size)

    (points, values), ours = timed(describe, REPEATS)
    peak = peak_mb()
    # OpenCV's bins are 1.5 times a keypoint's size.
    keypoints = [cv2.KeyPoint(x, y, bin_size / 1.5, 0) for x, y in points.reshape(-1, 2).tolist()]
    opencv = cv2.SIFT.create()
    (_, expected), peer = timed(lambda: opencv.compute(image, keypoints), 3)
    check_alike(values, expected, 0.95)
    return Timing(f"{size[0]}x{size[1]}", ours, peer, peak)


@one_core()
def histograms(n_crops: int) -> Timing:
    paths = sorted((DATA / "traffic" / "generic-ccby").glob("*/*.jpg"))
    images = (cv2.imread(str(path))[..., ::-1] for path in paths[:: max(1, len(paths) // 480)])
    crops = np.stack([cv2.resize(image, (48, 48), interpolation=cv2.INTER_AREA) for image in images])
    descriptors = Descriptors(random_state=0).fit(crops)
    batch = np.resize(crops, (n_crops, *crops.shape[1:]))
    return Timing(
        f"{n_crops} crops", timed(lambda: descriptors.transform(batch), REPEATS)[1], None, peak_mb()
    )


SIFT_PEER = "OpenCV's SIFT on the same grid"
CASES = [
    Case("HOG on patches", "API", hog, (8200, 82_000), "OpenCV 4's `HOGDescriptor`", 2),
    Case(
        "Dense SIFT, step 10, 4 px bins",
        "API",
        partial(sift, 10, 4),
        ((704, 480), (2240, 1520)),
        SIFT_PEER,
        2,
    ),
    Case(
        "Dense SIFT, step 7, 6 px bins", "API", partial(sift, 7, 6), ((427, 240), (1280, 720)), SIFT_PEER, 2
    ),
    Case("The 17 traffic histograms", "API", histograms, (48, 480)),
]
