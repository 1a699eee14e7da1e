"""Exact incremental and decremental multiple kernel learning (Kembhavi et al., section 3)."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, check_scalar, validate_data

from kernelsight.learning.estimator_common import check_positive, describe, rebuild, trains
from kernelsight.learning.incremental_inputs import (
    checked_ids,
    checked_weights,
    fit_kernels,
    fixed_weights,
    warn_of_blind_widths,
)
from kernelsight.learning.kernels import DTYPES, Kernel
from kernelsight.learning.kkt_update import Machine, Problem, solve_in_batch, update
from kernelsight.learning.one_vs_rest import decide, dual_bounds, problem_signs, stack_decisions
from kernelsight.learning.sample_store import Roster, SampleStore
from kernelsight.learning.sum_model import is_clean, is_precomputed, validate_queries
from kernelsight.state import State

# The first fit is polished this far, so that it depends on neither the order nor the repeats of samples.
_FIRST_TOL = 1e-10


class IncrementalMKLClassifier(ClassifierMixin, BaseEstimator):
    """SimpleMKL whose samples can be added and forgotten, staying at the batch optimum.

    An update moves the coefficients, the intercept and the kernel weights together along the KKT system,
    as samples change between L (beyond the margin), S (on it) and E (inside it), and kernels gain or lose
    all their weight.

    Parameters
    ----------
    kernels : list of Kernel, optional
        By default, RBF kernels of several widths. The first batch fixes any automatic gamma or scale.
    C : float
        The cost of a margin error. Like `class_weight`, it applies to each sample as it arrives.
    weighting : "learned", "uniform" or array of shape (n_kernels,)
        Whether the kernel weights are learned or held fixed, which gives the exact incremental SVM.
    max_samples : int, optional
        The oldest samples leave when more than this many are held.
    class_weight : dict, optional
        A factor on `C` for each label.
    tol : float
        The bound on the relative duality gap, and on each sample's margin condition.

    Attributes
    ----------
    sample_ids_ : ndarray of shape (n_held,)
        Oldest first. Ids count from 0 in order of arrival, and `n_samples_seen_` is the next.
    kernel_weights_ : ndarray of shape (n_problems, n_kernels)
        There is one problem for each class against the rest, or one in all for two classes.
    dual_coef_ : ndarray of shape (n_problems, n_held)
        `y * alpha`, in the order of `sample_ids_`.
    intercept_, objective_ : ndarray of shape (n_problems,)
    n_updates_, n_rescues_ : int
        The calls since the first fit, and those in which a degenerate step needed the batch solver.
    """

    _store: SampleStore
    _roster: Roster
    _machines: list[Machine]

    def __init__(
        self,
        kernels: Sequence[Kernel] | Kernel | None = None,
        *,
        C: float = 1.0,
        weighting: str | ArrayLike = "learned",
        max_samples: int | None = None,
        class_weight: Mapping[Any, float] | None = None,
        tol: float = 1e-6,
    ) -> None:
        self.kernels = kernels
        self.C = C
        self.weighting = weighting
        self.max_samples = max_samples
        self.class_weight = class_weight
        self.tol = tol

    @trains
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Start afresh from these samples, which get the ids from 0."""
        self._start(X, y, sample_weight, None)
        return self

    @trains
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        forget: ArrayLike | None = None,
    ) -> Self:
        """Add samples, and in the same update remove those whose ids are in `forget`.

        `classes` is optional: it gives classes their place in `classes_` before their samples arrive.
        """
        if not hasattr(self, "_store"):
            if forget is not None:
                Roster.empty().slots_of(checked_ids(forget))
            self._start(X, y, sample_weight, classes)
            if self.n_samples_seen_ == 1:
                warn_of_blind_widths(self.kernels)
            return self
        self._check_parameters()
        if is_clean(self, X) and self._are_known(y, X):
            table, labels = np.asarray(X), np.asarray(y)
        else:
            table, labels = validate_data(self, X, y, dtype=DTYPES, reset=False)
            check_classification_targets(labels)
            self._add_classes(labels)
        if classes is not None:
            self._add_classes(np.asarray(classes))
        self._store.kernels.check(table)
        leaving = np.empty(0, np.int64) if forget is None else self._roster.slots_of(checked_ids(forget))
        self._admit(table, labels, checked_weights(sample_weight, labels, self.class_weight), leaving)
        self._update()
        return self

    @trains
    def forget(self, ids: ArrayLike) -> Self:
        """Remove the samples with these ids, which are in `sample_ids_`."""
        self._check_fitted()
        self._check_parameters()
        self._roster = self._roster.without(self._roster.slots_of(checked_ids(ids)))
        self._update()
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Shape (n_samples, n_classes), or (n_samples,) and positive for `classes_[1]` if there are two."""
        self._check_fitted()
        table = validate_queries(self, X)
        scores = self._store.decide(
            table,
            self.kernel_weights_,
            np.array([machine.beta for machine in self._machines]),
            self.intercept_,
        )
        if len(self.classes_) > 2:
            # A class without samples scores -1, which could beat the others where they all reject.
            held = np.bincount(self._roster.codes, self._roster.costs, len(self.classes_)) > 0
            if held.any():
                scores[:, ~held] = np.minimum(-1, scores[:, held].max(axis=1, keepdims=True) - 1)
        return stack_decisions(list(scores.T))

    def predict(self, X: ArrayLike) -> np.ndarray:
        return decide(self.decision_function(X), self.classes_)

    @property
    def sample_ids_(self) -> np.ndarray:
        return self._roster.ids[self._roster.by_arrival]

    @property
    def kernel_weights_(self) -> np.ndarray:
        fixed = self._store.fixed_weights
        return np.array([machine.weights if fixed is None else fixed for machine in self._machines])

    @property
    def dual_coef_(self) -> np.ndarray:
        return np.array([machine.beta for machine in self._machines])[:, self._roster.by_arrival]

    @property
    def intercept_(self) -> np.ndarray:
        return np.array([machine.intercept for machine in self._machines])

    @property
    def objective_(self) -> np.ndarray:
        return np.array([machine.objective() for machine in self._machines])

    def get_state(self) -> State:
        """All that is needed to go on, except the kernel values, which are computed again."""
        return describe(self) | {
            "counts": [self.n_samples_seen_, self.n_updates_, self.n_rescues_],
            "roster": asdict(self._roster),
            "store": self._store.get_state(self._roster.held),
            "machines": [asdict(machine) for machine in self._machines],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        roster = Roster(**state["roster"])
        store = SampleStore.from_state(state["store"], roster.held, len(roster.ids))
        model = rebuild(cls, state, store.kernels.n_features)
        model._roster, model._store = roster, store
        model.n_samples_seen_, model.n_updates_, model.n_rescues_ = state["counts"]
        model._machines = [Machine(**machine) for machine in state["machines"]]
        # Compiled loops trust these shapes.
        shape = store.n_tabled, len(roster.ids)
        if any(
            m.responses.shape != shape or m.weights.shape + m.beta.shape != shape for m in model._machines
        ):
            raise ValueError("The coefficients do not match the kernels and samples.")
        return model

    def _start(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, classes: ArrayLike | None
    ) -> None:
        self._check_parameters()
        if is_precomputed(self.kernels):
            raise ValueError(
                "A precomputed stack cannot follow samples that come and go. Pass row numbers as X and a "
                "callable Kernel that looks them up, or use SimpleMKLClassifier."
            )
        table, labels = validate_data(self, X, y, dtype=DTYPES)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if classes is not None:
            self.classes_ = unique_labels(self.classes_, np.asarray(classes))
        weights = checked_weights(sample_weight, labels, self.class_weight)
        if not weights.any():
            raise ValueError("Every weight is zero; give some samples a positive weight.")
        names = getattr(self, "feature_names_in_", None)
        counts = checked_weights(sample_weight, labels, None)
        kernels = fit_kernels(self.kernels, table, names, counts)
        fixed = fixed_weights(self.weighting, len(kernels))
        self._store = SampleStore(kernels, fixed, np.zeros((table.shape[1], 0), table.dtype))
        self._roster = Roster.empty()
        self._machines = []
        self.n_samples_seen_ = self.n_updates_ = self.n_rescues_ = 0
        self._admit(table, labels, weights, np.empty(0, np.int64))
        self._machines = [
            self._solve_in_batch(None, problem, min(self.tol, _FIRST_TOL)) for problem in self._problems()
        ]

    def _admit(self, X: np.ndarray, labels: np.ndarray, weights: np.ndarray, leaving: np.ndarray) -> None:
        """Seat new samples with coefficients of 0, and unseat those that leave or fall out of the window."""
        held = self._roster.held
        self.n_samples_seen_ += len(X)
        if self.max_samples is not None:
            X, labels, weights = (part[-self.max_samples :] for part in (X, labels, weights))
        slots = self._roster.idle_slots(len(X))
        self._store = store = self._store.with_room(X, slots, held, self.max_samples)
        store.write(X, slots, held)
        ids = np.arange(self.n_samples_seen_ - len(X), self.n_samples_seen_)
        codes = np.searchsorted(self.classes_, labels)
        self._roster = self._roster.seated(store.capacity, slots, ids, codes, self.C * weights).without(
            leaving
        )
        if self.max_samples is not None:
            self._roster = self._roster.without(self._roster.by_arrival[: -self.max_samples])
        self._machines = [machine.admit(store.table, slots) for machine in self._machines]

    def _problems(self) -> list[Problem]:
        targets = problem_signs(self._roster.codes, len(self.classes_))
        return [Problem(signs, *dual_bounds(signs, self._roster.costs)) for signs in targets]

    def _update(self) -> None:
        machines, rescued = [], False
        for machine, problem in zip(self._machines, self._problems(), strict=True):
            moved, error = update(machine, self._store.table, problem, self.tol)
            if error > self.tol:
                moved, rescued = self._solve_in_batch(machine, problem, self.tol), True
            machines.append(moved)
        self._machines = machines
        self.n_updates_ += 1
        self.n_rescues_ += rescued

    def _solve_in_batch(self, start: Machine | None, problem: Problem, tol: float) -> Machine:
        machine, error = solve_in_batch(start, self._store.table, problem, self.tol, tol)
        if error > self.tol:
            warnings.warn(
                f"The update stopped at a KKT error of {error:.2g}, above tol={self.tol:.2g}. Raise tol, "
                "lower C, or bring the features and kernels to like scales.",
                ConvergenceWarning,
                stacklevel=5,
            )
        return machine

    def _add_classes(self, labels: np.ndarray) -> None:
        old, classes = self.classes_, unique_labels(self.classes_, labels)
        if len(classes) == len(old):
            return
        places, idle = np.searchsorted(classes, old), Machine.idle(self._store.table)
        known = self._machines if len(old) > 2 else [self._machines[0].mirrored(), self._machines[0]]
        by_place = dict(zip(places.tolist(), known, strict=False))
        positives = range(len(classes)) if len(classes) > 2 else [1]
        self._machines = [by_place.get(place, idle) for place in positives]
        self._roster = replace(self._roster, codes=places[self._roster.codes])
        self.classes_ = classes

    def _check_parameters(self) -> None:
        check_positive(C=self.C, tol=self.tol)
        if self.max_samples is not None:
            check_scalar(self.max_samples, "max_samples", Integral, min_val=1)

    def _check_fitted(self) -> None:
        if not hasattr(self, "_store"):
            check_is_fitted(self)

    def _are_known(self, y: Any, X: Any) -> bool:
        labels = np.asarray(y)
        return labels.shape == (len(X),) and set(labels.tolist()) <= set(self.classes_.tolist())
