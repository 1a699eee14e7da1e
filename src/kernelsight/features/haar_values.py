"""The arithmetic of `Haar`, which detectors use without its checks or scikit-learn."""

from functools import lru_cache

import numpy as np
from numba import njit

from kernelsight.features.haar_pool import lookups
from kernelsight.features.transpose import transpose

# Patches are too small for vector loops of their own, so each lane works on a different patch.
_LANES = 64


def haar_values(rectangles: np.ndarray, patches: np.ndarray, normalize: bool) -> np.ndarray:
    """Of int16 `rectangles` that fit the patches, which are contiguous uint8 or float32."""
    corners, weights = _cached_lookups(rectangles.tobytes(), *patches.shape[1:])
    out = np.empty((len(patches), len(corners)), np.float32)
    _describe(patches, normalize, corners, weights, out)
    return out


class HaarColumns:
    """Holds the integral images of a set of patches, and computes features on request."""

    def __init__(self, rectangles: np.ndarray, patches: np.ndarray, normalize: bool) -> None:
        n, height, width = patches.shape
        self.shape = (n, len(rectangles))
        self._rectangles, self._patch_shape = rectangles, (height, width)
        self._integrals = np.empty((-(-n // _LANES), 2 * (height + 1) * (width + 1), _LANES), np.float32)
        for group, integrals in enumerate(self._integrals):
            _integrate(patches[group * _LANES : (group + 1) * _LANES], normalize, integrals)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Features `start:stop` of every patch, one feature a row."""
        corners, weights = lookups(self._rectangles[start:stop], *self._patch_shape)
        out = np.empty((len(corners), len(self._integrals), _LANES), np.float32)
        _evaluate(self._integrals, corners, weights, out)
        return out.reshape(len(corners), -1)[:, : self.shape[0]]


@lru_cache(maxsize=4)
def _cached_lookups(rectangles: bytes, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    return lookups(np.frombuffer(rectangles, np.int16).reshape(-1, 5), height, width)


@njit(cache=True, nogil=True)
def _describe(
    patches: np.ndarray, normalize: bool, corners: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    n, height, width = patches.shape
    integrals = np.empty((1, 2 * (height + 1) * (width + 1), _LANES), np.float32)
    values = np.empty((128, 1, _LANES), np.float32)
    for first in range(0, n, _LANES):
        _integrate(patches[first : first + _LANES], normalize, integrals[0])
        for start in range(0, len(corners), len(values)):
            stop = start + len(values)
            _evaluate(integrals, corners[start:stop], weights[start:stop], values)
            for lane in range(min(_LANES, n - first)):
                row = out[first + lane, start:stop]
                for j in range(len(row)):
                    row[j] = values[j, 0, lane]


@njit(cache=True, nogil=True)
def _integrate(patches: np.ndarray, normalize: bool, integrals: np.ndarray) -> None:
    n, height, width = patches.shape
    pixels = np.zeros((height * width, _LANES), np.float32)
    transpose(patches.reshape(n, height * width), pixels)
    _standardize(pixels, normalize)
    _sum_pixels(pixels.reshape(height, width * _LANES), integrals.reshape(2, height + 1, -1))


@njit(cache=True, nogil=True, error_model="numpy")
def _standardize(pixels: np.ndarray, normalize: bool) -> None:
    """No feature depends on the mean, and without it the sums stay small enough for float32."""
    size, lanes = pixels.shape
    mean, scale = np.zeros(lanes), np.zeros(lanes)
    for p in range(size):
        for lane in range(lanes):
            mean[lane] += pixels[p, lane]
    for lane in range(lanes):
        mean[lane] /= size
    for p in range(size):
        for lane in range(lanes):
            scale[lane] += (pixels[p, lane] - mean[lane]) ** 2
    for lane in range(lanes):
        scale[lane] = np.sqrt(size / scale[lane]) if normalize and scale[lane] > 0 else 1.0
    for p in range(size):
        for lane in range(lanes):
            pixels[p, lane] = (pixels[p, lane] - mean[lane]) * scale[lane]


@njit(cache=True, nogil=True)
def _sum_pixels(pixels: np.ndarray, integrals: np.ndarray) -> None:
    """Fill the upright and the tilted integral image, as `cv2.integral3` defines them.

    The tilted one sums the triangle above a point: all that is left of its right side, less all that is
    left of its left side. Both follow from the row above by a shift.
    """
    height, size = pixels.shape
    upright, tilted = integrals[0], integrals[1]
    upright[0], tilted[0] = 0, 0
    prefix = np.zeros(size + _LANES, np.float32)
    # Each row's window on these moves by one pixel, which makes the shift free.
    right = np.zeros(size + (height + 1) * _LANES, np.float32)
    left = np.zeros_like(right)
    for y in range(height):
        row, following = pixels[y], prefix[_LANES:]
        for x in range(np.uint64(0), np.uint64(size), np.uint64(_LANES)):
            before, here, after = prefix[x:], row[x:], following[x:]
            for lane in range(min(_LANES, len(here))):
                after[lane] = before[lane] + here[lane]
        right_side, left_side = right[y * _LANES :], left[(height - y) * _LANES :]
        last, beyond = upright[y, size:], right_side[size:]
        for lane in range(len(last)):
            beyond[lane] = last[lane]
        shifted = left_side[_LANES:]
        for i in range(size):
            shifted[i] += prefix[i]
        for i in range(len(prefix)):
            upright[y + 1, i] = upright[y, i] + prefix[i]
        for i in range(len(prefix)):
            right_side[i] += prefix[i]
            tilted[y + 1, i] = right_side[i] - left_side[i]


@njit(cache=True, nogil=True)
def _evaluate(integrals: np.ndarray, corners: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for group in range(len(integrals)):
        table = integrals[group]
        for j in range(len(corners)):
            whole, marked = weights[j, 0], weights[j, 1]
            a, b, c, d = corners[j, 0, 0], corners[j, 0, 1], corners[j, 0, 2], corners[j, 0, 3]
            e, f, g, h = corners[j, 1, 0], corners[j, 1, 1], corners[j, 1, 2], corners[j, 1, 3]
            for i in range(table.shape[1]):
                whole_sum = (table[a, i] - table[b, i]) - (table[c, i] - table[d, i])
                marked_sum = (table[e, i] - table[f, i]) - (table[g, i] - table[h, i])
                out[j, group, i] = whole * whole_sum + marked * marked_sum
            a, b, c, d = corners[j, 2, 0], corners[j, 2, 1], corners[j, 2, 2], corners[j, 2, 3]
            if a != d:
                for i in range(table.shape[1]):
                    out[j, group, i] += marked * ((table[a, i] - table[b, i]) - (table[c, i] - table[d, i]))
