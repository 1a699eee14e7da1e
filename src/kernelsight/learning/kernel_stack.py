"""The training matrices of all base kernels, as the MKL solver reads them: a few rows at a time."""

from functools import reduce
from itertools import product
from operator import iadd, imul
from typing import Protocol

import numpy as np
from numba import njit

from kernelsight.learning.kernel_sums import transposed
from kernelsight.learning.kernels import KernelSet
from kernelsight.learning.rbf import FLOAT32_FROM, FLOAT32_MAX_COST
from kernelsight.learning.rbf_stack import RBFStack
from kernelsight.learning.row_cache import BLOCK_ROWS, add_rows, share_sum
from kernelsight.learning.threads import parts, share, share_range

STACK_CACHE_BYTES = 3 << 30
# With fewer samples a block is mostly Python, where threads only queue.
_THREADS_FROM = 1000
# A tighter duality gap needs kernels in double precision.
_FLOAT32_TOL = 1e-4


class Stack(Protocol):
    """`sizes` holds each kernel's mean diagonal, and `dtype` is that of the rows to write into."""

    sizes: np.ndarray
    dtype: np.dtype

    def combine(self, weights: np.ndarray, samples: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> None:
        """Write these samples' rows of `sum_k weights[k] * K_k` into `rows[slots]`."""

    def products(self, beta: np.ndarray) -> np.ndarray:
        """`K_k @ beta` for every k, of shape (n_kernels, n_samples), reading rows where beta is not zero."""


class DenseStack:
    """An array of shape (n_samples, n_samples, n_kernels), read in place whether samples or kernels lead."""

    dtype: np.dtype = np.dtype(np.float64)

    def __init__(self, K: np.ndarray) -> None:
        self.sizes = K.diagonal().mean(axis=1, dtype=np.float64)
        by_kernel = np.moveaxis(K, 2, 0)
        self._by_kernel = by_kernel.flags.c_contiguous
        self._K = by_kernel if self._by_kernel else np.ascontiguousarray(K)

    def combine(self, weights: np.ndarray, samples: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> None:
        if self._by_kernel:
            _share_combine(self._K, weights, samples, rows, slots)
            return

        def write(part: slice) -> None:
            for slot, sample in zip(slots[part], samples[part], strict=True):
                np.dot(self._K[sample], weights, out=rows[slot])

        share_range(write, len(samples), self._K[0].size / 4)

    def products(self, beta: np.ndarray) -> np.ndarray:
        samples = np.flatnonzero(beta)
        if self._by_kernel:
            return _products(self._K, samples, beta[samples])
        total = np.zeros(self._K.shape[1:])
        share_sum(self._K.reshape(len(beta), -1), samples, beta[samples], total.ravel())
        return total.T


class ComputedStack:
    """Kernels on the rows of X, computed on demand. The first rows asked for are kept, up to `max_bytes`."""

    def __init__(
        self, kernels: KernelSet, X: np.ndarray, max_bytes: int = STACK_CACHE_BYTES, dtype: type = np.float64
    ) -> None:
        self.dtype: np.dtype = np.dtype(dtype)
        self.sizes = kernels.diagonal(X).mean(axis=1)
        self._kernels, self._X, self._points = kernels, X, transposed(np.ascontiguousarray(X))
        capacity = min(len(X), max_bytes // (8 * len(kernels) * len(X)))
        self._rows = np.empty((len(kernels), capacity, len(X)))
        self._slot_of = np.full(len(X), -1)

    def combine(self, weights: np.ndarray, samples: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> None:
        kept = self._keep(samples)
        if (kept >= 0).any():
            _share_combine(self._rows, weights, kept[kept >= 0], rows, slots[kept >= 0])
        samples, slots = samples[kept < 0], slots[kept < 0]

        def write(part: slice) -> None:
            queries, used = self._X[samples[part]], np.flatnonzero(weights)
            blocks = (imul(self._block(k, queries), weights[k]) for k in used)
            rows[slots[part]] = reduce(iadd, blocks) if len(used) else 0

        share(write, self._parts(samples), len(samples) * len(self._X))

    def products(self, beta: np.ndarray) -> np.ndarray:
        samples = np.flatnonzero(beta)
        kept = self._keep(samples)
        totals = _products(self._rows, kept[kept >= 0], beta[samples[kept >= 0]])
        samples = samples[kept < 0]

        def add(k: int) -> None:
            for part in self._parts(samples):
                totals[k] += beta[samples[part]] @ self._block(k, self._X[samples[part]])

        if len(samples):
            share(add, range(len(totals)))
        return totals

    def _keep(self, samples: np.ndarray) -> np.ndarray:
        """Where these samples' rows are kept, or -1 once there is no room."""
        used = self._slot_of.max() + 1
        new = samples[self._slot_of[samples] < 0][: self._rows.shape[1] - used]
        blocks = [(part, self._X[new[part]]) for part in self._parts(new)] if len(new) else []

        def fill(task: tuple[int, tuple[slice, np.ndarray]]) -> None:
            k, (part, queries) = task
            self._rows[k, used:][part] = self._block(k, queries)

        tasks = list(product(range(len(self._rows)), blocks))
        share(fill, tasks, len(new) * len(self._rows) * len(self._X) * (len(self._X) >= _THREADS_FROM))
        self._slot_of[new] = np.arange(used, used + len(new))
        return self._slot_of[samples]

    def _block(self, k: int | np.integer, queries: np.ndarray) -> np.ndarray:
        return self._kernels.block(int(k), queries, self._points)

    def _parts(self, samples: np.ndarray) -> list[slice]:
        # Blocks of about 8 MB stay in the processor's cache between the passes that build them.
        return parts(len(samples), min(BLOCK_ROWS, max(32, (1 << 20) // len(self._X))))


def training_stack(kernels: KernelSet, X: np.ndarray, cost: float, n_problems: int, tol: float) -> Stack:
    """The fastest stack that is accurate to a gap of `tol`, for coefficients up to `cost`."""
    may_round = len(X) >= FLOAT32_FROM and tol >= _FLOAT32_TOL
    if may_round and (stack := rbf_stack(kernels, X, cost, n_problems)):
        return stack
    if n_problems * len(kernels) > 1:
        return ComputedStack(kernels, X)
    # The solver's own cache holds the same rows. Rounding them once errs far less than a float32 product.
    largest = kernels.diagonal(X).max()
    may_round = may_round and 1e-12 < largest < 1e12 and cost * largest <= 10 * FLOAT32_MAX_COST
    return ComputedStack(kernels, X, 0, np.float32 if may_round else np.float64)


def rbf_stack(kernels: KernelSet, X: np.ndarray, cost: float, n_problems: int) -> RBFStack | None:
    """The stack in single precision, if that is faster, and accurate for coefficients up to `cost`."""
    if any(kernel.kind != "rbf" for kernel in kernels.kernels):
        return None
    width = sum(map(len, kernels.columns))
    # It computes a row again for each problem and each new set of weights, which is slow on wide kernels.
    passes = n_problems * (1 if len(kernels) == 1 else 12)
    slow = (width / len(kernels) - 32) * (passes - 4) > 500 and passes > 4
    if slow and 8 * len(kernels) * len(X) ** 2 < 2 * STACK_CACHE_BYTES:
        return None
    if 8 * width * len(X) > STACK_CACHE_BYTES or np.abs(np.log10(kernels.scales)).max() > 12:
        return None
    pairs = zip(kernels.kernels, kernels.columns, strict=True)
    groups = [(columns, np.full(len(columns), kernel.gamma)) for kernel, columns in pairs]
    stack = RBFStack(X - X.mean(axis=0), np.arange(len(X)), groups, kernels.scales)
    if not stack.is_accurate:
        return None
    rounding = (kernels.scales * (1 + stack.squared_norms.mean(axis=0))).max()
    return stack if cost * rounding <= FLOAT32_MAX_COST else None


class DoubledStack:
    """Every sample twice, as regression needs."""

    dtype: np.dtype = np.dtype(np.float64)

    def __init__(self, stack: Stack, n_samples: int) -> None:
        self.sizes, self._stack = stack.sizes, stack
        self._n_samples = n_samples

    def combine(self, weights: np.ndarray, samples: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> None:
        for part in parts(len(samples), BLOCK_ROWS):
            distinct, position = np.unique(samples[part] % self._n_samples, return_inverse=True)
            halves = np.empty((len(distinct), self._n_samples))
            self._stack.combine(weights, distinct, halves, np.arange(len(distinct)))
            rows[slots[part]] = np.tile(halves[position], 2)

    def products(self, beta: np.ndarray) -> np.ndarray:
        return np.tile(self._stack.products(beta.reshape(2, -1).sum(axis=0)), 2)


def _share_combine(
    stack: np.ndarray, weights: np.ndarray, samples: np.ndarray, rows: np.ndarray, slots: np.ndarray
) -> None:
    cost = np.count_nonzero(weights) * rows.shape[1] / 4
    share_range(lambda part: _combine(stack, weights, samples[part], rows, slots[part]), len(samples), cost)


@njit(cache=True, nogil=True, fastmath={"contract"})
def _combine(
    stack: np.ndarray, weights: np.ndarray, samples: np.ndarray, rows: np.ndarray, slots: np.ndarray
) -> None:
    for i in range(len(samples)):
        total = rows[slots[i]]
        for t in range(len(total)):
            total[t] = 0
        for k in range(len(weights)):
            if weights[k] != 0:
                row, weight = stack[k, samples[i]], weights[k]
                for t in range(len(total)):
                    total[t] += weight * row[t]


def _products(stack: np.ndarray, samples: np.ndarray, factors: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(stack), stack.shape[2]))
    cost = len(samples) * totals.size / 4
    share(lambda k: add_rows(stack[k], samples, factors, totals[k], 0), range(len(stack)), cost)
    return totals
