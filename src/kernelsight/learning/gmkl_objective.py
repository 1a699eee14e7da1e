"""The objective of generalised MKL with a product of RBF kernels, and its gradient."""

import numpy as np

from kernelsight.learning.one_vs_rest import dual_bounds
from kernelsight.learning.rbf import RBF
from kernelsight.learning.rbf_stack import RBFStack
from kernelsight.learning.row_cache import BLOCK_ROWS, Gram, RowCache
from kernelsight.learning.svm import block_memory, solve_svm
from kernelsight.learning.threads import parts, share

# The dual objective's error is of second order in the solver's tolerance, so a search can use a loose one.
_SEARCH_TOL = 1e-2
# Between exact evaluations, samples further than this outside the margin are left out,
_MARGIN_BAND = 0.25
# until the weights have moved by this share of their sum.
_MAX_DRIFT = 0.6
_GRADIENT_ROWS = 4 * BLOCK_ROWS


class GMKLObjective:
    """SVM dual + `prices @ x**power / power`, for the kernel exp(-sum_k x_k (a_k - b_k)^2).

    `points` are centred, and their dtype sets the precision. Each solve starts from the last.

    While `screening` is on, a point near the last exact one is evaluated only on the samples that were then
    near the margin, and the gradient is not renewed for the features that were firmly held at zero. Such a
    value can be too low, so confirm the last with `exact_value`.
    """

    def __init__(
        self, points: np.ndarray, signs: np.ndarray, costs: np.ndarray, prices: np.ndarray, power: int
    ) -> None:
        self.screening = False
        self.beta = np.zeros(len(points))
        self._points, self._signs, self._costs = points, signs, costs
        self._prices, self._power = prices, power
        self._x = self._exact_x = self._gradient = np.zeros(points.shape[1])
        self._samples = self._near_margin = self._everyone = np.arange(len(points))
        self._cache = RowCache(len(points), points.dtype)
        self._memory = block_memory(len(points))

    def value(self, x: np.ndarray) -> float:
        if self.screening and np.abs(x - self._exact_x).sum() < _MAX_DRIFT * self._exact_x.sum():
            return self._solve(x, self._near_margin, _SEARCH_TOL)
        return self.exact_value(x, _SEARCH_TOL)

    def exact_value(self, x: np.ndarray, svm_tol: float = 1e-3) -> float:
        """The value on all samples; `beta` and `intercept` are then the SVM for `x`."""
        value = self._solve(x, self._everyone, svm_tol)
        samples = self._samples
        margins = self._signs[samples] * (self._response + self.intercept)
        near = (margins < 1 + _MARGIN_BAND) | (self.beta[samples] != 0)
        self._near_margin, self._everyone = samples[near], np.r_[samples[near], samples[~near]]
        self._exact_x = x
        return value

    def gradient(self) -> np.ndarray:
        features = np.arange(len(self._x))
        held = (self._x == 0) & (self._gradient > 0)
        if self._x is not self._exact_x and held.any():
            features = np.flatnonzero(~held | (self._gradient <= np.quantile(self._gradient[held], 0.25)))
        penalty = self._prices * self._x ** (self._power - 1)
        self._gradient = self._gradient.copy()
        self._gradient[features] = self._dual_gradient(features) + penalty[features]
        return self._gradient

    def _solve(self, x: np.ndarray, samples: np.ndarray, svm_tol: float) -> float:
        # With the support vectors first, half of their square is mirrored, and later reads lie together.
        samples = samples[np.argsort(self.beta[samples] == 0, kind="stable")]
        self._x, self._samples = x, samples
        self._gram = self._new_gram()
        signs = self._signs[samples]
        bounds = dual_bounds(signs, self._costs[samples])
        solution = solve_svm(self._gram, signs, *bounds, self.beta[samples], svm_tol, memory=self._memory)
        self.beta[samples], self.intercept = solution.beta, solution.intercept
        self._response = signs - solution.gradient
        return solution.objective + float(self._prices @ x**self._power) / self._power

    def _dual_gradient(self, features: np.ndarray) -> np.ndarray:
        """For feature k, the sum over pairs i > j of beta_i beta_j K_ij (a_ik - a_jk)^2."""
        support = np.flatnonzero(self.beta[self._samples])
        beta = self.beta[self._samples[support]]
        pull = self._response[support] - beta
        strips = parts(len(support), BLOCK_ROWS)
        cost = len(support) ** 2 * (1 + len(features) / 200)
        weighted = np.empty((len(support), len(features)), self._points.dtype)

        def weigh(part: slice) -> None:
            points = self._points[self._samples[support[part]]].take(features, axis=1)
            np.multiply(points, beta[part, None].astype(points.dtype), out=weighted[part])

        def pairs(task: tuple[slice, np.ndarray]) -> np.ndarray:
            # The kernel is symmetric, so half of the product is enough.
            part, block = task
            block[:, part] *= 0.5
            np.fill_diagonal(block[:, part], 0)
            own = weighted[part]
            squares = (pull[part] / beta[part]) @ np.square(own, dtype=np.float64)
            return squares - 2 * (own * (block[:, : part.stop] @ weighted[: part.stop])).sum(0, np.float64)

        share(weigh, strips, cost)
        total = np.zeros(len(features))
        memory = np.empty(min(len(support), _GRADIENT_ROWS) * len(support), weighted.dtype)
        for rows in parts(len(support), _GRADIENT_ROWS):
            block = memory[: (rows.stop - rows.start) * rows.stop].reshape(-1, rows.stop)
            self._gram.block(support[rows], support[: rows.stop], block)
            inside = [part for part in strips if rows.start <= part.start < rows.stop]
            tasks = [(part, block[part.start - rows.start : part.stop - rows.start]) for part in inside[::-1]]
            total += sum(share(pairs, tasks, cost))
        return total

    def _new_gram(self) -> Gram:
        used = np.flatnonzero(self._x)
        if self._points.dtype == np.float32:
            stack = RBFStack(self._points, self._samples, [(used, self._x[used])], np.ones(1))
            if stack.is_accurate:
                return stack.gram(np.ones(1), self._cache)
        scaled = self._points[self._samples].take(used, axis=1) * np.sqrt(self._x[used])
        self._cache.reset(RBF(scaled).write_rows, len(scaled))
        return self._cache
