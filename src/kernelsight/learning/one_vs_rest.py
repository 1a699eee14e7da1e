"""Labels, weights and one-vs-rest problems, as every kernel classifier here handles them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

ClassWeight = Mapping[object, float] | str | None


def encode_labels(
    y: np.ndarray, sample_weight: ArrayLike | None, class_weight: ClassWeight
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the classes, each sample's index into them, and its sample weight times its class weight."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    weights = np.ones(len(y))
    if sample_weight is not None:
        weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weights.shape != y.shape:
            raise ValueError(f"sample_weight has shape {weights.shape}; give one weight a sample, {y.shape}.")
    _check_weights(weights, codes, "sample_weight")
    if class_weight is not None:
        # "balanced" divides by each class's total weight, which may be 0.
        with np.errstate(divide="ignore"):
            by_class = compute_class_weight(class_weight, classes=classes, y=y, sample_weight=weights)
        weights = weights * np.where(weights > 0, by_class[codes], 0)
        _check_weights(weights, codes, "class_weight")
    return classes, codes, weights


def _check_weights(weights: np.ndarray, codes: np.ndarray, name: str) -> None:
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(f"{name} has negative or non-finite values; use finite weights of 0 or more.")
    if not weights.any():
        raise ValueError(f"Every weight is zero after {name}; give some samples a positive weight.")
    if np.ptp(codes[weights > 0]) == 0:
        raise ValueError("Only one class has samples of positive weight; a classifier needs two or more.")


def merge_duplicates(X: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the distinct samples of positive weight, and their summed weights.

    They come in an order fixed by their values, so a fit cannot depend on the order of the samples,
    nor on whether one is repeated or weighted.
    """
    kept = np.flatnonzero(weights)
    table = np.empty((len(kept), X.shape[1] + 1), X.dtype)
    table[:, :-1], table[:, -1] = X[kept], codes[kept]
    records = table.view(np.dtype((np.void, table.strides[0]))).ravel()
    _, first, group = np.unique(records, return_index=True, return_inverse=True)
    return kept[first], np.bincount(group, weights[kept])


def problem_signs(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Targets in {-1, 1} of shape (n_problems, n_samples): one problem a class, or one for two classes."""
    positives = np.arange(n_classes) if n_classes > 2 else np.array([1])
    return np.where(codes == positives[:, None], 1.0, -1.0)


def dual_bounds(signs: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solver's lower and upper bounds, where `costs` is C times each sample's weight."""
    return np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)


def stack_decisions(decisions: list[np.ndarray]) -> np.ndarray:
    """Join the problems' decision values in the shape that scikit-learn expects."""
    return decisions[0] if len(decisions) == 1 else np.column_stack(decisions)


def decide(decisions: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The labels that stacked decision values stand for."""
    return classes[(decisions > 0).astype(int) if decisions.ndim == 1 else decisions.argmax(axis=1)]
