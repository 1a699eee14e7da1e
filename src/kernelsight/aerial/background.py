"""A frame against the median of its registered neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from kernelsight.aerial.registration import outline, project, warp

MIN_NEIGHBOURS = 2
NO_DATA = 0

_BRIGHTNESS_CELLS = 9


@dataclass(frozen=True)
class Scene:
    """One frame, ready to search. All images are uint8, of one shape.

    Attributes
    ----------
    background : median of the frame and its neighbours; the frame itself where too few share the ground.
    motion : median absolute difference from the neighbours; 0 where too few share the ground. Unlike
        the difference from the background, it also shows a vehicle that creeps less than its length.
    adjacent : the two neighbours nearest in time, registered, with `NO_DATA` outside their view.
    lags : their distances in time, in key frame intervals, negative for the past.
    contrast : standard deviation of the frame, the unit for all thresholds.
    vehicle_length : of an ordinary car, in this scene's pixels.
    """

    image: np.ndarray
    background: np.ndarray
    motion: np.ndarray
    adjacent: np.ndarray
    lags: np.ndarray
    contrast: float
    vehicle_length: float


def build_scene(
    image: np.ndarray,
    neighbours: Sequence[np.ndarray],
    homographies: Sequence[np.ndarray],
    lags: Sequence[float],
    vehicle_length: float,
) -> Scene:
    """`homographies` map each neighbour onto `image`. Neighbours come nearest in time first."""
    step = max(4, round(0.45 * vehicle_length))
    stack = np.stack([_align(*pair, image, step) for pair in zip(neighbours, homographies, strict=True)])
    background, motion = _medians(image, stack)
    contrast = max(cv2.meanStdDev(image)[1].item(), 2.0)
    return Scene(image, background, motion, stack[:2].copy(), np.array(lags[:2]), contrast, vehicle_length)


def _align(neighbour: np.ndarray, homography: np.ndarray, image: np.ndarray, step: int) -> np.ndarray:
    """The neighbour in the image's place and brightness, with `NO_DATA` outside its view."""
    aligned = warp(neighbour, homography)
    shared = np.zeros_like(image)
    cv2.fillConvexPoly(shared, np.rint(project(homography, outline(image.shape))).astype(np.int32), 255)
    grid = np.s_[step // 2 :: step, step // 2 :: step]
    gain, offset, residual = _exposure(aligned[grid].copy(), image[grid].copy(), shared[grid].copy())
    # What one gain leaves, such as vignetting and cloud shadow, is smooth over several vehicles.
    local = cv2.resize(cv2.medianBlur(residual, _BRIGHTNESS_CELLS), image.shape[::-1])
    aligned = cv2.addWeighted(aligned, gain, local, 1.0, offset - 128)
    return cv2.max(aligned, np.ones_like(aligned)) & shared


@njit(cache=True, nogil=True)
def _exposure(source: np.ndarray, goal: np.ndarray, shared: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Gain and offset that match the moments of the unchanged pixels, and the residual plus 128."""
    gain, offset, limit = 1.0, 0.0, 256.0
    for _ in range(3):
        count = sum_s = sum_g = sum_ss = sum_gg = sum_sg = 0.0
        for y in range(source.shape[0]):
            for x in range(source.shape[1]):
                s, g = float(source[y, x]), float(goal[y, x])
                if shared[y, x] and abs(gain * s + offset - g) <= limit:
                    count += 1
                    sum_s, sum_g = sum_s + s, sum_g + g
                    sum_ss, sum_gg, sum_sg = sum_ss + s * s, sum_gg + g * g, sum_sg + s * g
        if count < 8:
            break
        mean_s, mean_g = sum_s / count, sum_g / count
        variance_s, variance_g = sum_ss / count - mean_s**2 + 1, sum_gg / count - mean_g**2 + 1
        gain = np.sqrt(variance_g / variance_s)
        offset = mean_g - gain * mean_s
        limit = 1 + 2 * np.sqrt(2 * max(variance_g - gain * (sum_sg / count - mean_s * mean_g), 0.0))
    residual = np.full(source.shape, 128, np.uint8)
    for y in range(source.shape[0]):
        for x in range(source.shape[1]):
            if shared[y, x]:
                residual[y, x] = min(max(goal[y, x] - gain * source[y, x] - offset + 128.5, 0.0), 255.0)
    return gain, offset, residual


@njit(cache=True, nogil=True)
def _medians(image: np.ndarray, stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Missing values become 0 and 255 in turn, which leaves the median of the others in the middle."""
    count, height, width = stack.shape
    background, motion = np.empty_like(image), np.empty_like(image)
    values, changes = np.empty((count + 1, width), np.uint8), np.empty((count, width), np.uint8)
    filler, seen = np.empty(width, np.uint8), np.empty(width, np.uint8)
    for y in range(height):
        own = image[y]
        for x in range(width):
            values[count, x], filler[x], seen[x] = own[x], 0, 0
        for k in range(count):
            other, value, change = stack[k, y], values[k], changes[k]
            for x in range(width):
                present = other[x] != NO_DATA
                value[x] = other[x] if present else filler[x]
                change[x] = np.uint8(max(other[x], own[x]) - min(other[x], own[x])) if present else filler[x]
            for x in range(width):
                missing = np.uint8(other[x] == NO_DATA)
                filler[x] ^= np.uint8(255 * missing)
                seen[x] += np.uint8(1 - missing)
        _sort_columns(values)
        _sort_columns(changes)
        middle_value, middle_change = values[(count + 1) // 2], changes[count // 2]
        for x in range(width):
            background[y, x] = middle_value[x] if seen[x] >= MIN_NEIGHBOURS else own[x]
            motion[y, x] = middle_change[x] if seen[x] >= MIN_NEIGHBOURS else 0
    return background, motion


@njit(cache=True, nogil=True)
def _sort_columns(rows: np.ndarray) -> None:
    """A min-max network, which runs on whole vectors of pixels."""
    for last in range(1, len(rows)):
        for k in range(last, 0, -1):
            lower, upper = rows[k - 1], rows[k]
            for x in range(rows.shape[1]):
                lower[x], upper[x] = min(lower[x], upper[x]), max(lower[x], upper[x])
