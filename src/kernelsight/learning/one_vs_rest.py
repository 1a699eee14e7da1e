"""Labels, weights and one-vs-rest problems, as every kernel classifier here handles them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from kernelsight.learning.threads import parts

ClassWeight = Mapping[object, float] | str | None

_BLOCK_BYTES = 1 << 19


def encode_labels(
    y: np.ndarray, sample_weight: ArrayLike | None, class_weight: ClassWeight
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the classes, each sample's index into them, and its sample weight times its class weight."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    weights = sample_weights(sample_weight, len(y))
    if class_weight is not None:
        # "balanced" divides by each class's total weight, which may be 0.
        with np.errstate(divide="ignore"):
            by_class = compute_class_weight(class_weight, classes=classes, y=y, sample_weight=weights)
        weights = weights * np.where(weights > 0, by_class[codes], 0)
        _check_weights(weights, "class_weight")
    if np.ptp(codes[weights > 0]) == 0:
        raise ValueError("Only one class has samples of positive weight; a classifier needs two or more.")
    return classes, codes, weights


def sample_weights(sample_weight: ArrayLike | None, n_samples: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_samples)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}; give one weight a sample, {(n_samples,)}."
        )
    _check_weights(weights, "sample_weight")
    return weights


def _check_weights(weights: np.ndarray, name: str) -> None:
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(f"{name} has negative or non-finite values; use finite weights of 0 or more.")
    if not weights.any():
        raise ValueError(f"Every weight is zero after {name}; give some samples a positive weight.")


def merge_duplicates(X: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the distinct samples of positive weight, and their summed weights.

    They come in an order fixed by their values, so a fit cannot depend on the order of the samples,
    nor on whether one is repeated or weighted.
    """
    kept = np.flatnonzero(weights)
    width = X.shape[1] * X.itemsize
    table = np.empty((len(kept), width + 8), np.uint8)
    table[:, width:] = codes[kept, None].astype(np.float64).view(np.uint8)
    # In blocks, since fresh memory for whole copies of X would take longer than all the rest.
    blocks = parts(len(kept), 1 + _BLOCK_BYTES // width)
    for part in blocks:
        table[part, :width] = np.ascontiguousarray(X[kept[part]]).view(np.uint8)
    order = table.view(np.dtype((np.void, width + 8))).ravel().argsort(kind="stable")
    is_first = np.ones(len(kept), bool)
    for part in blocks:
        rows = table[order[part.start : part.stop + 1]]
        is_first[part.start + 1 : part.stop + 1] = (rows[1:] != rows[:-1]).any(axis=1)
    return kept[order[is_first]], np.bincount(is_first.cumsum() - 1, weights[kept[order]])


def thinned(signs: np.ndarray, step: int) -> np.ndarray:
    """One sample in every `step` of each side, in order."""
    return np.sort(np.concatenate([np.flatnonzero(side)[::step] for side in (signs > 0, signs < 0)]))


def count_problems(n_classes: int) -> int:
    return n_classes if n_classes > 2 else 1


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
