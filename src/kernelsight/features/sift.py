"""Upright SIFT descriptors (Lowe, 2004) on a regular grid."""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from kernelsight.features.orientations import FAST, pool_gradients, tent_weights
from kernelsight.features.patches import check_counts, check_patches

_CLIP = np.float32(0.2)
# Lowe's Gaussian window, taken as constant within a cell.
_SIDE_WINDOW = np.exp(-((np.arange(4) - 1.5) ** 2) / 8)
_WINDOW = np.repeat(np.outer(_SIDE_WINDOW, _SIDE_WINDOW), 8).astype(np.float32)

f32, u64 = np.float32, np.uint64


def dense_sift(image: ArrayLike, step: int = 10, bin_size: int = 4) -> tuple[np.ndarray, np.ndarray]:
    """Describe a grey image every `step` pixels, wherever 4 by 4 bins of `bin_size` pixels fit.

    Returns the points' x and y, (rows, columns, 2), and float32 descriptors, (rows, columns, 128), of unit
    length, or zero where the image is flat. Values run by bin row, bin column and direction, as in OpenCV.
    The image is not smoothed first.
    """
    check_counts(step=step, bin_size=bin_size)
    pixels = np.asarray(image)
    if pixels.ndim != 2:
        raise ValueError(f"Expected a grey image of shape (height, width), got {pixels.shape}.")
    if min(pixels.shape) <= 4 * bin_size:
        raise ValueError(f"An image of shape {pixels.shape} is too small for 4 bins of {bin_size} pixels.")
    (ys, down, rows), (xs, across, columns) = (_axis(length, step, bin_size) for length in pixels.shape)
    cells = pool_gradients(check_patches(pixels[None]), down, across, 8)
    descriptors = gather_windows(cells, rows, columns)[0]
    _normalize(descriptors)
    points = np.stack(np.meshgrid(xs, ys), axis=-1)
    return points, descriptors.reshape(len(ys), len(xs), 128)


def _axis(length: int, step: int, bin_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points along one axis, the weights of the distinct cells, and each point's four cells."""
    points = np.arange(2 * bin_size, length - 2 * bin_size, step)
    centres, cells = np.unique(points[:, None] + 0.5 + (np.arange(4) - 1.5) * bin_size, return_inverse=True)
    return points, tent_weights(length, centres, bin_size), cells.reshape(-1, 4)


@njit(cache=True, nogil=True)
def gather_windows(cells: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Join the 4 by 4 cells that each point lists in `rows` and `columns`: (n, points, 16 * n_bins)."""
    n_bins = u64(cells.shape[3])
    out = np.empty((len(cells), len(rows) * len(columns), 16 * cells.shape[3]), np.float32)
    for i in range(len(cells)):
        for y in range(len(rows)):
            for x in range(len(columns)):
                point = u64(y * len(columns) + x)
                for cell in range(16):
                    row, column = u64(rows[y, cell >> 2]), u64(columns[x, cell & 3])
                    for b in range(n_bins):
                        out[i, point, n_bins * u64(cell) + b] = cells[i, row, column, b]
    return out


@njit(cache=True, nogil=True, fastmath=FAST, error_model="numpy")
def _normalize(descriptors: np.ndarray) -> None:
    for p in range(len(descriptors)):
        energy = f32(0)
        for v in range(descriptors.shape[1]):
            descriptors[p, v] *= _WINDOW[v]
            energy += descriptors[p, v] * descriptors[p, v]
        limit, energy = _CLIP * np.sqrt(energy), f32(1e-30)
        for v in range(descriptors.shape[1]):
            descriptors[p, v] = min(descriptors[p, v], limit)
            energy += descriptors[p, v] * descriptors[p, v]
        scale = f32(1) / np.sqrt(energy)
        for v in range(descriptors.shape[1]):
            descriptors[p, v] *= scale
