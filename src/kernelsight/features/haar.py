"""Upright and 45-degree Haar features of batches of patches, on integral images."""

import numpy as np
from numpy.typing import ArrayLike

from kernelsight.features.haar_pool import all_fit, enumerate_pool
from kernelsight.features.haar_values import HaarColumns, haar_values
from kernelsight.features.patches import PatchDescriptor, check_counts, check_patches
from kernelsight.state import State

# The pool grows with the fourth power of the side: this is 13 million features.
_MAX_POOL_PIXELS = 64 * 64


class Haar(PatchDescriptor):
    """Haar features of grey patches: (n, height, width) to float32 (n, n_features).

    A value is the mean of a feature's marked pixels less the mean of its other pixels. The whole pool
    takes 1 to 2 MB a patch, so choose from it with `CascadeClassifier(features=Haar())`, which never
    holds those values.

    Parameters
    ----------
    features : array of shape (k,) or (k, 5), optional
        The features to compute, as indices into the pool or as rows of `rectangles()`. By default, all.
    pool : {"half", "whole"}
        "half" is the pool of Liang et al., which leaves the right of a symmetric object out: 244,162
        features at the default size, against 460,520.
    patch_shape : (height, width)
    normalize : bool
        Divide by each patch's standard deviation, so that contrast has no effect.
    """

    def __init__(
        self,
        features: ArrayLike | None = None,
        pool: str = "half",
        patch_shape: tuple[int, int] = (32, 24),
        normalize: bool = True,
    ) -> None:
        self.features = features
        self.pool = pool
        self.patch_shape = patch_shape
        self.normalize = normalize

    def transform(self, X: ArrayLike) -> np.ndarray:
        rectangles = self.rectangles()
        return haar_values(rectangles, self._check_patches(X), bool(self.normalize))

    def rectangles(self) -> np.ndarray:
        """The features as int16 rows `(shape, x, y, dx, dy)`; see `haar_pool`."""
        if np.shape(self.patch_shape) != (2,):
            raise ValueError(f"patch_shape must be (height, width), got {self.patch_shape!r}.")
        height, width = self.patch_shape
        check_counts(height=height, width=width)
        if self.features is None:
            return self._pool()
        features = np.asarray(self.features)
        if (features.size and features.dtype.kind not in "iu") or features.shape[1:] not in ((), (5,)):
            raise ValueError("features must be integers: pool indices, or rows of (shape, x, y, dx, dy).")
        if features.ndim == 2:
            if not all_fit(features, height, width):
                raise ValueError(f"Some features don't fit patch_shape={self.patch_shape}.")
            return features.astype(np.int16)
        pool = self._pool()
        if features.ndim == 0 or ((features < 0) | (features >= len(pool))).any():
            raise ValueError(f"features must list indices from 0 to {len(pool) - 1} of the {self.pool} pool.")
        return pool[features.astype(np.intp)]

    def select(self, indices: ArrayLike) -> "Haar":
        """A transformer for these of the present features, which no longer needs the pool."""
        return Haar(self.rectangles()[np.asarray(indices)], self.pool, self.patch_shape, self.normalize)

    def columns(self, X: ArrayLike) -> HaarColumns:
        """The result of `transform`, to be computed a few features at a time."""
        return HaarColumns(self.rectangles(), self._check_patches(X), bool(self.normalize))

    def get_state(self) -> State:
        features = None if self.features is None else self.rectangles()
        return self.get_params() | {"features": features, "patch_shape": [int(n) for n in self.patch_shape]}

    def _pool(self) -> np.ndarray:
        height, width = self.patch_shape
        if self.pool not in ("half", "whole"):
            raise ValueError(f"pool must be 'half' or 'whole', got {self.pool!r}.")
        if height * width > _MAX_POOL_PIXELS:
            raise ValueError(f"The pool is limited to patches of {_MAX_POOL_PIXELS} pixels. Shrink them.")
        return enumerate_pool(height, width, self.pool == "half")

    def _check_patches(self, X: ArrayLike) -> np.ndarray:
        patches = check_patches(X)
        if patches.shape[1:] != tuple(self.patch_shape):
            raise ValueError(
                f"Patches have shape {patches.shape[1:]}, but patch_shape is {tuple(self.patch_shape)}. "
                "Resize them or set patch_shape=(height, width)."
            )
        return patches
