"""The arithmetic of `HOG`, which detectors use without its checks or scikit-learn."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit

from kernelsight.features.transpose import transpose
from kernelsight.lanes import LANES, load, multiply_add, root, spread, store, with_sign

NORMS = ("l1", "l1-sqrt", "l2", "l2-hys")
_L1, _L1_SQRT, _L2, _L2_HYS = range(4)
_EPSILON = np.float32(1e-3)
_HYS_LIMIT = np.float32(0.2)


def hog_values(patches: np.ndarray, block: int, stride: int, cell: int, n_bins: int, norm: str) -> np.ndarray:
    """Of contiguous uint8 or float32 patches that hold a block."""
    down, across = (_cell_weights(side, block, stride, cell) for side in patches.shape[1:])
    out = np.empty((len(patches), len(down) * len(across) * n_bins), np.float32)
    _describe(patches, down, across, int(block // cell), int(n_bins), NORMS.index(norm), out)
    return out


@lru_cache(maxsize=32)
def _cell_weights(length: int, block: int, stride: int, cell: int) -> np.ndarray:
    """Each pixel's share in each cell along one axis: (n_blocks * cells a block, length)."""
    pixel = np.arange(block)
    window = np.exp(-0.5 * ((pixel - block / 2) / (block / 4)) ** 2)
    distance = (pixel + 0.5) / cell - 0.5 - np.arange(block // cell)[:, None]
    shares = window * np.maximum(1 - np.abs(distance), 0)
    starts = range(0, length - block + 1, stride)
    return np.vstack([np.pad(shares, ((0, 0), (s, length - block - s))) for s in starts]).astype(np.float32)


@njit(cache=True, nogil=True)
def _describe(
    patches: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    cells: int,
    n_bins: int,
    norm: int,
    out: np.ndarray,
) -> None:
    """Patches are too small for vector loops of their own, so each lane works on a different patch."""
    n, height, width = patches.shape
    flat = patches.reshape(n, height * width)
    pixels, values = _lane_rows(height * width), _lane_rows(out.shape[1])
    histograms = _lane_rows(out.shape[1])
    for first in range(0, n, LANES):
        transpose(flat[first:], pixels)
        _fill_cells(pixels, down, across, n_bins, histograms)
        _normalize_blocks(histograms, len(down), len(across), cells, norm, values)
        transpose(values, out[first:])


@njit(cache=True, nogil=True)
def _lane_rows(count: int) -> np.ndarray:
    """Rows that each fill one cache line."""
    spare = np.zeros((count + 1) * LANES, np.float32)
    start = -np.int64(spare.ctypes.data) // 4 % LANES
    return spare[start : start + count * LANES].reshape(count, LANES)


@njit(cache=True, nogil=True, error_model="numpy")
def _fill_cells(
    pixels: np.ndarray, down: np.ndarray, across: np.ndarray, n_bins: int, histograms: np.ndarray
) -> None:
    """Cell weights are separable: pool each row's votes across, then add them to the cells down."""
    height, width, size = down.shape[1], across.shape[1], len(across) * n_bins
    votes, pooled = _lane_rows(width * n_bins), _lane_rows(size)
    firsts, ends = np.zeros(len(across), np.uint64), np.zeros(len(across), np.uint64)
    for c in range(len(across)):
        for x in range(width):
            if across[c, x] > 0:
                firsts[c], ends[c] = firsts[c] if ends[c] else np.uint64(x), x + 1
    for i in range(len(histograms)):
        store(histograms, i * LANES, spread(0))
    for y in range(height):
        for x in range(width):
            # Borders reflect, so the gradient across a border is zero.
            at, right, below = (
                (y * width + x) * LANES,
                (0 < x < width - 1) * LANES,
                (0 < y < height - 1) * width * LANES,
            )
            dx, dy = (
                load(pixels, at + right) - load(pixels, at - right),
                load(pixels, at + below) - load(pixels, at - below),
            )
            magnitude, position = root(multiply_add(dx, dx, dy * dy)), _half_turns(dx, dy) * n_bins - 0.5
            for b in range(n_bins):
                distance = min(abs(position), n_bins - abs(position))
                store(votes, (b * width + x) * LANES, magnitude * max(1 - distance, 0))
                position -= 1
        for c in range(len(across)):
            for b in range(0, n_bins, 2):
                other = min(b + 1, n_bins - 1)
                sum_b, sum_other = spread(0), spread(0)
                for column in range(firsts[c], ends[c]):
                    weight, at = across[c, column], np.int64(column) * LANES
                    sum_b = multiply_add(weight, load(votes, b * width * LANES + at), sum_b)
                    sum_other = multiply_add(weight, load(votes, other * width * LANES + at), sum_other)
                store(pooled, (c * n_bins + b) * LANES, sum_b)
                store(pooled, (c * n_bins + other) * LANES, sum_other)
        for c in range(len(down)):
            weight = down[c, y]
            if weight > 0:
                for i in range(size):
                    at = (c * size + i) * LANES
                    store(histograms, at, multiply_add(weight, load(pooled, i * LANES), load(histograms, at)))


@njit(inline="always")
def _half_turns(dx: Any, dy: Any) -> Any:
    """Unsigned orientation in 0..1, by a polynomial since `arctan2` does not vectorise."""
    t = (abs(dy) - abs(dx)) / (abs(dy) + abs(dx) + 1e-30)  # the tangent of the angle from the diagonal
    s = t * t
    # Abramowitz and Stegun 4.4.47: good to about 1e-5 radians. It is scaled to be exact on the axes.
    series = multiply_add(s, multiply_add(s, 0.0208351, -0.0851330), 0.1801410)
    angle = t * multiply_add(s, multiply_add(s, series, -0.3302995), 0.9998660)
    return 0.5 - with_sign(multiply_add(angle, -0.25 / 0.7854096, 0.25), dx * dy)


@njit(cache=True, nogil=True, error_model="numpy")
def _normalize_blocks(
    histograms: np.ndarray, rows: int, columns: int, cells: int, norm: int, values: np.ndarray
) -> None:
    n_bins, end = len(histograms) // (rows * columns), 0
    for left in range(0, columns, cells):
        for top in range(0, rows, cells):
            start = end
            for column in range(left, left + cells):
                for row in range(top, top + cells):
                    for b in range(n_bins):
                        store(values, end, load(histograms, ((row * columns + column) * n_bins + b) * LANES))
                        end += LANES
            for step in range(2 if norm == _L2_HYS else 1):
                limit = _HYS_LIMIT if norm == _L2_HYS and step == 0 else np.float32(1)
                size = spread(_EPSILON * _EPSILON if norm >= _L2 else _EPSILON)
                for at in range(start, end, LANES):
                    size += load(values, at) * load(values, at) if norm >= _L2 else load(values, at)
                scale = 1 / (root(size) if norm >= _L2 else size)
                for at in range(start, end, LANES):
                    value = min(load(values, at) * scale, limit)
                    store(values, at, root(value) if norm == _L1_SQRT else value)
