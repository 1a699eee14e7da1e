"""Generalised multiple kernel learning with a product of per-feature RBF kernels."""

import warnings
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelsight.learning import one_vs_rest
from kernelsight.learning.descent import minimise
from kernelsight.learning.gmkl_objective import GMKLObjective
from kernelsight.learning.rbf_machine import RBFMachine
from kernelsight.state import State

_POWERS = {"l1": 1, "l2": 2}
_FLOATS = [np.float64, np.float32]
# Float32 and screening pay only from this many samples.
_LARGE = 1000
# Float32's rounding error in a decision value grows with C.
_FLOAT32_MAX_COST = 1000


class GMKLClassifier(ClassifierMixin, BaseEstimator):
    """An RBF SVM that learns one kernel width for each feature, and so selects features.

    It finds a local minimum, over `d >= 0`, of the SVM's dual objective plus a penalty on `d`, for the
    kernel `exp(-sum_k d_k (x_ik - x_jk)^2)` on X as given. More than two classes are fitted one-vs-rest.

    Parameters
    ----------
    C : float
        The cost of a margin violation.
    penalty : "l1" or "l2"
        `alpha * sum(d)`, which keeps fewer features, or `alpha / 2 * sum(d**2)`.
    alpha : float
        The strength of the penalty. It acts on `d` in the units of X, so standardise the features
        to treat them alike.
    class_weight : dict, "balanced" or None
        Multiplies C for each class.
    tol : float
        Stop when five iterations together lower the objective by less than this share.
    max_iter : int
        The most updates of `d`. Stopping here warns, and leaves an exact SVM for the `d` reached.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    kernel_weights_ : array of shape (n_problems, n_features)
        `d` for each one-vs-rest problem; two classes make one problem.
    objective_, n_iter_, n_support_ : arrays of shape (n_problems,)
    """

    def __init__(
        self,
        C: float = 10.0,
        penalty: str = "l1",
        alpha: float = 1.0,
        class_weight: one_vs_rest.ClassWeight = None,
        tol: float = 1e-3,
        max_iter: int = 200,
    ) -> None:
        self.C = C
        self.penalty = penalty
        self.alpha = alpha
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X of shape (n_samples, n_features). `sample_weight` multiplies C for each sample."""
        self._check_parameters()
        samples, labels = validate_data(self, X, y, dtype=_FLOATS)
        classes, codes, weights = one_vs_rest.encode_labels(labels, sample_weight, self.class_weight)
        distinct, weights = one_vs_rest.merge_duplicates(samples, codes, weights)
        samples = samples[distinct]
        problems = one_vs_rest.problem_signs(codes[distinct], len(classes))
        fits = [self._fit_problem(samples, signs, self.C * weights) for signs in problems]
        self._machines, objectives, iterations = zip(*fits, strict=True)
        self.classes_, self.objective_, self.n_iter_ = classes, np.array(objectives), np.array(iterations)
        return self

    @property
    def kernel_weights_(self) -> np.ndarray:
        return np.array([machine.weights for machine in self._machines])

    @property
    def n_support_(self) -> np.ndarray:
        return np.array([len(machine.coefficients) for machine in self._machines])

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Shape (n_samples,) for two classes, positive for `classes_[1]`; else (n_samples, n_classes)."""
        check_is_fitted(self, "classes_")
        samples = validate_data(self, X, dtype=_FLOATS, reset=False)
        return one_vs_rest.stack_decisions([machine.decision(samples) for machine in self._machines])

    def predict(self, X: ArrayLike) -> np.ndarray:
        return one_vs_rest.decide(self.decision_function(X), self.classes_)

    def get_state(self) -> State:
        """The parameters and what prediction needs. A loaded model predicts exactly as this one does."""
        check_is_fitted(self, "classes_")
        parameters = {name: _plain(value) for name, value in self.get_params().items()}
        if isinstance(self.class_weight, Mapping):
            # As pairs, since JSON would turn numeric labels used as keys into strings.
            parameters["class_weight"] = [[_plain(k), float(w)] for k, w in self.class_weight.items()]
        return {
            "parameters": parameters,
            "classes": self.classes_.tolist(),
            "feature_names": list(getattr(self, "feature_names_in_", [])),
            "machines": [machine.get_state() for machine in self._machines],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls(**state["parameters"])
        if isinstance(model.class_weight, list):
            model.class_weight = dict(model.class_weight)
        model.classes_ = np.array(state["classes"])
        model._machines = tuple(RBFMachine.from_state(machine) for machine in state["machines"])
        model.n_features_in_ = model.kernel_weights_.shape[1]
        if state["feature_names"]:
            model.feature_names_in_ = np.array(state["feature_names"], dtype=object)
        return model

    def _check_parameters(self) -> None:
        if self.penalty not in list(_POWERS):
            raise ValueError(f"penalty must be 'l1' or 'l2', not {self.penalty!r}.")
        for name, value in {"C": self.C, "tol": self.tol}.items():
            if not isinstance(value, Real) or not 0 < float(value) < np.inf:
                raise ValueError(f"{name} must be a finite number above 0, not {value!r}.")
        if not isinstance(self.alpha, Real) or not 0 <= float(self.alpha) < np.inf:
            raise ValueError(f"alpha must be a finite number of 0 or more, not {self.alpha!r}.")
        if not isinstance(self.max_iter, Integral) or self.max_iter < 1:
            raise ValueError(f"max_iter must be a whole number of 1 or more, not {self.max_iter!r}.")

    def _fit_problem(
        self, X: np.ndarray, signs: np.ndarray, costs: np.ndarray
    ) -> tuple[RBFMachine, float, int]:
        power = _POWERS[self.penalty]
        centre = X.mean(axis=0, dtype=np.float64)
        points = X - centre
        unit = _starting_weights(points, signs, costs, self.alpha, power)
        # The search runs on d / unit, which starts at 1 whatever the features' scales.
        points *= np.sqrt(unit)
        single = len(X) >= _LARGE and costs.max() <= _FLOAT32_MAX_COST
        points = points.astype(np.float32 if single else np.float64, copy=False)
        objective = GMKLObjective(points, signs, costs, self.alpha * unit**power, power)
        objective.screening = len(X) >= _LARGE
        x, value, n_iter = self._search(objective, (unit > 0).astype(float))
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
    if not np.isfinite(variance).all():
        raise ValueError("X has values too large to square. Scale the features, as StandardScaler does.")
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


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value
