"""Registration of every pair of `aerial/clif`, judged on SIFT matches that it never saw."""

from itertools import pairwise

import cv2
import numpy as np
from common import DATA, print_table

from kernelsight import read_frames
from kernelsight.features.registration import register
from kernelsight.homography import project


def sift_matches(first, second):
    """Unambiguous matches, unfiltered by any geometry."""
    sift = cv2.SIFT.create(3000)
    (points, codes), (targets, target_codes) = (
        sift.detectAndCompute(cv2.equalizeHist(image), None) for image in (first, second)
    )
    pairs = cv2.BFMatcher().knnMatch(codes, target_codes, k=2)
    clear = [best for best, runner_up in pairs if best.distance < 0.7 * runner_up.distance]
    return np.array([points[m.queryIdx].pt for m in clear]), np.array([targets[m.trainIdx].pt for m in clear])


if __name__ == "__main__":
    images = [frame.read(grey=True) for frame in read_frames(DATA / "aerial/clif")]
    residuals = []
    for reference, image in pairwise(images):
        if (homography := register(image, reference)) is not None:
            points, targets = sift_matches(image, reference)
            residuals.append(np.median(np.linalg.norm(project(homography, points) - targets, axis=1)))
    print_table(
        ["Pairs", "Registered", "Median residual, px", "Worst pair's median, px"],
        [[len(images) - 1, len(residuals), float(np.median(residuals)), float(max(residuals))]],
    )
