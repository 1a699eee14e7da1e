"""The batch solver for a weighted sum of kernels: damped Newton steps on the weights, around the SVM.

It minimises `J(d) + penalty(d)`, where `J(d)` is the optimum of `solve_svm` for `K = sum_k d_k K_k`.
The gradient of J is `-beta @ K_k @ beta / 2`. With `G[k] = K_k @ beta` on the free support vectors, its
Hessian is `G A G'`, where A inverts their block of K under `sum(beta) = 0`.

G is updated from the coefficients that changed, so a sample that rests at a bound is read only once.
"""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kernelsight.learning.kernel_checks import finite, indefinite, spread
from kernelsight.learning.kernel_stack import ComputedStack, Stack
from kernelsight.learning.mkl_hessian import hessian
from kernelsight.learning.one_vs_rest import thinned
from kernelsight.learning.rbf_stack import RBFStack
from kernelsight.learning.row_cache import CACHE_BYTES, Gram, RowCache
from kernelsight.learning.svm import WORKING_SET, SVMSolution, block_memory, solve_svm, square_block
from kernelsight.learning.weight_rules import NEWCOMERS, Fixed, Penalised, Simplex

# Beside a stack's own store of rows.
_CACHE_BYTES = 2 << 30
_MAX_SIZE_RATIO = 1e10
_LOOSEST, _TIGHTEST = 0.1, 1e-12
_BACKTRACKS = 12
# From this many samples, the weights start from their optimum on one sample in four.
_COARSE_FROM, _COARSE_STEP, _COARSE_TOL = 8000, 4, 0.02


@dataclass(frozen=True)
class MKLSolution:
    """The decision function is `sum_k weights[k] * K_k @ beta + intercept`. The gap is relative."""

    weights: np.ndarray
    beta: np.ndarray
    intercept: float
    objective: float
    duality_gap: float
    n_iter: int


