"""Gradients of batches of images, and their orientation histograms in overlapping cells."""

import numpy as np
from numba import njit

FAST = {"nnan", "ninf", "nsz", "contract", "reassoc", "arcp"}

f32, u64 = np.float32, np.uint64


def tent_weights(length: int, centres: np.ndarray, radius: float) -> np.ndarray:
    """Each pixel's share in each cell along one axis: (cells, length). Pixel i is centred on i + 0.5."""
    distance = np.abs(np.arange(length) + 0.5 - centres[:, None])
    return (np.maximum(1 - distance / radius, 0) / radius).astype(np.float32)


def pool_gradients(images: np.ndarray, down: np.ndarray, across: np.ndarray, n_bins: int) -> np.ndarray:
    """Histograms (n, rows, columns, n_bins) over 360 degrees of images (n, height, width).

    Bin 0 is centred on gradients that point right, and the bins turn towards those that point up.
    """
    return pool_votes(*gradients(images), down, across, n_bins)


def gradients(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Magnitudes, and directions in turns, of central differences. Across a border they are zero."""
    return _gradients(np.ascontiguousarray(images, dtype=np.float32))


@njit(cache=True, nogil=True)
def _gradients(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n, height, width = images.shape
    dx, dy = np.empty_like(images), np.empty_like(images)
    for i in range(n):
        pixels, right, up = images[i].reshape(-1), dx[i].reshape(-1), dy[i].reshape(-1)
        _subtract(pixels[2:], pixels, right[1:])
        _subtract(pixels, pixels[2 * width :], up[width:])
        for y in range(height):
            dx[i, y, 0] = dx[i, y, width - 1] = 0
        for x in range(width):
            dy[i, 0, x] = dy[i, height - 1, x] = 0
        to_polar(right, up)
    return dx, dy


@njit(cache=True, nogil=True)
def _subtract(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for i in range(min(len(first), len(second))):
        out[i] = first[i] - second[i]


@njit(cache=True, nogil=True, fastmath=FAST, error_model="numpy")
def to_polar(dx: np.ndarray, dy: np.ndarray) -> None:
    """Overwrite flat dx with magnitudes, and dy with directions in 0..1 turns, good to 0.1 degrees."""
    for i in range(len(dx)):
        x, y = dx[i], dy[i]
        ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), f32(1e-20))
        square = ratio * ratio
        turns = ratio * (f32(0.158416) + square * (f32(-0.045946) + square * f32(0.012530)))
        turns = f32(0.25) - turns if abs(y) > abs(x) else turns
        turns = f32(0.5) - turns if x < 0 else turns
        dx[i], dy[i] = np.sqrt(x * x + y * y), f32(1) - turns if y < 0 else turns


@njit(cache=True, nogil=True, fastmath=FAST)
def pool_votes(
    magnitudes: np.ndarray, turns: np.ndarray, down: np.ndarray, across: np.ndarray, n_bins: int
) -> np.ndarray:
    """Share each magnitude between its two nearest bins, and pool down and then across.

    `n_bins` is a power of two, and the weights of a cell are one run of pixels.
    """
    n, height, width = magnitudes.shape
    rows, columns, bins = len(down), len(across), u64(n_bins)
    cells = np.zeros((n, rows, columns, n_bins), np.float32)
    votes = np.empty(width * n_bins, np.float32)
    lower, upper = np.empty(width, np.uint32), np.empty(width, np.uint32)
    share = np.empty(width, np.float32)
    vertical, horizontal = _runs(down), _runs(across)
    # A row of cells is finished before this many later ones have begun, so a ring of them stays in cache.
    ring = 1
    for r in range(rows):
        while r + ring < rows and vertical[r + ring, 0] < vertical[r, 1]:
            ring += 1
    pooled = np.zeros((ring, width * n_bins), np.float32)
    for i in range(n):
        first = 0
        for y in range(height):
            for x in range(width):
                position = turns[i, y, x] * f32(n_bins)
                whole = np.int32(position)
                share[x] = (position - f32(whole)) * magnitudes[i, y, x]
                lower[x] = x * n_bins + (whole & (n_bins - 1))
                upper[x] = x * n_bins + ((whole + 1) & (n_bins - 1))
            for v in range(len(votes)):
                votes[v] = 0
            for x in range(width):
                votes[lower[x]] = magnitudes[i, y, x] - share[x]
                votes[upper[x]] = share[x]
            for r in range(first, rows):
                if vertical[r, 0] > y:
                    break
                weight, slot = down[r, y], u64(r % ring)
                for v in range(len(votes)):
                    pooled[slot, v] += weight * votes[v]
                if y + 1 == vertical[r, 1]:
                    first = r + 1
                    for c in range(columns):
                        for b in range(u64(0), bins, u64(4)):
                            s0 = s1 = s2 = s3 = f32(0)
                            for p in range(u64(horizontal[c, 0]), u64(horizontal[c, 1])):
                                weight, at = across[c, p], p * bins + b
                                s0 += weight * pooled[slot, at]
                                s1 += weight * pooled[slot, at + u64(1)]
                                s2 += weight * pooled[slot, at + u64(2)]
                                s3 += weight * pooled[slot, at + u64(3)]
                            cells[i, u64(r), c, b], cells[i, u64(r), c, b + u64(1)] = s0, s1
                            cells[i, u64(r), c, b + u64(2)], cells[i, u64(r), c, b + u64(3)] = s2, s3
                    for v in range(len(votes)):
                        pooled[slot, v] = 0
    return cells


@njit(cache=True, nogil=True)
def _runs(weights: np.ndarray) -> np.ndarray:
    """The start and stop of each row's positive weights."""
    runs = np.zeros((len(weights), 2), np.int64)
    for r in range(len(weights)):
        for p in range(weights.shape[1]):
            if weights[r, p] > 0:
                if runs[r, 1] == 0:
                    runs[r, 0] = p
                runs[r, 1] = p + 1
    return runs
