"""What the estimators share in checking their parameters and saving them."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from kernelsight.learning.kernels import Kernel
from kernelsight.state import State


def check_solver_parameters(C: float, tol: float, max_iter: int) -> None:
    for name, value in {"C": C, "tol": tol}.items():
        if not isinstance(value, Real) or not 0 < float(value) < np.inf:
            raise ValueError(f"{name} must be a finite number above 0, not {value!r}.")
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
