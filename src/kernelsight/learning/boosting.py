"""Gentle AdaBoost with decision stumps (Liang et al., Table I)."""

from itertools import islice
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, check_scalar, validate_data

from kernelsight.learning.estimator_common import trains
from kernelsight.learning.one_vs_rest import decide
from kernelsight.learning.stump_columns import BinnedColumns, MatrixColumns
from kernelsight.learning.stump_search import boost
from kernelsight.learning.stumps import StumpClassifier, Stumps
from kernelsight.state import State


class GentleBoostClassifier(StumpClassifier):
    """Minimise `sum(w * exp(-y * H(x)))` by adding least-squares stumps to `H`, one a round.

    The weights `w` give each of the two classes the same total, whatever their sizes, so `H` estimates
    half the log likelihood ratio.

    Parameters
    ----------
    n_estimators : int
        The number of stumps.

    Attributes
    ----------
    stumps_ : Stumps
        In order of selection; `stumps_.features` are their columns.

    Notes
    -----
    A round chooses its feature from 8-bit bins and a sample of the light weights, then fits the stump to
    that feature's exact values and all the weights. A fit repeats exactly.
    """

    def __init__(self, n_estimators: int = 100) -> None:
        self.n_estimators = n_estimators

    @trains
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to `X` of shape (n_samples, n_features) and labels of two classes."""
        check_scalar(self.n_estimators, "n_estimators", Integral, min_val=1)
        table, y = validate_data(self, X, y, dtype=np.float32)
        positive = self._find_positives(y)
        rounds = boost(BinnedColumns(MatrixColumns(table)), positive)
        self.stumps_ = Stumps.gather([stump for stump, _ in islice(rounds, self.n_estimators)])
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """`H(x)`, which is positive for `classes_[1]`."""
        check_is_fitted(self)
        table = validate_data(self, X, dtype=np.float32, reset=False, ensure_min_samples=0)
        return self.stumps_.sum(table, np.arange(len(table)))

    def predict(self, X: ArrayLike) -> np.ndarray:
        return decide(self.decision_function(X), self.classes_)

    def get_state(self) -> State:
        check_is_fitted(self)
        return {"params": self.get_params(), "schema": self._get_schema(), "stumps": self.stumps_.get_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls(**state["params"])
        model._set_schema(state["schema"])
        model.stumps_ = Stumps.from_state(state["stumps"])
        return model
