"""Histograms of oriented gradients (Dalal and Triggs, 2005) on batches of patches."""

from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from kernelsight.features.patches import PatchDescriptor, check_counts, check_patches

NORMS = ("l1", "l1-sqrt", "l2", "l2-hys")
_L1, _L1_SQRT, _L2, _L2_HYS = range(4)
_EPSILON = np.float32(1e-3)
_HYS_LIMIT = np.float32(0.2)
# Patches are too small for vector loops of their own, so each lane works on a different patch.
_LANES = 32
# Without reassociation, a patch's values don't depend on the lane that it falls in.
_FAST = {"nnan", "ninf", "nsz", "contract"}

f32 = np.float32


class HOG(PatchDescriptor):
    """HOG descriptors of grey patches: (n, height, width) to float32 (n, n_values).

    The defaults are those of Liang et al., and give 576 values for 32 rows by 24 columns.

    Parameters
    ----------
    block_size, block_stride, cell_size : int
        In pixels. Blocks and cells are square, and a block is a whole number of cells.
    n_bins : int
        Orientation bins over 180 degrees.
    norm : {"l2-hys", "l2", "l1-sqrt", "l1"}
        How each block is normalised.

    Notes
    -----
    Votes and their order follow OpenCV's `HOGDescriptor`: a pixel's magnitude is shared between the
    nearest bins and cells under a Gaussian window, and values run by block column, block row, cell
    column, cell row and bin. "l1-sqrt" is `sqrt(v / (|v|_1 + eps))`, which the paper misprints.
    """

    def __init__(
        self,
        block_size: int = 12,
        block_stride: int = 4,
        cell_size: int = 6,
        n_bins: int = 6,
        norm: str = "l2-hys",
    ) -> None:
        self.block_size = block_size
        self.block_stride = block_stride
        self.cell_size = cell_size
        self.n_bins = n_bins
        self.norm = norm

    def transform(self, X: ArrayLike) -> np.ndarray:
        patches = check_patches(X)
        n, height, width = patches.shape
        self._check_parameters(height, width)
        geometry = (self.block_size, self.block_stride, self.cell_size)
        down, across = _cell_weights(height, *geometry), _cell_weights(width, *geometry)
        out = np.empty((n, len(down) * len(across) * self.n_bins), np.float32)
        cells = self.block_size // self.cell_size
        _describe(patches, down, across, int(cells), int(self.n_bins), NORMS.index(self.norm), out)
        return out

    def _check_parameters(self, height: int, width: int) -> None:
        block, cell = self.block_size, self.cell_size
        check_counts(block_size=block, block_stride=self.block_stride, cell_size=cell, n_bins=self.n_bins)
        if self.n_bins < 2:
            raise ValueError("n_bins must be at least 2.")
        if self.norm not in NORMS:
            raise ValueError(f"norm must be one of {NORMS}, got {self.norm!r}.")
        if block % cell:
            raise ValueError(f"block_size ({block}) must be a multiple of cell_size ({cell}).")
        if min(height, width) < max(block, 2):
            raise ValueError(
                f"Patches of {height} rows by {width} columns are too small for a block of {block} pixels. "
                "Enlarge them or lower block_size."
            )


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
    n, height, width = patches.shape
    flat = patches.reshape(n, height * width)
    pixels = np.zeros((height * width, _LANES), np.float32)
    values = np.empty((out.shape[1], _LANES), np.float32)
    histograms = np.empty((len(down), len(across), n_bins * _LANES), np.float32)
    for first in range(0, n, _LANES):
        count = min(_LANES, n - first)
        for lane in range(count):
            patch = flat[first + lane]
            for p in range(height * width):
                pixels[p, lane] = patch[p]
        _fill_cells(pixels.reshape(height, width * _LANES), down, across, histograms)
        _normalize_blocks(histograms, cells, norm, values)
        for lane in range(count):
            row = out[first + lane]
            for v in range(len(row)):
                row[v] = values[v, lane]


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def _fill_cells(pixels: np.ndarray, down: np.ndarray, across: np.ndarray, histograms: np.ndarray) -> None:
    """Cell weights are separable: pool each row's votes across, then add them to the cells down."""
    height, width = down.shape[1], across.shape[1]
    n_bins = histograms.shape[2] // _LANES
    dx = np.zeros(width * _LANES, np.float32)
    magnitude, position = np.empty_like(dx), np.empty_like(dx)
    votes = np.empty((n_bins, width * _LANES), np.float32)
    pooled = np.empty((len(across), n_bins * _LANES), np.float32)
    flat_pooled, cell_rows = pooled.reshape(-1), histograms.reshape(len(down), -1)
    cell_rows[:] = 0
    for y in range(height):
        # Borders reflect, so the gradient across a border is zero.
        left, right, inner = pixels[y], pixels[y, 2 * _LANES :], dx[_LANES:]
        for i in range(len(right)):
            inner[i] = right[i] - left[i]
        above, below = (pixels[y - 1], pixels[y + 1]) if 0 < y < height - 1 else (left, left)
        for i in range(len(dx)):
            dy = below[i] - above[i]
            magnitude[i] = np.sqrt(dx[i] * dx[i] + dy * dy)
            position[i] = _half_turns(dx[i], dy) * f32(n_bins)
        for b in range(n_bins):
            for i in range(len(dx)):
                distance = abs(position[i] - f32(b + 0.5))
                votes[b, i] = magnitude[i] * max(f32(1) - min(distance, f32(n_bins) - distance), f32(0))
        flat_pooled[:] = 0
        for c in range(len(across)):
            for x in range(width):
                weight = across[c, x]
                if weight > 0:
                    for b in range(n_bins):
                        source, target = np.uint64(x * _LANES), np.uint64(b * _LANES)
                        for lane in range(np.uint64(_LANES)):
                            pooled[c, target + lane] += weight * votes[b, source + lane]
        for c in range(len(down)):
            weight = down[c, y]
            if weight > 0:
                for i in range(len(flat_pooled)):
                    cell_rows[c, i] += weight * flat_pooled[i]


