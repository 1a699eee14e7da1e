"""SimpleMKL (Rakotomamonjy et al., 2008): an SVM that also learns a convex combination of kernels."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.validation import check_is_fitted

from kernelsight.learning import one_vs_rest
from kernelsight.learning.estimator_common import check_solver_parameters, describe, rebuild, trains
from kernelsight.learning.kernel_stack import DoubledStack, Stack
from kernelsight.learning.kernels import Kernel
from kernelsight.learning.mkl import MKLSolution, solve_mkl
from kernelsight.learning.sum_model import SumModel, TrainingSet, is_precomputed, report, validate_training
from kernelsight.learning.weight_rules import Fixed, Simplex
from kernelsight.state import State

Kernels = Sequence[Kernel] | Kernel | str | None

_OUTCOME = ("objective_", "duality_gap_", "n_iter_")


class _SimpleMKL(BaseEstimator):
    _model: SumModel

    @property
    def kernel_weights_(self) -> np.ndarray:
        return self._model.machine.weights

    @property
    def dual_coef_(self) -> np.ndarray:
        return self._model.duals

    @property
    def intercept_(self) -> np.ndarray:
        return self._model.machine.intercepts

    @property
    def n_support_(self) -> np.ndarray:
        return np.count_nonzero(self._model.duals, axis=1)

    def get_state(self) -> State:
        """A loaded model predicts exactly as this one does, and can be warm-started."""
        state = describe(self)
        outcome = {name: getattr(self, name) for name in _OUTCOME}
        return state | {"model": self._model.get_state(), "outcome": outcome}

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = SumModel.from_state(state["model"])
        estimator = rebuild(cls, state, model.n_features)
        estimator._model = model
        for name in _OUTCOME:
            setattr(estimator, name, state["outcome"][name])
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernels)
        return tags

    def _validated(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        check_solver_parameters(self.C, self.tol, self.max_iter)
        if not isinstance(self.weighting, str) or self.weighting not in ["learned", "uniform"]:
            raise ValueError(f"weighting must be 'learned' or 'uniform', not {self.weighting!r}.")
        return validate_training(self, X, y)

    def _starts(self, data: TrainingSet, n_problems: int) -> list[tuple[Any, Any]]:
        return data.start_from(getattr(self, "_model", None) if self.warm_start else None, n_problems)

    def _solve(
        self,
        stack: Stack,
        linear: np.ndarray,
        bounds: tuple[np.ndarray, np.ndarray],
        weights: np.ndarray | None,
        beta: np.ndarray | None,
    ) -> MKLSolution:
        rule, weights = (Fixed(), None) if self.weighting == "uniform" else (Simplex(), weights)
        return solve_mkl(stack, linear, *bounds, rule, weights, beta, self.tol, self.max_iter)

    def _decision(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self._model.decision(self, X)


class SimpleMKLClassifier(ClassifierMixin, _SimpleMKL):
    """An SVM on the kernel `sum_k d_k K_k`, with the weights `d` that minimise its objective.

    The weights are at least 0 and sum to 1, so most come out 0. The problem is convex, and is solved to a
    reported duality gap. More than two classes are fitted one-vs-rest, each with its own weights.

    Parameters
    ----------
    kernels : list of Kernel, "precomputed" or None
        None is five RBF kernels on all columns, with widths around the data's own scale. With
        "precomputed", X has shape (n_samples, n_training_samples, n_kernels).
    C : float
        The cost of a margin violation. Unit-trace kernels are small, and need a C near n_samples or above.
    weighting : "learned" or "uniform"
        "uniform" fixes every weight at 1 / n_kernels.
    class_weight : dict, "balanced" or None
        Multiplies C for each class.
    tol : float
        The relative duality gap at which to stop.
    max_iter : int
        The most iterations for each problem. Stopping here warns.
    warm_start : bool
        Start from the last fit, matching samples by position.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    kernel_weights_ : array of shape (n_problems, n_kernels)
        `d` for each one-vs-rest problem; two classes make one problem.
    dual_coef_ : array of shape (n_problems, n_training_samples)
        Signed. Of identical samples, the first carries the coefficient of all.
    objective_, duality_gap_, intercept_, n_iter_, n_support_ : arrays of shape (n_problems,)
    """

    def __init__(
        self,
        kernels: Kernels = None,
        C: float = 10.0,
        *,
        weighting: str = "learned",
        class_weight: one_vs_rest.ClassWeight = None,
        tol: float = 1e-3,
        max_iter: int = 200,
        warm_start: bool = False,
    ) -> None:
        self.kernels = kernels
        self.C = C
        self.weighting = weighting
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start

    @trains
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """A sample of weight 2 counts as that sample twice."""
        samples, labels = self._validated(X, y)
        classes, codes, weights = one_vs_rest.encode_labels(labels, sample_weight, self.class_weight)
        repeats = one_vs_rest.sample_weights(sample_weight, len(labels))
        n_problems = one_vs_rest.count_problems(len(classes))
        data = TrainingSet(self, self.kernels, samples, codes, weights, repeats, n_problems)
        problems = one_vs_rest.problem_signs(codes[data.samples], len(classes))

        def solve(problem: tuple[np.ndarray, tuple[Any, Any]]) -> MKLSolution:
            signs, (d, beta) = problem
            bounds = one_vs_rest.dual_bounds(signs, self.C * data.weights)
            return self._solve(data.stack, signs, bounds, d, beta)

        solutions = data.solve_each(solve, list(zip(problems, self._starts(data, n_problems), strict=True)))
        self.classes_, self._model = classes, data.model(solutions)
        report(self, solutions)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Shape (n_samples,) for two classes, positive for `classes_[1]`; else (n_samples, n_classes)."""
        return self._decision(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        return one_vs_rest.decide(self._decision(X), self.classes_)


class SimpleMKLRegressor(RegressorMixin, _SimpleMKL):
    """Support vector regression on a learned convex combination of kernels.

    Errors smaller than `epsilon` cost nothing. It and C are in the units of y, so standardise y or set them
    to suit. The other parameters and the attributes are `SimpleMKLClassifier`'s, for one problem.
    """

    def __init__(
        self,
        kernels: Kernels = None,
        C: float = 10.0,
        *,
        epsilon: float = 0.1,
        weighting: str = "learned",
        tol: float = 1e-3,
        max_iter: int = 200,
        warm_start: bool = False,
    ) -> None:
        self.kernels = kernels
        self.C = C
        self.epsilon = epsilon
        self.weighting = weighting
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start

    @trains
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """A sample of weight 2 counts as that sample twice."""
        if not isinstance(self.epsilon, Real) or not 0 <= float(self.epsilon) < np.inf:
            raise ValueError(f"epsilon must be a finite number of 0 or more, not {self.epsilon!r}.")
        samples, targets = self._validated(X, y)
        targets = targets.astype(np.float64)
        assert_all_finite(targets, input_name="y")  # None and "nan" have only now become NaN.
        weights = one_vs_rest.sample_weights(sample_weight, len(targets))
        data = TrainingSet(self, self.kernels, samples, targets, weights, weights)
        # Centred, so that a large offset in y costs no precision.
        centre = np.median(targets[data.samples])
        signs = np.repeat([1.0, -1.0], len(data.samples))
        [(d, beta)] = self._starts(data, 1)
        solution = self._solve(
            DoubledStack(data.stack, len(data.samples)),
            np.tile(targets[data.samples] - centre, 2) - self.epsilon * signs,
            one_vs_rest.dual_bounds(signs, np.tile(self.C * data.weights, 2)),
            weights=d,
            beta=None if beta is None else np.tile(beta, 2),
        )
        solution = replace(
            solution, beta=solution.beta.reshape(2, -1).sum(axis=0), intercept=solution.intercept + centre
        )
        self._model = data.model([solution])
        report(self, [solution])
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._decision(X)