def solve_mkl(
    stack: Stack,
    linear: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    rule: Simplex | None = None,
    weights: np.ndarray | None = None,
    beta: np.ndarray | None = None,
    tol: float = 1e-3,
    max_iter: int = 200,
) -> MKLSolution:
    """Solve to a relative duality gap of `tol`, which counts the SVM's own gap too, or warn.

    `linear`, `lower` and `upper` are as for `solve_svm`. `rule` is `Simplex()` unless given. `weights` and
    `beta` are a warm start: the weights must obey the rule, while `beta` is made feasible here.
    """
    _check_sizes(stack.sizes)
    search, n_iter = _descend(stack, linear, lower, upper, rule or Simplex(), weights, beta, tol, max_iter)
    if search.gap > tol and search.svm.converged:
        warnings.warn(
            f"MKL stopped after {n_iter} iterations at a gap of {search.gap:.2g}, above tol={tol:.2g}. "
            "Raise max_iter or tol, lower C, or give the kernels like scales with normalize=.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return MKLSolution(search.d, search.beta, search.svm.intercept, search.value, search.gap, n_iter)


def _descend(
    stack: Stack,
    linear: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    rule: Simplex,
    weights: np.ndarray | None,
    beta: np.ndarray | None,
    tol: float,
    max_iter: int,
) -> tuple["_Search", int]:
    learned = len(stack.sizes) > 1 and not isinstance(rule, Fixed)
    if isinstance(stack, RBFStack) and weights is None and learned and len(linear) >= _COARSE_FROM:
        few = thinned(linear, _COARSE_STEP)
        # With fewer samples, a doubled C comes closest to the same weights.
        problem = stack.subset(few), linear[few], 2 * lower[few], 2 * upper[few]
        weights = _descend(*problem, rule, None, None, _COARSE_TOL, max_iter)[0].d
    search = _Search(stack, linear, lower, upper, rule, beta)
    first_tol = min(max(tol, _TIGHTEST), _LOOSEST) if search.is_plain_svm else _LOOSEST
    search.accept(*search.trial(rule.start(stack.sizes) if weights is None else weights, first_tol))
    if weights is None and len(stack.sizes) > 2 * NEWCOMERS:
        search.accept(*search.trial(rule.narrowed(search.d, search.gains), _LOOSEST))

    n_iter = 0
    while search.svm.converged and n_iter < max_iter:
        n_iter += 1
        done = search.gap <= tol
        if done and search.svm_tol <= max(tol, _TIGHTEST):
            break
        if done or search.svm_gap > search.gap / 2:
            if not search.tighten(tol):
                break
        elif not search.newton_step(tol) and not search.tighten(tol):
            break
    return search, n_iter


class _Search:
    """The current weights with their SVM, and the moves from there."""

    def __init__(
        self,
        stack: Stack,
        linear: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        rule: Simplex,
        beta: np.ndarray | None,
    ) -> None:
        self._stack, self._rule = stack, rule
        self._linear, self._lower, self._upper = linear, lower, upper
        # Tolerances are shares of the targets' spread, which is 1 in classification.
        self._unit = np.ptp(linear) / 2 or 1.0
        self.beta = np.zeros(len(linear)) if beta is None else _feasible(beta, lower, upper)
        self._products = np.array(stack.products(self.beta), order="C")
        # One kernel whose rows cost something: its products come from the SVM, which is solved once.
        computed = isinstance(stack, RBFStack | ComputedStack)
        self.is_plain_svm = computed and len(stack.sizes) == 1 and not isinstance(rule, Penalised)
        single = stack.dtype == np.float32
        self._cache = RowCache(len(linear), stack.dtype, CACHE_BYTES if single else _CACHE_BYTES)
        self._gram: Gram = self._cache
        self._memory = block_memory(len(linear))
        self._cached_weights: np.ndarray | None = None
        self._damping = 1.0

    def trial(self, d: np.ndarray, svm_tol: float) -> tuple[np.ndarray, SVMSolution, float]:
        self._use(d)
        svm = solve_svm(
            self._gram, self._linear, self._lower, self._upper, self.beta, svm_tol * self._unit,
            response=d @ self._products, memory=self._memory,
        )  # fmt: skip
        return d, svm, svm_tol

    def accept(self, d: np.ndarray, svm: SVMSolution, svm_tol: float) -> None:
        if self.is_plain_svm:
            self._products[0] = (self._linear - svm.gradient) / d[0]
        else:
            self._products += finite(self._stack.products(svm.beta - self.beta))
        self.d, self.svm, self.svm_tol, self.beta = d, svm, svm_tol, svm.beta
        self.gains = self._products @ svm.beta / 2
        if (self.gains < -1e-4 * np.abs(self._stack.sizes) * (svm.beta @ svm.beta)).any():
            raise indefinite(f"Kernel {self.gains.argmin()}")
        self.value = svm.objective + self._rule.penalty(d)
        primal = self.value + svm.duality_gap
        self._excess = max(primal - self._rule.lower_bound(d, self.gains, self._linear @ svm.beta), 0)
        self.gap, self.svm_gap = self._excess / (primal or 1), svm.duality_gap / (primal or 1)

    def tighten(self, tol: float) -> bool:
        """Solve the same SVM more exactly, unless rounding forbids."""
        if self.svm_tol <= _TIGHTEST:
            return False
        wanted = min(self.svm_tol / 4, self._svm_tol_for(self.gap - self.svm_gap, tol))
        self.accept(*self.trial(self.d, max(wanted, _TIGHTEST)))
        return True

    def newton_step(self, tol: float) -> bool:
        """Move the weights downhill, or return False."""
        gradient = self._rule.gradient(self.d, self.gains)
        used = self._rule.working_set(self.d, gradient)
        curvature = self._hessian(used)
        # The damping fades with the gap, which keeps Newton's final speed.
        reach = self.d.sum() or 1 / self._stack.sizes.max()
        curvature += np.diag(self._damping * self._excess / reach**2 + 1e-11 * curvature.diagonal())
        target = np.zeros(len(self.d))
        target[used] = self._rule.newton(self.d[used], gradient[used], curvature, used)
        slope = min(gradient @ (target - self.d), 0)
        svm_tol = min(self.svm_tol, self._svm_tol_for(self.gap, tol))
        noise = 0.01 * self.svm.duality_gap + 1e-13 * abs(self.value)
        share = 1.0
        for _ in range(_BACKTRACKS):
            d, svm, _ = self.trial((1 - share) * self.d + share * target, svm_tol)
            rise = svm.objective + self._rule.penalty(d) - self.value
            if rise <= 1e-4 * share * slope + noise or not svm.converged:
                self._damping = (
                    max(self._damping / 3, 1e-3) if share == 1 else min(self._damping / share, 1e6)
                )
                self.accept(d, svm, svm_tol)
                return True
            share *= np.clip(-slope * share / (2 * (rise - slope * share)), 0.1, 0.5)
        return False

    def _svm_tol_for(self, gap: float, tol: float) -> float:
        """An SVM tolerance whose own gap is small beside the gap that the next step should reach."""
        wanted = max(0.1 * gap * min(1, 10 * gap), 0.2 * tol)
        return max(wanted * min(1, self.svm_tol / max(self.svm_gap, 1e-300)), _TIGHTEST)

    def _use(self, d: np.ndarray) -> None:
        if d is self._cached_weights:
            return
        self._cached_weights = d
        if isinstance(self._stack, RBFStack):
            self._gram = self._stack.gram(d, self._cache)
        else:
            self._cache.reset(partial(self._stack.combine, d), len(self.beta))

    def _hessian(self, used: np.ndarray) -> np.ndarray:
        free = np.flatnonzero((self.beta > self._lower) & (self.beta < self._upper))
        if len(free) < 2 or not self.d @ self._stack.sizes > 0:
            return np.zeros((len(used), len(used)))
        self._use(self.d)
        # Of very many free support vectors, a sample will do.
        free = free[spread(len(free), WORKING_SET)]
        free = free[np.argsort(~self._gram.cached[free], kind="stable")]
        return hessian(
            partial(square_block, self._gram, free, self._memory), self._products[np.ix_(used, free)]
        )


def _feasible(beta: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Clip to the bounds, then take what unbalances the sum from the heavier side's smallest values."""
    beta = np.clip(beta, lower, upper)
    excess = beta.sum()
    if abs(excess) > 1e-13 * np.abs(beta).sum():
        side = np.flatnonzero(beta * excess > 0)
        side = side[np.argsort(np.abs(beta[side]))]
        sizes = np.abs(beta[side])
        beta[side] = np.sign(excess) * np.clip(sizes.cumsum() - abs(excess), 0, sizes)
    return beta


def _check_sizes(sizes: np.ndarray) -> None:
    ranked = np.sort(finite(sizes)[sizes > 0])
    typical = ranked[(len(ranked) - 1) // 2] if len(ranked) else np.inf
    if sizes.max() > _MAX_SIZE_RATIO * typical:
        raise ValueError(
            f"Kernel {sizes.argmax()} is {sizes.max() / typical:.0e} times the scale of the others, which "
            "would be lost in rounding. Use normalize='trace', or divide each matrix by its trace."
        )
