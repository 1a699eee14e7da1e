"""Moving vehicles with plain OpenCV and NumPy: tracked corners, a homography, the median of nine, blobs."""

import csv

import cv2
import numpy as np

WINDOW, THRESHOLD, LEAST_AREA = 9, 25, 30


def homography(image, previous):
    corners = cv2.goodFeaturesToTrack(image, 500, 0.01, 20)
    tracked, found, _ = cv2.calcOpticalFlowPyrLK(image, previous, corners, None)
    return cv2.findHomography(corners[found == 1], tracked[found == 1], cv2.RANSAC, 1.0)[0]


def detect(paths, out):
    """Each file is decoded once, straight to grey, and each pair is registered once."""
    images, placements = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths], [np.eye(3)]
    for image, previous in zip(images[1:], images, strict=False):
        placements.append(placements[-1] @ homography(image, previous))
    with out.open("w", newline="") as file:
        for index, image in enumerate(images):
            first, back = (
                min(max(index - WINDOW // 2, 0), len(images) - WINDOW),
                np.linalg.inv(placements[index]),
            )
            stack = [
                image
                if k == index
                else cv2.warpPerspective(images[k], back @ placements[k], image.shape[::-1])
                for k in range(first, first + WINDOW)
            ]
            changed = cv2.absdiff(image, np.median(stack, axis=0).astype(np.uint8)) > THRESHOLD
            mask = cv2.morphologyEx(changed.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
            blobs = cv2.connectedComponentsWithStats(mask)[2][1:]
            csv.writer(file).writerows([index, *blob[:4]] for blob in blobs if blob[4] >= LEAST_AREA)
