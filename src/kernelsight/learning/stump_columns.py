"""The features that boosting chooses from: read a block at a time, and held only as 8-bit bins."""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from kernelsight.learning.threads import share_range
from kernelsight.state import State

N_BINS = 256
# Features a block: one class's histograms for a block fill a 32 KB cache.
BLOCK = 32
_MAX_BYTES = 16e9
_QUANTILE_SAMPLES = 4096
# Nanoseconds for one sample and feature, in the quickest pass.
_VALUE_COST = 0.25


class Columns(Protocol):
    """A (n_samples, n_features) matrix that need not exist as a whole."""

    shape: tuple[int, int]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Columns `start:stop` as float32, one a row. Called from several threads at once."""


class FeaturePool(Protocol):
    """A transformer with too many outputs to hold, such as `Haar`."""

    def columns(self, X: ArrayLike) -> Columns: ...
    def select(self, indices: ArrayLike) -> Self: ...
    def transform(self, X: ArrayLike) -> np.ndarray: ...
    def get_state(self) -> State: ...
    @classmethod
    def from_state(cls, state: State) -> Self: ...


class MatrixColumns:
    def __init__(self, X: np.ndarray) -> None:
        self.shape = (len(X), X.shape[1])
        self._X = X

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._X[:, start:stop].T


class BinnedColumns:
    """Columns with their bins, `bins[block, sample, feature in block]`, for a shrinking set of samples.

    A table can have any outliers, so its bins are quantiles. A pool's features are too many to sort, so
    their bins have equal widths.
    """

    def __init__(self, columns: Columns) -> None:
        n, self.n_features = columns.shape
        if n * self.n_features > _MAX_BYTES:
            raise ValueError(
                f"{n:,} samples of {self.n_features:,} features need {n * self.n_features / 1e9:.0f} GB, and "
                f"the limit is {_MAX_BYTES / 1e9:.0f} GB. Use fewer samples or features."
            )
        self._columns, self._samples = columns, np.arange(n)
        self.bins = np.empty((-(-self.n_features // BLOCK), n, BLOCK), np.uint8)
        # The padding is constant, so it never splits the samples.
        self.bins[-1] = 0
        self.for_blocks(self._fill)

    def values(self, feature: int) -> np.ndarray:
        """One feature's exact values on the remaining samples."""
        return self._columns.read(feature, feature + 1)[0, self._samples]

    def keep(self, mask: np.ndarray) -> None:
        """Drop the other samples, closing the gaps so that later passes read less memory."""
        rows = np.flatnonzero(mask)
        self._samples = self._samples[rows]
        self.for_blocks(lambda blocks: _move_up(self.bins[blocks].view(np.uint64), rows))

    def for_blocks(self, work: Callable[[slice], None]) -> None:
        """Share the blocks between threads."""
        share_range(work, len(self.bins), len(self._samples) * BLOCK * _VALUE_COST)

    def _fill(self, blocks: slice) -> None:
        n = len(self._samples)
        # Enough columns a read to hide its overhead, and few enough to stay in the cache.
        step = max(1, 2**21 // (n * BLOCK))
        for first in range(blocks.start, blocks.stop, step):
            last = min(first + step, blocks.stop)
            values = self._columns.read(first * BLOCK, last * BLOCK)
            if isinstance(self._columns, MatrixColumns):
                _bin_by_edges(values.T.copy(), _quantile_edges(values), self.bins[first:last])
            else:
                values = np.ascontiguousarray(values)
                _bin_evenly(values, values.min(axis=1), values.max(axis=1), self.bins[first:last])


def _quantile_edges(values: np.ndarray) -> np.ndarray:
    """Each row's upper bin edges; a bin for each distinct value if there are few enough."""
    n = values.shape[1]
    sample = values[:, np.random.default_rng(0).choice(n, min(n, _QUANTILE_SAMPLES), replace=False)]
    edges = np.full((len(values), N_BINS), np.inf, np.float32)
    for row, ordered in zip(edges, np.sort(sample, axis=1), strict=True):
        # The first edge sets apart rare low values that the sample missed.
        distinct = np.append(np.nextafter(ordered[0], np.float32(-np.inf)), np.unique(ordered))
        if len(distinct) >= N_BINS:
            distinct = ordered[np.arange(1, N_BINS) * len(ordered) // N_BINS]
        row[: len(distinct)] = distinct
    return edges


@njit(cache=True, nogil=True)
def _bin_by_edges(X: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    low = np.empty(X.shape[1], np.uint32)
    for i in range(len(X)):
        # A row's binary searches advance together, so none waits for its own last step.
        low[:] = 0
        step = np.uint32(N_BINS // 2)
        while step:
            for j in range(len(low)):
                low[j] += step * np.uint32(X[i, j] > edges[j, np.uint32(low[j] + step - 1)])
            step = np.uint32(step // 2)
        for j in range(len(low)):
            bins[j // BLOCK, i, j % BLOCK] = low[j]


@njit(cache=True, nogil=True)
def _bin_evenly(values: np.ndarray, lows: np.ndarray, highs: np.ndarray, bins: np.ndarray) -> None:
    n = values.shape[1]
    # Four features share a word, which makes the transposition four times shorter.
    words, packed = bins.view(np.uint32), np.empty(n, np.uint32)
    for first in range(0, len(values), 4):
        packed[:] = 0
        for j in range(first, min(first + 4, len(values))):
            low, shift = lows[j], np.uint32(8 * (j - first))
            scale = np.float32((N_BINS - 0.5) / max(highs[j] - low, 1e-30))
            for i in range(n):
                packed[i] |= np.uint32(np.uint8(np.int32((values[j, i] - low) * scale))) << shift
        target = words[first // BLOCK, :, first % BLOCK // 4]
        for i in range(n):
            target[i] = packed[i]


@njit(cache=True, nogil=True)
def _move_up(words: np.ndarray, rows: np.ndarray) -> None:
    for block in words:
        for i, row in enumerate(rows):
            for k in range(BLOCK // 8):
                block[i, k] = block[row, k]
