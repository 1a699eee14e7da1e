"""Dense SIFT against OpenCV's SIFT on the same grid, and the cost of the 17 histograms, on one thread."""

import cv2
import numpy as np
from common import DATA, print_table, timed
from threadpoolctl import threadpool_limits

from kernelsight import Descriptors, dense_sift

REPEATS = 20
STEP, BIN_SIZE = 10, 4
CROPS_A_FRAME = 48


def compare_sift() -> None:
    _, frame = cv2.VideoCapture(str(DATA / "traffic" / "tollroad" / "day-noon" / "video.mp4")).read()
    image = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (704, 480))

    def describe() -> tuple[np.ndarray, np.ndarray]:
        # OpenCV smooths the image, so the same smoothing is timed here.
        return dense_sift(cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.52), STEP, BIN_SIZE)

    (points, values), ours = timed(describe, REPEATS)
    # OpenCV's bins are 1.5 times a keypoint's size.
    keypoints = [cv2.KeyPoint(x, y, BIN_SIZE / 1.5, 0) for x, y in points.reshape(-1, 2).tolist()]
    sift = cv2.SIFT.create()
    (_, expected), theirs = timed(lambda: sift.compute(image, keypoints), REPEATS)
    correlation = np.corrcoef(values.ravel(), expected.ravel())[0, 1]
    print_table(
        ["Points", "kernelsight, ms", "OpenCV, ms", "Time ratio", "Correlation"],
        [(len(keypoints), 1e3 * ours, 1e3 * theirs, theirs / ours, correlation)],
    )


def time_histograms() -> None:
    paths = sorted((DATA / "traffic" / "generic-ccby").glob("*/*.jpg"))
    images = (cv2.imread(str(path))[..., ::-1] for path in paths)
    crops = np.stack([cv2.resize(image, (48, 48), interpolation=cv2.INTER_AREA) for image in images])
    descriptors, fitting = timed(lambda: Descriptors(random_state=0).fit(crops), 2)
    print(f"Vocabularies from {len(crops)} crops: {fitting:.2f} s\n")
    frame = crops[:: len(crops) // CROPS_A_FRAME][:CROPS_A_FRAME].copy()

    def measure(prefix: str) -> tuple[str, float, int]:
        needed = [name.startswith(prefix) for name in descriptors.names]
        rows, seconds = timed(lambda: descriptors.transform(frame, needed), REPEATS)
        return prefix or "All 17", 1e6 * seconds / len(frame), np.count_nonzero(rows) // len(frame)

    prefixes = ("PHOG", "PHOW-Gray", "PHOW-Color", "GB", "")
    print_table(["Histograms", "Microseconds a crop", "Non-zeros a crop"], map(measure, prefixes))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        compare_sift()
        time_histograms()
