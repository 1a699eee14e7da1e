"""A sum of decision stumps, and the base of the classifiers made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from kernelsight.state import State


class Stump(NamedTuple):
    """Gives `above` where the feature exceeds the threshold, and `below` elsewhere."""

    feature: int
    threshold: float
    below: float
    above: float


@dataclass(frozen=True)
class Stumps:
    """Stumps as arrays: `features` (n,), `thresholds` (n,), and `outputs` (n, 2) for below and above."""

    features: np.ndarray
    thresholds: np.ndarray
    outputs: np.ndarray

    @classmethod
    def gather(cls, stumps: Sequence[Stump]) -> Self:
        table = np.array(stumps, dtype=float).reshape(-1, 4)
        return cls(table[:, 0].astype(np.int64), table[:, 1].copy(), table[:, 2:].copy())

    def __len__(self) -> int:
        return len(self.features)

    def sum(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The summed outputs for these rows of a float32 matrix."""
        # The kernel checks no bounds, and the stumps may have come from a damaged file.
        n = len(self)
        complete = self.thresholds.shape == (n,) and self.outputs.shape == (n, 2)
        if not complete or ((self.features < 0) | (self.features >= X.shape[1])).any():
            raise ValueError("The model's stumps don't match its features. Train it again.")
        return _sum_outputs(X, rows, self.features.astype(np.uint32), self.thresholds, self.outputs)

    def get_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state)


@njit(cache=True, nogil=True)
def _sum_outputs(
    X: np.ndarray, rows: np.ndarray, features: np.ndarray, thresholds: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    sums = np.empty(len(rows))
    for i, row in enumerate(rows):
        x, total = X[row], 0.0
        for k in range(len(features)):
            total += outputs[k, np.uint8(x[features[k]] > thresholds[k])]
        sums[i] = total
    return sums


class StumpClassifier(ClassifierMixin, BaseEstimator):
    """What boosting and the cascade share: two classes, of which the second is the positive one."""

    def _find_positives(self, y: ArrayLike) -> np.ndarray:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise ValueError("Only binary classification is supported. For more, use OneVsRestClassifier.")
        if len(self.classes_) < 2:
            raise ValueError("y has only one class. Give samples of both.")
        return codes == 1

    def _get_schema(self) -> State:
        """The classes and input columns, in a form that can be saved."""
        names = ("classes_", "n_features_in_", "feature_names_in_")
        return {name: np.asarray(getattr(self, name)).tolist() for name in names if hasattr(self, name)}

    def _set_schema(self, schema: State) -> None:
        self.classes_ = np.array(schema["classes_"])
        if "n_features_in_" in schema:
            self.n_features_in_ = schema["n_features_in_"]
        if "feature_names_in_" in schema:
            self.feature_names_in_ = np.array(schema["feature_names_in_"], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
