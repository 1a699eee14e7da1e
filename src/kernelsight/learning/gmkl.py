"""Generalised multiple kernel learning with a product of per-feature RBF kernels, or a sum of any."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelsight.learning import one_vs_rest
from kernelsight.learning.descent import minimise
from kernelsight.learning.estimator_common import check_solver_parameters, describe, rebuild, trains
from kernelsight.learning.gmkl_objective import GMKLObjective
from kernelsight.learning.gmkl_sum import fit_sum
from kernelsight.learning.kernel_checks import check_variance
from kernelsight.learning.kernels import Kernel
from kernelsight.learning.rbf import FLOAT32_FROM, FLOAT32_MAX_COST
from kernelsight.learning.rbf_machine import RBFMachine
from kernelsight.learning.sum_model import SumModel, is_precomputed
from kernelsight.learning.threads import share_problems
from kernelsight.state import State

_POWERS = {"l1": 1, "l2": 2}
_FLOATS = [np.float64, np.float32]
_SCREENING_FROM = 1000
_COARSE_FROM, _COARSE_STEP = 12_000, 4


class GMKLClassifier(ClassifierMixin, BaseEstimator):
    """An RBF SVM that learns one kernel width for each feature, and so selects features.

    It finds a local minimum, over `d >= 0`, of the SVM's dual objective plus a penalty on `d`, for the
    kernel `exp(-sum_k d_k (x_ik - x_jk)^2)` on X as given. More than two classes are fitted one-vs-rest.

    With `combine="sum"` the kernel is `sum_k d_k K_k` instead, and the minimum is global.

    Parameters
    ----------
    C : float
        The cost of a margin violation.
    penalty : "l1" or "l2"
        `alpha * sum(d)`, which keeps fewer features, or `alpha / 2 * sum(d**2)`.
    alpha : float
        The strength of the penalty. It acts on `d` in the units of X, so standardise the features
        to treat them alike. A sum also takes one value for each kernel.
    class_weight : dict, "balanced" or None
        Multiplies C for each class.
    tol : float
        Stop when five iterations together lower the objective by less than this share. For a sum, the
        relative duality gap.
    max_iter : int
        The most updates of `d`. Stopping here warns, and leaves an exact SVM for the `d` reached.
    combine : "product" or "sum"
    kernels : list of Kernel, "precomputed" or None
        For a sum, as in `SimpleMKLClassifier`. None is one RBF kernel on each column.
    constraints : (A, p) or None
        For a sum, prior knowledge in the form `A @ d >= p`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    kernel_weights_ : array of shape (n_problems, n_features), or (n_problems, n_kernels) for a sum
        `d` for each one-vs-rest problem; two classes make one problem.
    objective_, n_iter_, n_support_ : arrays of shape (n_problems,)
    duality_gap_ : array of shape (n_problems,), for a sum
    """

    _sum: SumModel | None

    def __init__(
        self,
        C: float = 10.0,
        penalty: str = "l1",
        alpha: Any = 1.0,
        class_weight: one_vs_rest.ClassWeight = None,
        tol: float = 1e-3,
        max_iter: int = 200,
        *,
        combine: str = "product",
        kernels: Sequence[Kernel] | str | None = None,
        constraints: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        self.C = C
        self.penalty = penalty
        self.alpha = alpha
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.combine = combine
        self.kernels = kernels
        self.constraints = constraints

    @trains
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X of shape (n_samples, n_features). `sample_weight` multiplies C for each sample."""
        self._check_parameters()
        if self.combine == "sum":
            self.classes_, self._sum = fit_sum(self, _POWERS[self.penalty], X, y, sample_weight)
            return self
        samples, labels = validate_data(self, X, y, dtype=_FLOATS)
        classes, codes, weights = one_vs_rest.encode_labels(labels, sample_weight, self.class_weight)
        distinct, weights = one_vs_rest.merge_duplicates(samples, codes, weights)
        samples = samples[distinct]
        problems = one_vs_rest.problem_signs(codes[distinct], len(classes))
        fits = share_problems(
            lambda signs: self._fit_problem(samples, signs, self.C * weights), list(problems), len(samples)
        )
        self._sum = None
        self.__dict__.pop("duality_gap_", None)  # of an earlier fit of a sum
        self._machines, objectives, iterations = zip(*fits, strict=True)
        self.classes_, self.objective_, self.n_iter_ = classes, np.array(objectives), np.array(iterations)
        return self

    @property
    def kernel_weights_(self) -> np.ndarray:
        if self._sum:
            return self._sum.machine.weights
        return np.array([machine.weights for machine in self._machines])

    @property
    def n_support_(self) -> np.ndarray:
        if self._sum:
            return np.count_nonzero(self._sum.duals, axis=1)
        return np.array([len(machine.coefficients) for machine in self._machines])

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Shape (n_samples,) for two classes, positive for `classes_[1]`; else (n_samples, n_classes)."""
        check_is_fitted(self)
        if self._sum:
            return self._sum.decision(self, X)
        samples = validate_data(self, X, dtype=_FLOATS, reset=False)
        return one_vs_rest.stack_decisions([machine.decision(samples) for machine in self._machines])

    def predict(self, X: ArrayLike) -> np.ndarray:
        return one_vs_rest.decide(self.decision_function(X), self.classes_)

    def get_state(self) -> State:
        """The parameters and what prediction needs. A loaded model predicts exactly as this one does."""
        state = describe(self)
        if self._sum:
            return state | {"sum": self._sum.get_state()}
        return state | {"machines": [machine.get_state() for machine in self._machines]}

    @classmethod
    def from_state(cls, state: State) -> Self:
        if "sum" in state:
            total = SumModel.from_state(state["sum"])
            model = rebuild(cls, state, total.n_features)
            model._sum = total
            return model
        machines = tuple(RBFMachine.from_state(machine) for machine in state["machines"])
        model = rebuild(cls, state, len(machines[0].weights))
        model._sum, model._machines = None, machines
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernels)
        return tags

    def _check_parameters(self) -> None:
        check_solver_parameters(self.C, self.tol, self.max_iter)
        if self.penalty not in list(_POWERS):
            raise ValueError(f"penalty must be 'l1' or 'l2', not {self.penalty!r}.")
        if self.combine not in ["product", "sum"]:
            raise ValueError(f"combine must be 'product' or 'sum', not {self.combine!r}.")
        if self.combine == "product":
            if self.kernels is not None or self.constraints is not None:
                raise ValueError("kernels and constraints apply to a sum of kernels. Set combine='sum'.")
            if not isinstance(self.alpha, Real) or not 0 <= float(self.alpha) < np.inf:
                raise ValueError(f"alpha must be a finite number of 0 or more, not {self.alpha!r}.")

    def _fit_problem(
        self, X: np.ndarray, signs: np.ndarray, costs: np.ndarray
    ) -> tuple[RBFMachine, float, int]:
        power = _POWERS[self.penalty]
        centre = X.mean(axis=0, dtype=np.float64)
        points = X - centre
        unit = _starting_weights(points, signs, costs, self.alpha, power)
        # The search runs on d / unit, which starts at 1 whatever the features' scales.
        points *= np.sqrt(unit)
        single = len(X) >= FLOAT32_FROM and costs.max() <= FLOAT32_MAX_COST
        points = points.astype(np.float32 if single else np.float64, copy=False)
        prices = self.alpha * unit**power
        start = self._coarse_start(points, signs, costs, prices, (unit > 0).astype(float))
        objective = GMKLObjective(points, signs, costs, prices, power)
        objective.screening = len(X) >= _SCREENING_FROM
        x, value, n_iter = self._search(objective, start)
        # A class that weighs less than a single sample is meant to be given up.
        if costs.max() <= _featureless_objective(signs, costs) <= value:
            warnings.warn(
                f"GMKL found no feature worth its penalty at alpha={self.alpha}, so the model is close to a "
                "constant. Lower alpha, raise C, or standardise the features.",
                stacklevel=2,
            )
        support, used = np.flatnonzero(objective.beta), np.flatnonzero(x * unit)
        machine = RBFMachine(
            weights=x * unit,
            centre=centre[used],
            step=1 / np.sqrt(unit[used]),
            vectors=points[np.ix_(support, used)],
            coefficients=objective.beta[support],
            intercept=objective.intercept,
        )
        if single:
            machine = machine.compacted(X[support[:: len(support) // 256 + 1]])
        return machine, value, n_iter

    def _coarse_start(
        self, points: np.ndarray, signs: np.ndarray, costs: np.ndarray, prices: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        """For many samples, the optimum on a few of them, where features drop out at little cost."""
        if len(points) < _COARSE_FROM:
            return start
        few = one_vs_rest.thinned(signs, _COARSE_STEP)
        problem = points[few], signs[few], costs[few], prices / 2
        start = self._coarse_start(*problem, start)
        objective = GMKLObjective(*problem, _POWERS[self.penalty])
        objective.screening = True
        return minimise(objective, start, 10 * self.tol, self.max_iter).x

    def _search(self, objective: GMKLObjective, start: np.ndarray) -> tuple[np.ndarray, float, int]:
        x, estimate, n_iter, converged = minimise(objective, start, self.tol, self.max_iter)
        value = objective.exact_value(x)
        if converged and objective.screening and value > estimate * (1 + self.tol):
            # Screening left out samples that matter.
            objective.screening = False
            x, _, more, converged = minimise(objective, x, self.tol, self.max_iter - n_iter)
            value, n_iter = objective.exact_value(x), n_iter + more
        if not converged:
            warnings.warn(
                f"GMKL had not converged after max_iter={self.max_iter} iterations. Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return x, value, n_iter


def _starting_weights(
    centred: np.ndarray, signs: np.ndarray, costs: np.ndarray, alpha: float, power: int
) -> np.ndarray:
    """The usual 1 / (n_features * variance), held down where the penalty on that would swamp the SVM."""
    variance = np.einsum("ij,ij->j", centred, centred) / len(centred)
    check_variance(variance)
    varying = (np.ptp(centred, axis=0) > 0) & (variance > 1e-300)
    weights = np.zeros(len(variance))
    weights[varying] = 1 / (varying.sum() * variance[varying])
    if alpha > 0 and varying.any():
        allowance = _featureless_objective(signs, costs) / 2 / varying.sum()
        weights = np.minimum(weights, (power * allowance / alpha) ** (1 / power))
    return weights


def _featureless_objective(signs: np.ndarray, costs: np.ndarray) -> float:
    """The objective at d = 0, where the SVM gives up the lighter class."""
    return 2 * min(costs[signs > 0].sum(), costs[signs < 0].sum())
