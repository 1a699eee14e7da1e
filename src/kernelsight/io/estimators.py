"""The kernel estimators as model files, which hold no code and so are safe to share."""

from pathlib import Path
from typing import Any

import kernelsight
from kernelsight.io.model_file import load_model, write_model_file
from kernelsight.state import State

_KIND = "estimator"
_SAVABLE = ["GMKLClassifier", "IncrementalMKLClassifier", "SimpleMKLClassifier", "SimpleMKLRegressor"]


def save_estimator(estimator: Any, path: str | Path) -> None:
    """Save a fitted GMKL, SimpleMKL or incremental MKL estimator. A failure leaves `path` as it was."""
    name = type(estimator).__name__
    if name not in _SAVABLE:
        raise ValueError(f"A model file cannot hold a {name}. Give one of {', '.join(_SAVABLE)}.")
    write_model_file(path, _KIND, {"class": name, "state": estimator.get_state()})


def load_estimator(path: str | Path) -> Any:
    """The estimator that `save_estimator` wrote."""
    return load_model(path, _KIND, _from_state, writer="save_estimator")


def _from_state(state: State) -> Any:
    if state["class"] not in _SAVABLE:
        raise ValueError(f"Unknown estimator {state['class']!r}.")
    return getattr(kernelsight, state["class"]).from_state(state["state"])
