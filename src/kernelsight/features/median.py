"""The median of frames of one scene, with gaps in them and under changing light."""

from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

MIN_NEIGHBOURS = 2
NO_DATA = 0

_BRIGHTNESS_CELLS = 9


class Relighting(NamedTuple):
    """A gain, an offset, and a smooth map (plus 128) of what they leave, such as cloud shadow."""

    gain: float
    offset: float
    local: np.ndarray

    @classmethod
    def between(cls, source: np.ndarray, goal: np.ndarray, shared: np.ndarray, step: int) -> "Relighting":
        """Fit on the pixels that are not 0 in `shared`. Changes over four steps wide count as light."""
        grid = np.s_[step // 2 :: step, step // 2 :: step]
        gain, offset, residual = _exposure(source[grid].copy(), goal[grid].copy(), shared[grid].copy())
        return cls(gain, offset, cv2.resize(cv2.medianBlur(residual, _BRIGHTNESS_CELLS), goal.shape[::-1]))

    def apply(self, image: np.ndarray) -> np.ndarray:
        return cv2.addWeighted(image, self.gain, self.local, 1.0, self.offset - 128)


def masked(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`NO_DATA` exactly where `mask`, which is 0 or 255, is 0."""
    return cv2.max(image, np.ones_like(image)) & mask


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
def medians(image: np.ndarray, stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median of the image and the stack, and the stack's median absolute difference from the image.

    Where fewer than `MIN_NEIGHBOURS` of the stack have data, they are the image and 0. Missing values
    become 0 and 255 in turn, which leaves the median of the others in the middle.
    """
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
