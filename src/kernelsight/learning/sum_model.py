"""From an estimator's input to the MKL solver and back, for features and precomputed stacks alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.validation import validate_data

from kernelsight.learning import one_vs_rest
from kernelsight.learning.expansion import Expansion
from kernelsight.learning.kernel_stack import ComputedStack, DenseStack, Stack, training_stack
from kernelsight.learning.kernel_sums import transposed
from kernelsight.learning.kernels import DTYPES, KernelSet
from kernelsight.learning.mkl import MKLSolution
from kernelsight.learning.precomputed import StackExpansion, as_stack, check_training_stack
from kernelsight.learning.threads import share_problems
from kernelsight.state import State

MAX_SAMPLES = 100_000
# The solver holds a few arrays of one value for each sample and kernel.
MAX_SAMPLES_TIMES_KERNELS = 50_000_000


def is_precomputed(kernels: object) -> bool:
    return isinstance(kernels, str) and kernels == "precomputed"


def is_clean(estimator: Any, X: ArrayLike) -> bool:
    """Whether `validate_data`, which takes longer than most updates, would return `X` as it is."""
    return (
        type(X) is np.ndarray
        and X.shape[1:] == (estimator.n_features_in_,)
        and len(X) > 0
        and not hasattr(estimator, "feature_names_in_")
        and (X.dtype == np.uint8 or (X.dtype == np.float64 and bool(np.isfinite(X).all())))
    )


def validate_queries(estimator: Any, X: ArrayLike) -> np.ndarray:
    return np.asarray(X) if is_clean(estimator, X) else validate_data(estimator, X, dtype=DTYPES, reset=False)


def validate_training(estimator: Any, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    if not is_precomputed(estimator.kernels):
        if getattr(X, "ndim", 2) == 3:
            raise ValueError("X has three dimensions. For a stack of kernels, set kernels='precomputed'.")
        samples, targets = validate_data(estimator, X, y, dtype=DTYPES)
        if len(samples) > MAX_SAMPLES:
            raise ValueError(
                f"{len(samples):,} samples need too much memory and time; the limit is {MAX_SAMPLES:,}. "
                "Fit on a random subset."
            )
        return samples, targets
    stack, targets = as_stack(X), column_or_1d(y, warn=True)
    assert_all_finite(targets, input_name="y")
    check_training_stack(stack, len(targets))
    validate_data(estimator, stack, targets, skip_check_array=True)
    return stack, targets


@dataclass(frozen=True)
class SumModel:
    """A fitted sum of kernels. `duals` has the signed coefficients, (n_problems, n_training_samples)."""

    machine: Expansion | StackExpansion
    duals: np.ndarray

    @property
    def n_features(self) -> int:
        return self.machine.kernels.n_features if isinstance(self.machine, Expansion) else self.duals.shape[1]

    def decision(self, estimator: Any, X: ArrayLike) -> np.ndarray:
        """Shape (n_samples,) for one problem, else (n_samples, n_problems)."""
        if isinstance(self.machine, Expansion):
            values = self.machine.decision(validate_queries(estimator, X))
        else:
            values = self.machine.decision(as_stack(X))
        return values[:, 0] if values.shape[1] == 1 else values

    def get_state(self) -> State:
        return {"machine": self.machine.get_state(), "duals": self.duals}

    @classmethod
    def from_state(cls, state: State) -> Self:
        kind = Expansion if "points" in state["machine"] else StackExpansion
        return cls(kind.from_state(state["machine"]), state["duals"])


class TrainingSet:
    """The solver's view of validated data: `stack` covers the rows `samples` of X, which have `weights`.

    Rows of features with equal values and equal `targets` are merged. Kernel scales count each row
    `repeats` times. Only a caller that gives `n_problems` may get single precision.
    """

    def __init__(
        self,
        estimator: Any,
        kernels: Any,
        X: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        repeats: np.ndarray,
        n_problems: int = 0,
    ) -> None:
        self._X, self._kernels = X, None
        self.stack: Stack
        if is_precomputed(kernels):
            self.samples, self.weights, self.stack = np.arange(len(X)), weights, DenseStack(X)
            return
        self._kernels = KernelSet.fit(kernels, X, getattr(estimator, "feature_names_in_", None), repeats)
        if len(X) * len(self._kernels) > MAX_SAMPLES_TIMES_KERNELS:
            raise ValueError(
                f"{len(X):,} samples times {len(self._kernels):,} kernels need too much memory; the limit is "
                f"{MAX_SAMPLES_TIMES_KERNELS:,}. Use fewer of either."
            )
        self.samples, self.weights = one_vs_rest.merge_duplicates(X, targets, weights)
        distinct = X[self.samples]
        if n_problems:
            cost = estimator.C * self.weights.max()
            self.stack = training_stack(self._kernels, distinct, cost, n_problems, estimator.tol)
        else:
            self.stack = ComputedStack(self._kernels, distinct)

    def solve_each(self, solve: Callable[[Any], MKLSolution], problems: Sequence[Any]) -> list[MKLSolution]:
        if isinstance(self.stack, ComputedStack):
            # Its store of rows serves one problem at a time.
            return [solve(problem) for problem in problems]
        return share_problems(solve, problems, len(self.samples))

    def start_from(self, previous: SumModel | None, n_problems: int) -> list[tuple[Any, Any]]:
        """Each problem's warm weights and coefficients, or None. Samples are matched by position in X."""
        if previous is None or previous.machine.weights.shape != (n_problems, len(self.stack.sizes)):
            return [(None, None)] * n_problems
        duals = np.pad(previous.duals, [(0, 0), (0, max(0, len(self._X) - previous.duals.shape[1]))])
        return list(zip(previous.machine.weights, duals[:, self.samples], strict=True))

    def model(self, solutions: list[MKLSolution]) -> SumModel:
        duals = np.zeros((len(solutions), len(self._X)))
        duals[:, self.samples] = [solution.beta for solution in solutions]
        weights = np.array([solution.weights for solution in solutions])
        intercepts = np.array([solution.intercept for solution in solutions])
        if self._kernels is None:
            return SumModel(StackExpansion(weights, duals, intercepts), duals)
        support = np.flatnonzero(duals.any(axis=0))
        points, coefficients = transposed(np.ascontiguousarray(self._X[support])), duals.take(support, axis=1)
        return SumModel(Expansion(self._kernels, points, weights, coefficients, intercepts), duals)


def report(estimator: Any, solutions: list[MKLSolution]) -> None:
    """Set the attributes that say how each problem's solve ended."""
    estimator.objective_ = np.array([solution.objective for solution in solutions])
    estimator.duality_gap_ = np.array([solution.duality_gap for solution in solutions])
    estimator.n_iter_ = np.array([solution.n_iter for solution in solutions])
