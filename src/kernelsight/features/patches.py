"""What the patch descriptors share: their input and their scikit-learn interface."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from kernelsight.state import State


class PatchDescriptor(TransformerMixin, BaseEstimator):
    """A transformer of grey patches that learns nothing, so `transform` needs no `fit`."""

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the parameters against the patches."""
        self.transform(check_patches(X)[:0])
        return self

    def get_state(self) -> State:
        return self.get_params()

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def check_patches(X: ArrayLike) -> np.ndarray:
    """Return finite, contiguous patches of shape (n, height, width), as uint8 or float32."""
    patches = np.asarray(X)
    if patches.ndim != 3:
        raise ValueError(
            f"Expected grey patches of shape (n, height, width), got {patches.shape}. "
            "Convert colour to grey, and pass a single patch as patch[None]."
        )
    if patches.dtype.kind not in "buif":
        raise ValueError(f"Patches must hold real numbers, got dtype {patches.dtype}.")
    if patches.dtype == np.uint8:
        return np.ascontiguousarray(patches)
    patches = np.ascontiguousarray(patches, dtype=np.float32)
    if not np.isfinite(patches).all():
        raise ValueError("Patches contain NaN or infinity. Fill those pixels or drop the patches.")
    return patches


def check_counts(**counts: Any) -> None:
    """Refuse any value that is not a positive integer."""
    for name, value in counts.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise ValueError(f"{name} must be a positive integer, got {value!r}.")
