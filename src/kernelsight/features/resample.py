"""Bilinear resizing and cropping for Numba code, where OpenCV would cost a call for every small piece."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True, error_model="numpy")
def resample(
    image: np.ndarray, depth: int, left: float, top: float, right: float, bottom: float, out: np.ndarray
) -> None:
    """Stretch a box of `image` over `out`, repeating the border. Rows hold `depth` bytes for each pixel."""
    (height, length), width = out.shape, image.shape[1] // depth
    lefts, shares = np.empty(length, np.uint32), np.empty(length, np.float32)
    step, first = (right - left) * depth / length, 0
    for x in range(length):
        place = min(max(0.0, left + (x // depth + 0.5) * step - 0.5), width - 1.0)
        first = first if x else int(place) * depth
        lefts[x], shares[x] = max(int(place) * depth - first, 0) + x % depth, place - int(place)
    span = min(lefts.max() + 1 + depth, image.shape[1] - first)
    blend, line = np.zeros(span + depth, np.float32), np.empty(length, np.float32)
    for y in range(height):
        place = min(max(0.0, top + (y + 0.5) * (bottom - top) / height - 0.5), len(image) - 1.0)
        upper, lower = image[int(place), first:], image[min(int(place) + 1, len(image) - 1), first:]
        share, row = np.float32(place - int(place)), out[y]
        for x in range(span):
            blend[x] = np.float32(upper[x]) * (np.float32(1) - share) + np.float32(lower[x]) * share
        for x in range(length):
            near, far = blend[lefts[x]], blend[lefts[x] + np.uint64(depth)]
            line[x] = near + shares[x] * (far - near)
        for x in range(length):
            row[x] = np.int32(line[x] + np.float32(0.5))


@njit(cache=True, nogil=True)
def cut_boxes(image: np.ndarray, depth: int, boxes: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Fill these `rows` of `out`, each with its `xyxy` box."""
    for n in rows:
        resample(image, depth, boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3], out[n])
