"""Geometric blur (Berg and Malik, 2001), quantised to visual words."""

from functools import cache

import numpy as np

from kernelsight.features.crops import CELL, CELLS, POINTS, Batch
from kernelsight.features.vocabulary import WordPyramid, normalize_contrast

# Each ring's radius in pixels and its number of samples.
_RINGS = ((0, 1), (5, 8), (11, 8))
_BLUR_AT_CENTRE = 1.0
_BLUR_A_PIXEL = 0.25
# The squared length of a descriptor whose samples have a gradient of four grey levels.
_FLOOR = 4.0 * sum(count for _, count in _RINGS)


class GeometricBlur(WordPyramid):
    """Geometric blur words in 1, 2x2 and 4x4 cells: uint8 crops to float32 (n, 21 * n_words).

    A point is described by four channels of oriented edges, sampled on rings around it under a blur that
    grows with the radius. `slices` gives each level's columns, which sum to 1 and run by cell row, cell
    column and word.

    Parameters
    ----------
    n_words : int
        The size of the vocabulary that `fit` learns.
    random_state : int, RandomState or None
        Seeds the sampling and k-means.
    """

    def __init__(self, n_words: int = 300, random_state: int | np.random.RandomState | None = None) -> None:
        self.n_words = n_words
        self.random_state = random_state

    def local_descriptors(self, batch: Batch) -> np.ndarray:
        n = len(batch.cells)
        directions = np.ascontiguousarray(batch.cells.reshape(n, -1, 8).transpose(0, 2, 1))
        edges = directions[:, :4] + directions[:, 4:]
        samples = np.sqrt(edges.reshape(4 * n, -1) @ _sampling_weights())
        local = samples.reshape(n, 4, POINTS**2, -1).transpose(0, 2, 1, 3).reshape(n, POINTS**2, -1)
        normalize_contrast(local, _FLOOR)
        return local


@cache
def _sampling_weights() -> np.ndarray:
    """Each cell's share in each sample of each point: (cells, points * samples)."""
    offsets = np.concatenate([r * np.exp(2j * np.pi * np.arange(count) / count) for r, count in _RINGS])
    blur = _BLUR_AT_CENTRE + _BLUR_A_PIXEL * np.abs(offsets)
    samples = _grid(POINTS)[:, None] + offsets
    exponents = 0.5 * (np.abs(_grid(CELLS)[:, None, None] - samples) / blur) ** 2
    weights = np.exp(exponents.min(axis=0) - exponents)
    # Subnormal numbers would slow the product.
    weights[weights < 1e-6] = 0
    return (weights / weights.sum(axis=0)).reshape(CELLS**2, -1).astype(np.float32)


def _grid(side: int) -> np.ndarray:
    """Positions x + iy about the crop's centre, row by row."""
    steps = CELL * (np.arange(side) - (side - 1) / 2)
    return (steps + 1j * steps[:, None]).ravel()
