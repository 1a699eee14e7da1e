"""A cascade of boosted stumps, as a classifier and a feature selector (Liang et al., Table II)."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_scalar, column_or_1d, validate_data

from kernelsight.learning.estimator_common import trains
from kernelsight.learning.one_vs_rest import decide
from kernelsight.learning.stump_columns import BinnedColumns, Columns, FeaturePool, MatrixColumns
from kernelsight.learning.stump_search import boost
from kernelsight.learning.stumps import StumpClassifier, Stumps
from kernelsight.state import State


class CascadeClassifier(TransformerMixin, StumpClassifier):
    """Stages of Gentle AdaBoost, each trained on the samples that the earlier ones accept.

    A sample is positive (`classes_[1]`) if every stage accepts it. Training ends early once no negative
    is left. `transform` gives the features that the stumps use, in order of selection.

    Parameters
    ----------
    n_stages : int
        The most stages to train.
    min_detection_rate : float
        The share of its positives that a stage must accept.
    max_false_positive_rate : float
        A stage grows until it accepts no more than this share of its negatives.
    max_stumps : int
        A stage that reaches this size short of its goal is the last, with a `ConvergenceWarning`.
    features : FeaturePool, optional
        A transformer with too many outputs to hold, such as `Haar()`. `X` is then its input. Training
        takes one byte for each sample and feature, and afterwards only the selected ones are computed.

    Attributes
    ----------
    selected_ : ndarray
        Indices of the distinct features, in order of selection.
    features_ : FeaturePool or None
        `features`, cut down to the selected ones.
    stages_ : list of Stumps
        Their features index `selected_`.
    thresholds_ : ndarray of shape (len(stages_),)
        A stage accepts the samples whose score exceeds its threshold.
    """

    def __init__(
        self,
        n_stages: int = 14,
        min_detection_rate: float = 0.995,
        max_false_positive_rate: float = 0.5,
        max_stumps: int = 200,
        features: FeaturePool | None = None,
    ) -> None:
        self.n_stages = n_stages
        self.min_detection_rate = min_detection_rate
        self.max_false_positive_rate = max_false_positive_rate
        self.max_stumps = max_stumps
        self.features = features

    @trains
    def fit(self, X: ArrayLike, y: ArrayLike, on_stage: Callable[[int, int], object] | None = None) -> Self:
        """Fit to labels of two classes. `on_stage(stages done, negatives left)` reports progress."""
        self._check_parameters()
        source, positive = self._check_training_data(X, y)
        columns = BinnedColumns(source)
        stages, thresholds = [], []
        while True:
            stumps, threshold, accepted = self._train_stage(columns, positive)
            stages.append(stumps)
            thresholds.append(threshold)
            false_positive_rate = accepted[~positive].mean()
            if on_stage:
                on_stage(len(stages), int(accepted[~positive].sum()))
            if false_positive_rate > self.max_false_positive_rate:
                warnings.warn(
                    f"Training ends at stage {len(stages)}, which accepts {false_positive_rate:.0%} of its "
                    f"negatives after {len(stumps)} stumps. Check the labels, or raise max_stumps.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
                break
            if false_positive_rate == 0 or len(stages) == self.n_stages:
                break
            columns.keep(accepted)
            positive = positive[accepted]
        self.n_candidates_ = columns.n_features
        self.thresholds_ = np.array(thresholds)
        self.selected_, self.stages_ = _renumber(stages)
        self.features_ = None if self.features is None else self.features.select(self.selected_)
        return self

    def decision_function(self, X: ArrayLike, n_stages: int | None = None) -> np.ndarray:
        """A score that is positive if the first `n_stages` stages accept a sample; by default, all.

        Samples rank by the stage that rejects them, then by their margin in the last stage that they reach.
        """
        values = self.transform(X)
        if n_stages is None:
            n_stages = len(self.stages_)
        check_scalar(n_stages, "n_stages", Integral, min_val=1, max_val=len(self.stages_))
        scores, rows = np.empty(len(values)), np.arange(len(values))
        for stage in range(n_stages):
            margins = self.stages_[stage].sum(values, rows) - self.thresholds_[stage]
            scores[rows] = margins / (1 + np.abs(margins)) - (n_stages - 1 - stage)
            rows = rows[margins > 0]
        return scores

    def predict(self, X: ArrayLike, n_stages: int | None = None) -> np.ndarray:
        """Labels from the first `n_stages` stages; by default, all."""
        return decide(self.decision_function(X, n_stages), self.classes_)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The selected features, as float32 of shape (n_samples, len(selected_))."""
        check_is_fitted(self)
        if self.features_ is not None:
            return self.features_.transform(X)
        table = validate_data(self, X, dtype=np.float32, reset=False, ensure_min_samples=0)
        return table.take(self.selected_, axis=1)

    def get_support(self, indices: bool = False) -> np.ndarray:
        """A mask of the selected features or, with `indices`, their indices in the order of `transform`."""
        check_is_fitted(self)
        return self.selected_.copy() if indices else np.isin(np.arange(self.n_candidates_), self.selected_)

    def get_state(self) -> State:
        check_is_fitted(self)
        pools = {"features": self.features, "features_": self.features_}
        return {
            "params": self.get_params(deep=False) | {"features": None},
            "pools": {name: pool.get_state() for name, pool in pools.items() if pool is not None},
            "schema": self._get_schema(),
            "n_candidates": self.n_candidates_,
            "selected": self.selected_,
            "stages": [stage.get_state() for stage in self.stages_],
            "thresholds": self.thresholds_,
        }

    @classmethod
    def from_state(cls, state: State, pool_type: type[FeaturePool] | None = None) -> Self:
        """Restore a cascade. A state names no code, so give the class of `features` if it had any."""
        model = cls(**state["params"])
        model.features_ = None
        if state["pools"]:
            if pool_type is None:
                raise ValueError("This cascade has a feature pool. Give its class: from_state(state, Haar).")
            model.features = pool_type.from_state(state["pools"]["features"])
            model.features_ = pool_type.from_state(state["pools"]["features_"])
        model._set_schema(state["schema"])
        model.n_candidates_, model.selected_ = state["n_candidates"], state["selected"]
        model.stages_ = [Stumps.from_state(stage) for stage in state["stages"]]
        model.thresholds_ = state["thresholds"]
        return model

    def _check_parameters(self) -> None:
        check_scalar(self.n_stages, "n_stages", Integral, min_val=1)
        check_scalar(self.max_stumps, "max_stumps", Integral, min_val=1)
        for name, closed in (("min_detection_rate", "right"), ("max_false_positive_rate", "left")):
            check_scalar(getattr(self, name), name, Real, min_val=0, max_val=1, include_boundaries=closed)

    def _check_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[Columns, np.ndarray]:
        if self.features is None:
            table, y = validate_data(self, X, y, dtype=np.float32)
            return MatrixColumns(table), self._find_positives(y)
        positive = self._find_positives(column_or_1d(y, warn=True))
        source = self.features.columns(X)
        if source.shape[0] != len(positive):
            raise ValueError(f"X has {source.shape[0]} samples but y has {len(positive)} labels.")
        if source.shape[1] == 0:
            raise ValueError("The pool given as `features` is empty.")
        return source, positive

    def _train_stage(self, columns: BinnedColumns, positive: np.ndarray) -> tuple[Stumps, float, np.ndarray]:
        """A stage's stumps, its threshold and the samples that it accepts."""
        stumps, threshold, accepted = [], -1.0, np.ones_like(positive)
        for stump, scores in islice(boost(columns, positive), self.max_stumps):
            stumps.append(stump)
            threshold = _threshold(scores, positive, self.min_detection_rate)
            accepted = scores > threshold
            if accepted[~positive].mean() <= self.max_false_positive_rate:
                break
        return Stumps.gather(stumps), threshold, accepted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _threshold(scores: np.ndarray, positive: np.ndarray, detection_rate: float) -> float:
    """Midway between the lowest positive that must pass and the next score down."""
    may_fail = positive.sum() - int(np.ceil(detection_rate * positive.sum()))
    lowest = np.partition(scores[positive], may_fail)[may_fail]
    # Scores that differ only by rounding have no midpoint.
    lower = scores[scores < lowest - 1e-9]
    return float((lowest + lower.max()) / 2 if len(lower) else lowest - 1)


def _renumber(stages: list[Stumps]) -> tuple[np.ndarray, list[Stumps]]:
    """The distinct features in order of selection, and the stages with indices into that list."""
    place: dict[int, int] = {}
    renumbered = [
        replace(stage, features=np.array([place.setdefault(f, len(place)) for f in stage.features], np.int64))
        for stage in stages
    ]
    return np.array(list(place), np.int64), renumbered
