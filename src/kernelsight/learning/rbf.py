"""The kernel exp(-|a - b|^2) as one matrix product and one vectorised exponential."""

import numpy as np
from numpy.typing import DTypeLike

from kernelsight.learning.row_cache import BLOCK_ROWS
from kernelsight.learning.threads import parts, share

# Float32 pays only from this many samples, and its rounding error in a decision value grows with C.
FLOAT32_FROM = FLOAT32_MAX_COST = 1000
# The product's rounding error is about eps * |a|^2, so float32 is kept to points near the origin.
FLOAT32_SQUARED_NORM = 200.0
# Below exp(-60) nothing matters, and denormal numbers would slow all later arithmetic.
_MIN_EXPONENT = -60.0
_BLOCK_VALUES = 1 << 20


class RBF:
    """Kernel values against fixed `points`, which the caller has centred and scaled by sqrt(gamma).

    `dtype` is the least precision wanted: float64 is used whenever float32 would be inaccurate.
    """

    def __init__(self, points: np.ndarray, dtype: DTypeLike = np.float64) -> None:
        norms = np.einsum("ij,ij->i", points, points)
        self.dtype = np.dtype(dtype if norms.max(initial=0) <= FLOAT32_SQUARED_NORM else np.float64)
        self._points = points
        self._right = self._extended(points)
        self._right[:, -2:] = -self._right[:, :-3:-1] / 2

    def write_rows(self, samples: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> None:
        """Rows of the points' own kernel matrix: a source for `RowCache`."""

        def write(part: slice) -> None:
            rows[slots[part]] = self.against(self._points[samples[part]])

        share(write, parts(len(samples), BLOCK_ROWS // 2), len(samples) * rows.shape[1])
        rows[slots, samples] = 1

    def against(self, queries: np.ndarray) -> np.ndarray:
        """Kernel values of shape (n_queries, n_points)."""
        left = self._extended(queries)
        left *= 2
        exponent = left @ self._right.T
        np.clip(exponent, _MIN_EXPONENT, 0, out=exponent)
        return np.exp(exponent, out=exponent)

    def dot(self, queries: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """`against(queries) @ coefficients`, in bounded memory."""
        coefficients = coefficients.astype(self.dtype)
        result = np.empty(len(queries))
        for part in parts(len(queries), max(256, _BLOCK_VALUES // max(1, len(coefficients)))):
            result[part] = self.against(queries[part]) @ coefficients
        return result

    def _extended(self, points: np.ndarray) -> np.ndarray:
        """Append |a|^2 and 1, so that the product itself adds both squared norms."""
        extended = np.empty((len(points), points.shape[1] + 2), self.dtype)
        body = extended[:, :-2]
        # Anything this far out has a kernel value of 0; the limit keeps its square finite.
        np.clip(points, -1e15, 1e15, out=body)
        extended[:, -2] = np.einsum("ij,ij->i", body, body)
        extended[:, -1] = 1
        return extended
