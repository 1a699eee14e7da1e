"""What the estimators share in training, in checking their parameters and in being saved."""

from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from kernelsight.learning.kernels import Kernel
from kernelsight.learning.threads import training_threads
from kernelsight.state import State

Method = TypeVar("Method", bound=Callable[..., Any])


def trains(method: Method) -> Method:
    """Run a method on the training threads. If it fails or is interrupted, the estimator is as it was.

    The method must replace attributes, and never change them in place.
    """

    @wraps(method)
    def train(estimator: Any, /, *arguments: Any, **options: Any) -> Any:
        before = vars(estimator).copy()
        try:
            with training_threads():
                return method(estimator, *arguments, **options)
        except BaseException:
            estimator.__dict__ = before
            raise

    return cast(Method, train)


def check_positive(**parameters: float) -> None:
    for name, value in parameters.items():
        if not isinstance(value, Real) or not 0 < float(value) < np.inf:
            raise ValueError(f"{name} must be a finite number above 0, not {value!r}.")


def check_solver_parameters(C: float, tol: float, max_iter: int) -> None:
    check_positive(C=C, tol=tol)
    if not isinstance(max_iter, Integral) or max_iter < 1:
        raise ValueError(f"max_iter must be a whole number of 1 or more, not {max_iter!r}.")


def describe(estimator: Any) -> State:
    """A fitted estimator's parameters, classes and feature names."""
    check_is_fitted(estimator)
    parameters = {name: _plain(value) for name, value in estimator.get_params().items()}
    if isinstance(weights := parameters.get("class_weight"), Mapping):
        # As pairs, since JSON would turn numeric labels used as keys into strings.
        parameters["class_weight"] = [[_plain(label), float(weight)] for label, weight in weights.items()]
    if isinstance(kernels := parameters.get("kernels"), Kernel | list | tuple):
        parameters["kernels"] = [
            k.get_state() for k in ([kernels] if isinstance(kernels, Kernel) else kernels)
        ]
    state = {"parameters": parameters, "feature_names": list(getattr(estimator, "feature_names_in_", []))}
    return state | ({"classes": estimator.classes_.tolist()} if hasattr(estimator, "classes_") else {})


def rebuild(cls: type, state: State, n_features: int) -> Any:
    """The estimator that `describe` described, still without its machines."""
    parameters = dict(state["parameters"])
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    if isinstance(parameters.get("kernels"), list):
        parameters["kernels"] = [Kernel.from_state(kernel) for kernel in parameters["kernels"]]
    estimator = cls(**parameters)
    estimator.n_features_in_ = n_features
    if "classes" in state:
        estimator.classes_ = np.array(state["classes"])
    if state["feature_names"]:
        estimator.feature_names_in_ = np.array(state["feature_names"], dtype=object)
    return estimator


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value
