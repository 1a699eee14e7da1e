"""Checks on what a user gives the incremental classifier."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernelsight.learning.kernels import Kernel, KernelSet


def checked_ids(ids: ArrayLike) -> np.ndarray:
    values = np.asarray(list(ids) if isinstance(ids, set) else ids).ravel()
    if len(values) and values.dtype.kind not in "iu":
        raise ValueError(f"Ids are whole numbers from sample_ids_, not values of type {values.dtype}.")
    return values.astype(np.int64)


def checked_weights(
    sample_weight: ArrayLike | None, labels: np.ndarray, class_weight: Mapping[Any, float] | None
) -> np.ndarray:
    """Each sample's weight times its class's. Unlike a batch, a stream may lack any of the classes."""
    weights = np.ones(len(labels)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    if weights.shape != labels.shape:
        raise ValueError(
            f"sample_weight has shape {weights.shape}; give one weight a sample, {labels.shape}."
        )
    if class_weight is not None:
        if not isinstance(class_weight, Mapping):
            raise ValueError(
                f"class_weight must be a dict, not {class_weight!r}: a balance shifts with every sample. "
                "sklearn.utils.compute_class_weight gives weights from typical labels."
            )
        if class_weight and all(isinstance(key, str) != isinstance(labels[0], str) for key in class_weight):
            raise ValueError(
                f"class_weight has keys such as {next(iter(class_weight))!r}, but the labels are like "
                f"{labels[:1].tolist()[0]!r}. Give both as text, or both as numbers."
            )
        weights = weights * [class_weight.get(label, 1) for label in labels.tolist()]
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError("sample_weight or class_weight has negative or non-finite values; use 0 or more.")
    return weights


def fixed_weights(weighting: str | ArrayLike, n_kernels: int) -> np.ndarray | None:
    """None if the weights are to be learned."""
    if not isinstance(weighting, str):
        return _given_weights(weighting, n_kernels)
    if weighting not in ("learned", "uniform"):
        raise ValueError(f"weighting must be 'learned', 'uniform' or an array, not {weighting!r}.")
    return np.full(n_kernels, 1 / n_kernels) if weighting == "uniform" else None


def _given_weights(values: ArrayLike, n_kernels: int) -> np.ndarray:
    array = np.array(values)
    if array.dtype.kind not in "iuf" or array.shape != (n_kernels,):
        raise ValueError(
            f"weighting must be numbers, one for each of the {n_kernels} kernels, not {values!r}."
        )
    if not (np.isfinite(array).all() and array.min() >= 0 and array.any()):
        raise ValueError(f"weighting must be finite, 0 or more, and not all 0; got {values!r}.")
    return array.astype(np.float64)


def fit_kernels(kernels: Any, X: np.ndarray, names: np.ndarray | None, weights: np.ndarray) -> KernelSet:
    fitted = KernelSet.fit(kernels, X, names, weights)
    by_trace = np.array([kernel.normalize == "trace" for kernel in fitted.kernels])
    if by_trace.any():
        # A kernel without a trace so far would dwarf the normalised ones once its features appear.
        blank = fitted.diagonal(X) @ weights == 0
        fixed = np.array([kernel.scale for kernel in fitted.kernels])
        fitted.scales[by_trace & blank] *= (fitted.scales / fixed)[by_trace & ~blank].min(initial=1)
    return fitted


def warn_of_blind_widths(kernels: Any) -> None:
    """For a stream that starts with one sample, which has no variance to take a `gamma` from."""
    listed = [kernels] if isinstance(kernels, Kernel) else kernels
    if listed is None or any(kernel.kind == "rbf" and kernel.gamma is None for kernel in listed):
        warnings.warn(
            "The first batch fixes the RBF widths, and one sample cannot show the data's scale. "
            "Start with more samples, or give gamma, as in Kernel('rbf', gamma=0.5).",
            stacklevel=4,
        )
