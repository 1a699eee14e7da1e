"""The median of frames of one scene, with gaps in them and under changing light."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from kernelsight.lanes import prefetch

MIN_NEIGHBOURS = 2
NO_DATA = 0

_BRIGHTNESS_CELLS = 9
_CHUNK = 1984  # pixels, whose values from all frames fit in the fastest cache


class Relighting(NamedTuple):
    """A gain, an offset, and a smooth map (plus 128) of what they leave, such as cloud shadow."""

    gain: float
    offset: float
    local: np.ndarray

    @classmethod
    def between(cls, source: np.ndarray, goal: np.ndarray, shared: np.ndarray, step: int) -> "Relighting":
        """Fit on the pixels that are not 0 in `shared`. Changes over four steps wide count as light."""
        grid = np.s_[step // 2 :: step, step // 2 :: step]
        gain, offset, residual = exposure(source[grid].copy(), goal[grid].copy(), shared[grid].copy())
        return cls(gain, offset, cv2.resize(cv2.medianBlur(residual, _BRIGHTNESS_CELLS), goal.shape[::-1]))

    def apply(self, image: np.ndarray) -> np.ndarray:
        return cv2.addWeighted(image, self.gain, self.local, 1.0, self.offset - 128)


def with_data(image: np.ndarray) -> np.ndarray:
    """A copy without `NO_DATA`."""
    return np.maximum(image, np.ones_like(image[0]))  # several times faster than with a number


def masked(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`NO_DATA` exactly where `mask`, which is 0 or 255, is 0."""
    return with_data(image) & mask


@njit(cache=True, nogil=True)
def exposure(source: np.ndarray, goal: np.ndarray, shared: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Gain and offset that match the moments of the unchanged pixels, and the residual plus 128."""
    gain, offset, limit = 1.0, 0.0, 256.0
    for _ in range(3):
        count = sum_s = sum_g = sum_ss = sum_gg = sum_sg = 0
        for y in range(source.shape[0]):
            for x in range(source.shape[1]):
                kept = (shared[y, x] != 0) & (abs(gain * source[y, x] + offset - goal[y, x]) <= limit)
                s, g = np.int64(source[y, x]) * kept, np.int64(goal[y, x]) * kept
                count, sum_s, sum_g = count + kept, sum_s + s, sum_g + g
                sum_ss, sum_gg, sum_sg = sum_ss + s * s, sum_gg + g * g, sum_sg + s * g
        if count < 8:
            break
        mean_s, mean_g = sum_s / count, sum_g / count
        variance_s, variance_g = sum_ss / count - mean_s**2 + 1, sum_gg / count - mean_g**2 + 1
        gain = np.sqrt(variance_g / variance_s)
        offset = mean_g - gain * mean_s
        limit = 1 + 2 * np.sqrt(2 * max(variance_g - gain * (sum_sg / count - mean_s * mean_g), 0.0))
    residual = np.empty(source.shape, np.uint8)
    for y in range(source.shape[0]):
        for x in range(source.shape[1]):
            left = np.int32(min(max(goal[y, x] - gain * source[y, x] - offset + 128.5, 0.0), 255.0))
            residual[y, x] = left if shared[y, x] else 128
    return gain, offset, residual


def medians(image: np.ndarray, stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median of the image and the stack, and the stack's median absolute difference from the image.

    Where fewer than `MIN_NEIGHBOURS` of the stack have data, they are the image and 0. Missing values
    become 0 and 255 in turn, which leaves the median of the others in the middle.
    """
    count, (background, motion) = len(stack), np.empty((2, *image.shape), np.uint8)
    networks = _median_network(count + 1), _median_network(count)
    _medians(image.ravel(), stack.reshape(count, -1), *networks, background.ravel(), motion.ravel())
    return background, motion


@cache
def _median_network(count: int) -> np.ndarray:
    """The exchanges of Batcher's merge sort (Knuth's algorithm 5.2.2M) that bear on the middle value."""
    powers = [1 << bit for bit in reversed(range((count - 1).bit_length()))]
    pairs = []
    for p in powers:
        for distance, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            pairs += [(i, i + distance) for i in range(count - distance) if i & p == bit]
    needed, kept = {count // 2}, []
    for pair in reversed(pairs):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.int64).reshape(-1, 2)


@njit(cache=True, nogil=True)
def _medians(
    image: np.ndarray,
    stack: np.ndarray,
    value_network: np.ndarray,
    change_network: np.ndarray,
    background: np.ndarray,
    motion: np.ndarray,
) -> None:
    count = len(stack)
    values, changes = np.empty((count + 1, _CHUNK), np.uint8), np.empty((count, _CHUNK), np.uint8)
    missing = np.empty(_CHUNK, np.uint8)
    for start in range(0, len(image), _CHUNK):
        own = image[start : start + _CHUNK]
        for x in range(len(own)):
            values[count, x], missing[x] = own[x], 0
        for k in range(count):
            other, value, change = stack[k, start:], values[k], changes[k]
            for x in range(0, _CHUNK, 64):
                prefetch(stack, k * len(image) + start + _CHUNK + x)
            for x in range(len(own)):
                seen, here, gaps = other[x], own[x], missing[x]
                filler = np.uint8(255) if gaps & np.uint8(1) else np.uint8(0)
                value[x] = seen if seen != NO_DATA else filler
                change[x] = np.uint8(max(seen, here) - min(seen, here)) if seen != NO_DATA else filler
                missing[x] = gaps + np.uint8(seen == NO_DATA)
        _exchange(values, value_network)
        _exchange(changes, change_network)
        middle_value, middle_change = values[(count + 1) // 2], changes[count // 2]
        ground, moved, too_many = background[start:], motion[start:], np.uint8(count - MIN_NEIGHBOURS + 1)
        for x in range(len(own)):
            middle, here, difference = middle_value[x], own[x], middle_change[x]
            ground[x] = middle if missing[x] < too_many else here
            moved[x] = difference if missing[x] < too_many else np.uint8(0)


@njit(cache=True, nogil=True)
def _exchange(rows: np.ndarray, network: np.ndarray) -> None:
    for k in range(len(network)):
        first, second = network[k, 0], network[k, 1]
        lower, upper = rows[first], rows[second]
        for x in range(rows.shape[1]):
            lower[x], upper[x] = min(lower[x], upper[x]), max(lower[x], upper[x])
