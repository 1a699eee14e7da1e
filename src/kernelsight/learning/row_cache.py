"""A bounded cache of kernel rows, so that no learner needs the whole matrix."""

from collections.abc import Callable, Iterator

import numpy as np
from numba import njit
from numpy.typing import DTypeLike

# Takes sample indices and gives their kernel rows, of shape (len(indices), n_samples).
RowSource = Callable[[np.ndarray], np.ndarray]

CACHE_BYTES = 4 << 30
# Enough rows for BLAS to run at full speed, and few enough that a block is small beside the cache.
BLOCK_ROWS = 256


class RowCache:
    """Rows of a symmetric kernel matrix, fetched in blocks; the least recently used are dropped.

    Memory is touched only as rows arrive. Float32 rows halve the memory; float64 rows allow solves
    to a relative duality gap of 1e-6 and below.
    """

    def __init__(
        self, source: RowSource, n_samples: int, dtype: DTypeLike = np.float64, max_bytes: int = CACHE_BYTES
    ) -> None:
        n_values = max(4 * n_samples, max_bytes // np.dtype(dtype).itemsize)
        self._memory = np.empty(min(n_samples**2, n_values), dtype)
        self.reset(source, n_samples)

    def reset(self, source: RowSource, n_samples: int) -> None:
        """Change to another kernel, on no more samples than the first, keeping the memory."""
        self.capacity = min(n_samples, len(self._memory) // n_samples)
        self.rows = self._memory[: self.capacity * n_samples].reshape(self.capacity, n_samples)
        self._source = source
        self._slot_of = np.full(n_samples, -1)
        self._sample_in = np.full(self.capacity, -1)
        self._last_used = np.zeros(self.capacity, np.int64)
        self._clock = 0

    @property
    def cached(self) -> np.ndarray:
        """For each sample, whether its row is held."""
        return self._slot_of >= 0

    def slots(self, samples: np.ndarray) -> np.ndarray:
        """Where in `rows` these samples are until the next call. Give at most `capacity`, all distinct."""
        self._clock += 1
        slots = self._slot_of[samples]
        self._last_used[slots[slots >= 0]] = self._clock
        missing = samples[slots < 0]
        if not len(missing):
            return slots
        oldest = np.argsort(self._last_used, kind="stable")[: len(missing)]
        evicted = self._sample_in[oldest]
        self._slot_of[evicted[evicted >= 0]] = -1
        for start in range(0, len(missing), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            self.rows[oldest[block]] = self._source(missing[block])
        self._slot_of[missing] = oldest
        self._sample_in[oldest] = missing
        self._last_used[oldest] = self._clock
        return self._slot_of[samples]

    def release(self, samples: np.ndarray) -> None:
        """Let new rows overwrite these cached ones before they take up fresh memory."""
        self._last_used[self._slot_of[samples]] = -1

    def cached_first(self, samples: np.ndarray) -> np.ndarray:
        """Reorder samples so that a sweep over them evicts no row that it has yet to read."""
        return samples[np.argsort(self._slot_of[samples] < 0, kind="stable")]

    def sweep(self, samples: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield successive parts of any number of distinct samples, each with its slots."""
        size = min(BLOCK_ROWS, self.capacity)
        for start in range(0, len(samples), size):
            part = slice(start, min(start + size, len(samples)))
            yield part, self.slots(samples[part])

    def dot(self, vector: np.ndarray) -> np.ndarray:
        """`K @ vector` in float64, reading only the rows where `vector` is not zero."""
        total = np.zeros(len(vector))
        samples = self.cached_first(np.flatnonzero(vector))
        for part, slots in self.sweep(samples):
            add_rows(self.rows, slots, vector[samples[part]], total)
        return total


@njit(cache=True, nogil=True, fastmath=True)
def add_rows(rows: np.ndarray, slots: np.ndarray, factors: np.ndarray, total: np.ndarray) -> None:
    """`total += factors @ rows[slots]`, without copying the rows."""
    whole = len(slots) - len(slots) % 4
    for k in range(0, whole, 4):
        p, q, r, s = rows[slots[k]], rows[slots[k + 1]], rows[slots[k + 2]], rows[slots[k + 3]]
        a, b, c, d = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for t in range(len(total)):
            total[t] += a * p[t] + b * q[t] + c * r[t] + d * s[t]
    for k in range(whole, len(slots)):
        row, factor = rows[slots[k]], factors[k]
        for t in range(len(total)):
            total[t] += factor * row[t]
