"""The objective of generalised MKL with a product of RBF kernels, and its gradient."""

import numpy as np
from numba import njit

from kernelsight.learning.one_vs_rest import dual_bounds
from kernelsight.learning.rbf import RBF
from kernelsight.learning.row_cache import RowCache, RowSource
from kernelsight.learning.svm import SVMSolution, solve_svm


class GMKLObjective:
    """SVM dual + `prices @ x**power / power`, for the kernel exp(-sum_k x_k (a_k - b_k)^2).

    `points` are centred, and their dtype sets the precision. Each solve starts from the last.
    """

    solution: SVMSolution

    def __init__(
        self,
        points: np.ndarray,
        signs: np.ndarray,
        costs: np.ndarray,
        prices: np.ndarray,
        power: int,
        svm_tol: float,
    ) -> None:
        self._points, self._signs, self._bounds = points, signs, dual_bounds(signs, costs)
        self._prices, self._power, self.svm_tol = prices, power, svm_tol
        self._beta = np.zeros(len(points))
        self._x = np.zeros(points.shape[1])
        self._cache = RowCache(self._source(), len(points), points.dtype)

    def value(self, x: np.ndarray) -> float:
        self._x = x
        self._cache.reset(self._source())
        self.solution = solve_svm(self._cache, self._signs, *self._bounds, self._beta, self.svm_tol)
        self._beta = self.solution.beta
        return self.solution.objective + float(self._prices @ x**self._power) / self._power

    def gradient(self) -> np.ndarray:
        """The dual's part is the sum over pairs i > j of beta_i beta_j K_ij (a_ik - a_jk)^2."""
        support = self._cache.cached_first(np.flatnonzero(self._beta))
        points, beta = self._points[support], self._beta[support]
        weighted = points * beta[:, None].astype(points.dtype)
        cross = np.zeros(points.shape[1])
        for part, slots in self._cache.sweep(support):
            # The kernel is symmetric, so half of the product is enough.
            block = _lower_triangle(self._cache.rows, slots, support[: part.stop])
            cross += (weighted[part] * (block @ weighted[: part.stop])).sum(axis=0, dtype=np.float64)
        row_sums = beta * ((self._signs - self.solution.gradient)[support] - beta)
        squares = np.einsum("i,ik,ik->k", row_sums, points, points)
        return squares - 2 * cross + self._prices * self._x ** (self._power - 1)

    def _source(self) -> RowSource:
        used = np.flatnonzero(self._x)
        scaled = self._points.take(used, axis=1)
        scaled *= np.sqrt(self._x[used]).astype(scaled.dtype)
        return RBF(scaled, scaled.dtype).rows


@njit(cache=True, nogil=True)
def _lower_triangle(rows: np.ndarray, slots: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The last `len(slots)` rows of the kernel among `columns`, strictly below the diagonal."""
    block = np.zeros((len(slots), len(columns)), rows.dtype)
    for k in range(len(slots)):
        row = rows[slots[k]]
        for t in range(len(columns) - len(slots) + k):
            block[k, t] = row[np.uint64(columns[t])]
    return block
