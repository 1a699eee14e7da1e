"""Base kernels: how a user describes them, and a fitted set that evaluates them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from kernelsight.learning.kernel_checks import SAMPLED, check_kernel_matrix, check_variance, spread
from kernelsight.learning.kernel_sums import (
    CHI2,
    MINIMUM,
    SQUARED_DISTANCE,
    column_sums,
    raise_in_place,
    transposed,
)
from kernelsight.state import State

# For `validate_data`: bytes stay bytes, and all else becomes float64.
DTYPES = [np.float64, np.uint8]
Columns = slice | int | str | Sequence[int] | Sequence[str] | np.ndarray | None

_KINDS = ["intersection", "chi2", "rbf", "polynomial", "poly", "linear"]
_DEFAULT_GAMMAS = (0.125, 0.25, 0.5, 1, 2)
# Distances by matrix product pay from this many columns and queries.
_BLAS_FROM = 12
# Below exp(-200) nothing matters, and denormal numbers would slow all later arithmetic.
_MIN_EXPONENT = -200.0


@dataclass(frozen=True)
class Kernel:
    """One base kernel, on some columns of X.

    Parameters
    ----------
    kind : str or callable
        "intersection": `sum(min(a, b))`. "chi2": `exp(-gamma * sum((a - b)**2 / (a + b)))`.
        "rbf": `exp(-gamma * sum((a - b)**2))`. "polynomial" or "poly": `(gamma * a @ b + coef0)**degree`.
        "linear": `a @ b`. A callable takes tables A and B, and returns shape (len(A), len(B)).
    columns : slice, positions, mask, names in a DataFrame, or None for all
    gamma : float or None
        None is 1 / (the columns' summed variance) for "rbf", 1 / n_columns for "polynomial", 1 for "chi2".
    normalize : None, "trace" or "diagonal"
        "trace" divides by the trace of the training matrix, which is fixed at the first fit.
        "diagonal" divides by `sqrt(K(a, a) * K(b, b))`.
    scale : float
        A fixed factor, on top of `normalize`. MKL favours the larger of two like kernels.
    """

    kind: str | Callable[[np.ndarray, np.ndarray], np.ndarray]
    columns: Columns = None
    _: KW_ONLY
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    normalize: str | None = None
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not callable(self.kind) and self.kind not in _KINDS:
            raise ValueError(f"A kernel's kind is a callable or one of {_KINDS}, not {self.kind!r}.")
        if self.normalize not in [None, "trace", "diagonal"]:
            raise ValueError(f"normalize must be None, 'trace' or 'diagonal', not {self.normalize!r}.")
        if self.gamma is not None and not (isinstance(self.gamma, Real) and 0 < self.gamma < np.inf):
            raise ValueError(f"gamma must be None or a finite number above 0, not {self.gamma!r}.")
        if not isinstance(self.degree, Integral) or self.degree < 1:
            raise ValueError(f"degree must be a whole number of 1 or more, not {self.degree!r}.")
        if not (isinstance(self.coef0, Real) and 0 <= self.coef0 < np.inf):
            raise ValueError(f"coef0 must be 0 or more, or the kernel is indefinite; got {self.coef0!r}.")
        if not (isinstance(self.scale, Real) and 0 < self.scale < np.inf):
            raise ValueError(f"scale must be a finite number above 0, not {self.scale!r}.")
        if isinstance(self.columns, Iterable) and not isinstance(self.columns, str):
            # As a list, so that kernels compare equal and save as JSON.
            object.__setattr__(self, "columns", np.asarray(list(self.columns)).tolist())

    def __repr__(self) -> str:
        changed = [f.name for f in fields(self)[1:] if getattr(self, f.name) != f.default]
        return f"Kernel({', '.join([repr(self.kind), *(f'{n}={getattr(self, n)!r}' for n in changed)])})"

    def get_state(self) -> State:
        if callable(self.kind):
            raise ValueError(
                f"{self!r} is a callable, and a model file holds no code. Use a built-in kind or a "
                "precomputed stack, or pickle the estimator."
            )
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        if isinstance(self.columns, slice):
            state["columns"] = {"slice": [self.columns.start, self.columns.stop, self.columns.step]}
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        options = dict(state)
        if isinstance(options["columns"], dict):
            options["columns"] = slice(*options["columns"]["slice"])
        return cls(**options)


def kernel_family(
    columns: Iterable[Columns] = (None,),
    *,
    widths: Iterable[float] = (0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20),
    degrees: Iterable[int] = (1, 2, 3),
    normalize: str | None = "trace",
) -> list[Kernel]:
    """For each item of `columns`, an RBF kernel of every width and `(a @ b + 1)**degree` of every degree.

    A width is `sigma` in `exp(-|a - b|**2 / (2 * sigma**2))`; the defaults suit standardised features.
    `kernel_family([None, *range(n_features)])` is the SimpleMKL paper's set: all columns, then each alone.
    """
    family = [Kernel("rbf", gamma=0.5 / width**2) for width in widths]
    family += [Kernel("polynomial", gamma=1.0, degree=degree) for degree in degrees]
    return [replace(kernel, columns=group, normalize=normalize) for group in columns for kernel in family]


class KernelSet:
    """Kernels with their columns, gammas and scales fixed.

    Queries are rows, (n_queries, n_features). The points that they are compared with come transposed,
    (n_features, capacity) in C order, and only the first `n` count, so a caller can keep a growing store.
    Both have a dtype from `DTYPES`. Kernel values are float64.
    """

    def __init__(self, kernels: Sequence[Kernel], n_features: int, scales: np.ndarray) -> None:
        self.kernels, self.n_features, self.scales = list(kernels), n_features, scales
        self.columns = [_positions(kernel.columns, n_features, None) for kernel in kernels]
        self._histogram = np.zeros(n_features, bool)
        for kernel, columns in zip(kernels, self.columns, strict=True):
            self._histogram[columns] |= kernel.kind in ("intersection", "chi2")

    @classmethod
    def fit(
        cls,
        kernels: Any,
        X: np.ndarray,
        feature_names: np.ndarray | None = None,
        sample_weight: np.ndarray | None = None,
    ) -> Self:
        """Resolve a Kernel, a list of them, or None for the default RBF kernels. Weights count as repeats."""
        weights = np.ones(len(X)) if sample_weight is None else sample_weight
        if kernels is None:
            gamma = _inverse_variance(X, weights)
            kernels = [Kernel("rbf", gamma=gamma * factor) for factor in _DEFAULT_GAMMAS]
        kernels = [kernels] if isinstance(kernels, Kernel) else kernels
        if not (
            isinstance(kernels, list | tuple) and kernels and all(isinstance(k, Kernel) for k in kernels)
        ):
            raise ValueError(f"kernels must be a list such as [Kernel('rbf', gamma=0.5)], not {kernels!r}.")
        resolved = [_resolved(kernel, X, feature_names, weights) for kernel in kernels]
        fitted = cls(resolved, X.shape[1], np.ones(len(resolved)))
        fitted.check(X)
        probes = X[spread(len(X), SAMPLED)]
        for k, kernel in enumerate(resolved):
            if callable(kernel.kind):
                check_kernel_matrix(fitted.block(k, probes, transposed(probes)), f"Kernel {k}")
            if kernel.normalize == "trace":
                trace = weights @ fitted._raw_diagonal(k, X)
                fitted.scales[k] = 1 / trace if trace > 0 else 1
            fitted.scales[k] *= kernel.scale
        return fitted

    def __len__(self) -> int:
        return len(self.kernels)

    def check(self, X: np.ndarray) -> None:
        """Refuse negative values in the columns of histogram kernels. Call it on every new X."""
        if X.dtype != np.uint8 and self._histogram.any() and X.min(initial=0) < 0:
            negative = np.flatnonzero(self._histogram & (X.min(axis=0, initial=0) < 0))
            if len(negative):
                raise ValueError(
                    f"Negative values in data: column {negative[0]} feeds an intersection or chi2 kernel, "
                    "which needs histograms. Do not centre those columns, or use an 'rbf' kernel."
                )

    def vanishes(self, k: int, queries: np.ndarray) -> bool:
        """Whether kernel `k` is sure to be zero on these queries, as it is on empty histograms."""
        return self.kernels[k].kind == "intersection" and not self._own_columns(k, queries).max(initial=0)

    def block(self, k: int, queries: np.ndarray, points: np.ndarray, n: int | None = None) -> np.ndarray:
        """Kernel `k` between queries and transposed points, of shape (n_queries, n)."""
        n = points.shape[1] if n is None else n
        values = self._raw_block(k, queries, points, n)
        if self.kernels[k].normalize == "diagonal":
            values *= _inverse_root(self._raw_diagonal(k, queries))[:, None]
            values *= _inverse_root(self._raw_diagonal(k, points[:, :n].T))
        if self.scales[k] != 1:
            values *= self.scales[k]
        return values

    def stack(self, queries: np.ndarray, points: np.ndarray, n: int | None = None) -> np.ndarray:
        """Every kernel's block, of shape (n_kernels, n_queries, n)."""
        return np.stack([self.block(k, queries, points, n) for k in range(len(self))])

    def diagonal(self, X: np.ndarray) -> np.ndarray:
        """`K(x, x)` for each kernel and row, of shape (n_kernels, n_samples)."""
        values = np.array([self._raw_diagonal(k, X) for k in range(len(self))])
        unit = np.array([kernel.normalize == "diagonal" for kernel in self.kernels])
        return np.where(unit[:, None], values > 0, values) * self.scales[:, None]

    def get_state(self) -> State:
        kernels = [kernel.get_state() for kernel in self.kernels]
        return {"kernels": kernels, "n_features": self.n_features, "scales": self.scales}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls([Kernel.from_state(k) for k in state["kernels"]], state["n_features"], state["scales"])

    def _raw_block(self, k: int, queries: np.ndarray, points: np.ndarray, n: int) -> np.ndarray:
        kernel, columns = self.kernels[k], self.columns[k]
        if kernel.kind == "intersection":
            return column_sums(MINIMUM, queries, points, columns, n)
        if kernel.kind == "chi2":
            return _decay(column_sums(CHI2, queries, points, columns, n), kernel)
        if kernel.kind == "rbf" and min(len(columns), len(queries), n) < _BLAS_FROM:
            return _decay(column_sums(SQUARED_DISTANCE, queries, points, columns, n), kernel)
        left = queries[:, columns].astype(np.float64, copy=False)
        right = points[columns, :n].astype(np.float64, copy=False)
        if callable(kernel.kind):
            return _call(kernel.kind, left, right.T)
        if kernel.kind == "rbf":
            return _decay(_squared_distances(left, right), kernel)
        return _of_products(left @ right, kernel)

    def _own_columns(self, k: int, X: np.ndarray) -> np.ndarray:
        columns = self.kernels[k].columns
        # A slice gives a view, which matters for wide histograms.
        return X[:, columns if isinstance(columns, slice) else self.columns[k]]

    def _raw_diagonal(self, k: int, X: np.ndarray) -> np.ndarray:
        kernel = self.kernels[k]
        if kernel.kind in ("rbf", "chi2"):
            return np.ones(len(X))
        values = self._own_columns(k, X)
        if kernel.kind == "intersection":
            return values.sum(axis=1, dtype=np.uint32 if X.dtype == np.uint8 else None).astype(np.float64)
        values = values.astype(np.float64, copy=False)
        if callable(kernel.kind):
            parts = np.array_split(values, len(values) // 32 + 1)
            return np.concatenate([_call(kernel.kind, part, part).diagonal() for part in parts])
        return _of_products(np.einsum("ij,ij->i", values, values), kernel)


def _positions(columns: Columns, n_features: int, names: np.ndarray | None) -> np.ndarray:
    chosen: Any = slice(None) if columns is None else columns
    if not isinstance(chosen, slice):
        chosen = np.atleast_1d(chosen)
        if chosen.dtype.kind == "U":
            known = {name: position for position, name in enumerate([] if names is None else names)}
            if missing := [name for name in chosen.tolist() if name not in known]:
                raise ValueError(
                    f"X has no column named {missing[0]!r}. Names need a DataFrame that has them."
                )
            chosen = [known[name] for name in chosen]
    elif isinstance(chosen.stop, Integral) and int(chosen.stop) > n_features:
        raise ValueError(f"columns={columns!r} runs past the end of X, which has {n_features} feature(s).")
    try:
        positions = np.arange(n_features)[chosen].flatten()
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"columns={columns!r} does not fit X, which has {n_features} feature(s). Give positions from 0, "
            "a slice of positions, or a list of names."
        ) from error
    if not len(positions):
        raise ValueError(f"columns={columns!r} selects none of the {n_features} feature(s) of X.")
    return positions


def _resolved(kernel: Kernel, X: np.ndarray, names: np.ndarray | None, weights: np.ndarray) -> Kernel:
    columns, gamma = _positions(kernel.columns, X.shape[1], names), kernel.gamma
    if gamma is None and kernel.kind == "rbf":
        gamma = _inverse_variance(X.take(columns, axis=1), weights)
    elif gamma is None:
        gamma = 1.0 if kernel.kind == "chi2" else 1 / len(columns)
    in_a_run = (np.diff(columns) == 1).all()
    return replace(
        kernel, columns=slice(int(columns[0]), int(columns[-1]) + 1) if in_a_run else columns, gamma=gamma
    )


def _inverse_variance(X: np.ndarray, weights: np.ndarray) -> float:
    shifted = X - X[weights.argmax()].astype(np.float64)
    shifted -= (weights / weights.sum()) @ shifted
    variance = np.average(np.einsum("ij,ij->i", shifted, shifted), weights=weights)
    check_variance(variance)
    return float(1 / variance) if variance > 1e-300 else 1.0


def _call(function: Callable, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    values = np.array(function(left, right), np.float64, order="C")
    if values.shape != (len(left), len(right)):
        raise ValueError(
            f"A callable kernel gave shape {values.shape} for tables of {len(left)} and {len(right)} rows. "
            "It must return one value for each pair of rows."
        )
    if not np.isfinite(values).all():
        raise ValueError("A callable kernel gave NaN or infinite values. Check it on these features.")
    return values


def _squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # Centred, or a large offset would cancel every digit. The product itself adds both squared norms.
    centre = right.mean(axis=1)
    left, right = left - centre, right - centre[:, None]
    left = np.column_stack([-2 * left, np.einsum("ij,ij->i", left, left), np.ones(len(left))])
    return left @ np.vstack([right, np.ones(right.shape[1]), np.einsum("ij,ij->j", right, right)])


def _decay(distances: np.ndarray, kernel: Kernel) -> np.ndarray:
    distances *= -(kernel.gamma or 1)
    return np.exp(np.clip(distances, _MIN_EXPONENT, 0, out=distances), out=distances)


def _of_products(products: np.ndarray, kernel: Kernel) -> np.ndarray:
    if kernel.kind == "linear":
        return products
    values = products.ravel()
    raise_in_place(values, float(kernel.gamma or 1), float(kernel.coef0), int(kernel.degree))
    return values.reshape(products.shape)


def _inverse_root(values: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(np.where(values > 0, values, np.inf))
