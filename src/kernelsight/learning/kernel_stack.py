"""The training matrices of all base kernels, as the MKL solver reads them: a few rows at a time."""

from typing import Protocol

import numpy as np
from numba import njit

from kernelsight.learning.kernel_sums import transposed
from kernelsight.learning.kernels import KernelSet
from kernelsight.learning.row_cache import BLOCK_ROWS, add_rows

STACK_CACHE_BYTES = 3 << 30


class Stack(Protocol):
    """`sizes` holds each kernel's mean diagonal."""

    sizes: np.ndarray

    def combine(self, weights: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """These samples' rows of `sum_k weights[k] * K_k`."""

    def products(self, beta: np.ndarray) -> np.ndarray:
        """`K_k @ beta` for every k, of shape (n_kernels, n_samples), reading rows where beta is not zero."""


class DenseStack:
    """An array of shape (n_samples, n_samples, n_kernels), read in place whether samples or kernels lead."""

    def __init__(self, K: np.ndarray) -> None:
        self.sizes = K.diagonal().mean(axis=1, dtype=np.float64)
        by_kernel = np.moveaxis(K, 2, 0)
        self._by_kernel = by_kernel.flags.c_contiguous
        self._K = by_kernel if self._by_kernel else np.ascontiguousarray(K)

    def combine(self, weights: np.ndarray, samples: np.ndarray) -> np.ndarray:
        if self._by_kernel:
            return _combine(self._K, weights, samples)
        rows = np.empty((len(samples), len(self._K)))
        for row, sample in zip(rows, samples, strict=True):
            np.dot(self._K[sample], weights, out=row)
        return rows

    def products(self, beta: np.ndarray) -> np.ndarray:
        samples = np.flatnonzero(beta)
        if self._by_kernel:
            return _products(self._K, samples, beta[samples])
        total = np.zeros(self._K.shape[1:])
        add_rows(self._K.reshape(len(beta), -1), samples, beta[samples], total.ravel())
        return total.T


class ComputedStack:
    """Kernels on the rows of X, computed on demand. The first rows asked for are kept, up to `max_bytes`."""

    def __init__(self, kernels: KernelSet, X: np.ndarray, max_bytes: int = STACK_CACHE_BYTES) -> None:
        self.sizes = kernels.diagonal(X).mean(axis=1)
        self._kernels, self._X, self._points = kernels, X, transposed(np.ascontiguousarray(X))
        capacity = min(len(X), max_bytes // (8 * len(kernels) * len(X)))
        self._rows = np.empty((len(kernels), capacity, len(X)))
        self._slot_of = np.full(len(X), -1)

    def combine(self, weights: np.ndarray, samples: np.ndarray) -> np.ndarray:
        slots = self._slots(samples)
        rows = _combine(self._rows, weights, slots)
        if (slots < 0).any():
            queries = self._X[samples[slots < 0]]
            rows[slots < 0] = sum(
                weights[k] * self._kernels.block(int(k), queries, self._points)
                for k in np.flatnonzero(weights)
            )
        return rows

    def products(self, beta: np.ndarray) -> np.ndarray:
        samples = np.flatnonzero(beta)
        slots = self._slots(samples)
        total = _products(self._rows, slots[slots >= 0], beta[samples[slots >= 0]])
        for part in self._parts(samples[slots < 0]):
            queries = self._X[part]
            for k in range(len(total)):
                total[k] += beta[part] @ self._kernels.block(k, queries, self._points)
        return total

    def _slots(self, samples: np.ndarray) -> np.ndarray:
        """Where these samples' rows are kept, or -1 once there is no room."""
        used = self._slot_of.max() + 1
        for part in self._parts(samples[self._slot_of[samples] < 0][: self._rows.shape[1] - used]):
            queries = self._X[part]
            for k, rows in enumerate(self._rows):
                rows[used : used + len(part)] = self._kernels.block(k, queries, self._points)
            self._slot_of[part] = np.arange(used, used + len(part))
            used += len(part)
        return self._slot_of[samples]

    def _parts(self, samples: np.ndarray) -> list[np.ndarray]:
        # Blocks of about 8 MB stay in the processor's cache between the passes that build them.
        size = min(BLOCK_ROWS, max(32, (1 << 20) // len(self._X)))
        return [samples[start : start + size] for start in range(0, len(samples), size)]


class DoubledStack:
    """Every sample twice, as regression needs."""

    def __init__(self, stack: Stack, n_samples: int) -> None:
        self.sizes, self._stack = stack.sizes, stack
        self._n_samples = n_samples

    def combine(self, weights: np.ndarray, samples: np.ndarray) -> np.ndarray:
        distinct, position = np.unique(samples % self._n_samples, return_inverse=True)
        return np.tile(self._stack.combine(weights, distinct)[position], 2)

    def products(self, beta: np.ndarray) -> np.ndarray:
        return np.tile(self._stack.products(beta.reshape(2, -1).sum(axis=0)), 2)


@njit(cache=True, nogil=True, fastmath={"contract"})
def _combine(rows: np.ndarray, weights: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Rows whose slot is negative stay zero."""
    result = np.zeros((len(slots), rows.shape[2]))
    for i in range(len(slots)):
        total = result[i]
        for k in range(len(weights)):
            if weights[k] != 0 and slots[i] >= 0:
                row, weight = rows[k, slots[i]], weights[k]
                for t in range(len(total)):
                    total[t] += weight * row[t]
    return result


def _products(rows: np.ndarray, slots: np.ndarray, factors: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(rows), rows.shape[2]))
    for matrix, total in zip(rows, totals, strict=True):
        add_rows(matrix, slots, factors, total)
    return totals