@njit(inline="always")
def _half_turns(dx: np.float32, dy: np.float32) -> np.float32:
    """Unsigned orientation in 0..1, by a polynomial since `arctan2` does not vectorise."""
    ax, ay = abs(dx), abs(dy)
    t = min(ax, ay) / (max(ax, ay) + f32(1e-30))
    s = t * t
    # Abramowitz and Stegun 4.4.47: good to about 1e-5 radians.
    series = f32(0.1801410) + s * (f32(-0.0851330) + s * f32(0.0208351))
    angle = t * (f32(0.9998660) + s * (f32(-0.3302995) + s * series)) * f32(1 / np.pi)
    angle = f32(0.5) - angle if ay > ax else angle
    return f32(1) - angle if dx * dy < 0 else angle


@njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
def _normalize_blocks(histograms: np.ndarray, cells: int, norm: int, values: np.ndarray) -> None:
    n_bins = histograms.shape[2] // _LANES
    blocks = values.reshape(-1, cells * cells * n_bins, _LANES)
    by_cell = values.reshape(len(blocks), cells, cells, n_bins * _LANES)
    block_rows = len(histograms) // cells
    scale = np.empty(_LANES, np.float32)
    for b in range(len(blocks)):
        top, left = b % block_rows * cells, b // block_rows * cells
        for column in range(cells):
            for row in range(cells):
                source, target = histograms[top + row, left + column], by_cell[b, column, row]
                for i in range(len(source)):
                    target[i] = source[i]
        block = blocks[b]
        for step in range(2 if norm == _L2_HYS else 1):
            limit = _HYS_LIMIT if norm == _L2_HYS and step == 0 else f32(1)
            scale[:] = _EPSILON * _EPSILON if norm >= _L2 else _EPSILON
            for v in range(len(block)):
                for lane in range(block.shape[1]):
                    scale[lane] += block[v, lane] * (block[v, lane] if norm >= _L2 else f32(1))
            for lane in range(len(scale)):
                scale[lane] = f32(1) / (np.sqrt(scale[lane]) if norm >= _L2 else scale[lane])
            for v in range(len(block)):
                for lane in range(block.shape[1]):
                    block[v, lane] = min(block[v, lane] * scale[lane], limit)
    if norm == _L1_SQRT:
        flat = values.reshape(-1)
        for i in range(len(flat)):
            flat[i] = np.sqrt(flat[i])
