"""Upright and 45-degree Haar features of batches of patches, on integral images."""

from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from kernelsight.features.haar_pool import all_fit, enumerate_pool, lookups
from kernelsight.features.patches import PatchDescriptor, check_counts, check_patches
from kernelsight.state import State

# Patches are too small for vector loops of their own, so each lane works on a different patch.
_LANES = 64
# The pool grows with the fourth power of the side: this is 13 million features.
_MAX_POOL_PIXELS = 64 * 64


class Haar(PatchDescriptor):
    """Haar features of grey patches: (n, height, width) to float32 (n, n_features).

    A value is the mean of a feature's marked pixels less the mean of its other pixels. The whole pool
    takes 1 to 2 MB a patch, so choose from it with `CascadeClassifier(features=Haar())`, which never
    holds those values.

    Parameters
    ----------
    features : array of shape (k,) or (k, 5), optional
        The features to compute, as indices into the pool or as rows of `rectangles()`. By default, all.
    pool : {"half", "whole"}
        "half" is the pool of Liang et al., which leaves the right of a symmetric object out: 244,162
        features at the default size, against 460,520.
    patch_shape : (height, width)
    normalize : bool
        Divide by each patch's standard deviation, so that contrast has no effect.
    """

    def __init__(
        self,
        features: ArrayLike | None = None,
        pool: str = "half",
        patch_shape: tuple[int, int] = (32, 24),
        normalize: bool = True,
    ) -> None:
        self.features = features
        self.pool = pool
        self.patch_shape = patch_shape
        self.normalize = normalize

    def transform(self, X: ArrayLike) -> np.ndarray:
        rectangles = self.rectangles()
        patches = self._check_patches(X)
        corners, weights = _cached_lookups(rectangles.tobytes(), *self.patch_shape)
        out = np.empty((len(patches), len(corners)), np.float32)
        _describe(patches, bool(self.normalize), corners, weights, out)
        return out

    def rectangles(self) -> np.ndarray:
        """The features as int16 rows `(shape, x, y, dx, dy)`; see `haar_pool`."""
        if np.shape(self.patch_shape) != (2,):
            raise ValueError(f"patch_shape must be (height, width), got {self.patch_shape!r}.")
        height, width = self.patch_shape
        check_counts(height=height, width=width)
        if self.features is None:
            return self._pool()
        features = np.asarray(self.features)
        if (features.size and features.dtype.kind not in "iu") or features.shape[1:] not in ((), (5,)):
            raise ValueError("features must be integers: pool indices, or rows of (shape, x, y, dx, dy).")
        if features.ndim == 2:
            if not all_fit(features, height, width):
                raise ValueError(f"Some features don't fit patch_shape={self.patch_shape}.")
            return features.astype(np.int16)
        pool = self._pool()
        if features.ndim == 0 or ((features < 0) | (features >= len(pool))).any():
            raise ValueError(f"features must list indices from 0 to {len(pool) - 1} of the {self.pool} pool.")
        return pool[features.astype(np.intp)]

    def select(self, indices: ArrayLike) -> "Haar":
        """A transformer for these of the present features, which no longer needs the pool."""
        return Haar(self.rectangles()[np.asarray(indices)], self.pool, self.patch_shape, self.normalize)

    def columns(self, X: ArrayLike) -> "HaarColumns":
        """The result of `transform`, to be computed a few features at a time."""
        return HaarColumns(self.rectangles(), self._check_patches(X), bool(self.normalize))

    def get_state(self) -> State:
        features = None if self.features is None else self.rectangles()
        return self.get_params() | {"features": features, "patch_shape": [int(n) for n in self.patch_shape]}

    def _pool(self) -> np.ndarray:
        height, width = self.patch_shape
        if self.pool not in ("half", "whole"):
            raise ValueError(f"pool must be 'half' or 'whole', got {self.pool!r}.")
        if height * width > _MAX_POOL_PIXELS:
            raise ValueError(f"The pool is limited to patches of {_MAX_POOL_PIXELS} pixels. Shrink them.")
        return enumerate_pool(height, width, self.pool == "half")

    def _check_patches(self, X: ArrayLike) -> np.ndarray:
        patches = check_patches(X)
        if patches.shape[1:] != tuple(self.patch_shape):
            raise ValueError(
                f"Patches have shape {patches.shape[1:]}, but patch_shape is {tuple(self.patch_shape)}. "
                "Resize them or set patch_shape=(height, width)."
            )
        return patches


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
    flat = patches.reshape(n, height * width)
    pixels = np.zeros((height * width, _LANES), np.float32)
    for lane in range(n):
        for p in range(height * width):
            pixels[p, lane] = flat[lane, p]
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
