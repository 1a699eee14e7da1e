"""A bounded cache of kernel rows, so that no learner needs the whole matrix."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numba import njit
from numpy.typing import DTypeLike

from kernelsight.learning.threads import parts, share_range

# Takes `samples, rows, slots`, and writes the samples' kernel rows into `rows[slots]`.
RowSource = Callable[[np.ndarray, np.ndarray, np.ndarray], None]

CACHE_BYTES = 4 << 30
# Enough rows for BLAS to run at full speed, and few enough that a block is small beside the cache.
BLOCK_ROWS = 256


class Gram(Protocol):
    """A symmetric kernel matrix, as the SVM solver reads it. `RowCache` explains the members."""

    capacity: int
    dtype: np.dtype

    @property
    def cached(self) -> np.ndarray: ...
    def release(self, samples: np.ndarray) -> None: ...
    def block(self, samples: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None: ...
    def dot(self, vector: np.ndarray) -> np.ndarray: ...


class RowCache:
    """Rows of a symmetric kernel matrix, fetched in blocks; the least recently used are dropped.

    Memory is touched only as rows arrive. Float32 rows halve the memory; float64 rows allow solves
    to a relative duality gap of 1e-6 and below.
    """

    def __init__(self, n_samples: int, dtype: DTypeLike = np.float64, max_bytes: int = CACHE_BYTES) -> None:
        self.dtype = np.dtype(dtype)
        n_values = max(4 * n_samples, max_bytes // self.dtype.itemsize)
        self._memory = np.empty(min(n_samples**2, n_values), dtype)

    def reset(self, source: RowSource, n_samples: int) -> None:
        """Take up a kernel, on no more samples than the cache was made for, keeping the memory."""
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
        self._source(missing, self.rows, oldest)
        self._slot_of[missing] = oldest
        self._sample_in[oldest] = missing
        self._last_used[oldest] = self._clock
        return self._slot_of[samples]

    def release(self, samples: np.ndarray) -> None:
        """Let new rows overwrite these cached ones before they take up fresh memory."""
        self._last_used[self._slot_of[samples]] = -1

    def block(self, samples: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        """Write these columns of distinct samples' rows into `out`."""
        order = self._cached_first(samples)
        for part in parts(len(samples), self.capacity):
            self._gather(self.slots(samples[order[part]]), columns, out, order[part])

    def dot(self, vector: np.ndarray) -> np.ndarray:
        """`K @ vector` in float64, reading only the rows where `vector` is not zero."""
        total, samples = np.zeros(len(vector)), np.flatnonzero(vector)
        samples = samples[self._cached_first(samples)]
        for part in parts(len(samples), self.capacity // 8 * 8 or self.capacity):
            share_sum(self.rows, self.slots(samples[part]), vector[samples[part]], total)
        return total

    def _gather(self, slots: np.ndarray, columns: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        share_range(
            lambda part: _gather(self.rows, slots[part], columns, out, places[part]), len(slots), len(columns)
        )

    def _cached_first(self, samples: np.ndarray) -> np.ndarray:
        """An order in which a sweep over the samples evicts no row that it has yet to read."""
        return np.argsort(self._slot_of[samples] < 0, kind="stable")


def share_sum(rows: np.ndarray, slots: np.ndarray, factors: np.ndarray, total: np.ndarray) -> None:
    """`total += factors @ rows[slots]`, on the training threads."""
    share_range(
        lambda part: add_rows(rows, slots, factors, total[part], part.start), len(total), len(slots) / 8, 1024
    )


@njit(cache=True, nogil=True, fastmath={"contract"})
def add_rows(rows: np.ndarray, slots: np.ndarray, factors: np.ndarray, total: np.ndarray, left: int) -> None:
    """`total += factors @ rows[slots, left : left + len(total)]`, without copying the rows."""
    # Eight streams at once keep more reads from memory in flight.
    first, last, group = 0, len(slots) - 1, np.empty(8, factors.dtype)
    while first + 2 < last:
        # A short group is filled with its last row, which is in the cache anyway.
        for j in range(8):
            group[j] = factors[first + j] if first + j <= last else 0
        a, b, c, d, e, f, g, h = group
        p, q = rows[slots[first], left:], rows[slots[first + 1], left:]
        r, s = rows[slots[first + 2], left:], rows[slots[first + 3], left:]
        u, v = rows[slots[min(first + 4, last)], left:], rows[slots[min(first + 5, last)], left:]
        w, x = rows[slots[min(first + 6, last)], left:], rows[slots[min(first + 7, last)], left:]
        for t in range(len(total)):
            front = a * p[t] + b * q[t] + c * r[t] + d * s[t]
            total[t] += front + (e * u[t] + f * v[t] + g * w[t] + h * x[t])
        first += 8
    for j in range(first, last + 1):
        row, factor = rows[slots[j], left:], factors[j]
        for t in range(len(total)):
            total[t] += factor * row[t]


@njit(cache=True, nogil=True)
def _gather(
    rows: np.ndarray, slots: np.ndarray, columns: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    for k in range(len(slots)):
        source, target = rows[slots[k]], out[places[k]]
        for t in range(len(columns)):
            target[t] = source[np.uint64(columns[t])]
