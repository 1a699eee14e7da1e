"""One mapping from 16-bit or floating-point pixels to 8 bits, for a whole sequence."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_SAMPLES_PER_IMAGE = 250_000
_OUTLIER_PERCENT = 0.05
_ROWS_AT_ONCE = 256


class IntensityScale(NamedTuple):
    """The source values that become 0 and 256."""

    black: float
    white: float

    @classmethod
    def fit(cls, images: Iterable[np.ndarray]) -> "IntensityScale":
        samples = [image.ravel()[:: image.size // _SAMPLES_PER_IMAGE | 1].astype(float) for image in images]
        values = np.concatenate([np.empty(0), *samples])
        values = values[np.isfinite(values)]
        # No-data borders and saturated pixels sit at the extremes, and must not set the range.
        inner = values[(values > values.min(initial=np.inf)) & (values < values.max(initial=-np.inf))]
        values = inner if inner.size else values
        if not values.any():
            return cls(0.0, 1.0)
        low, high = np.percentile(values, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT]).tolist()
        if low >= 0 and high > 0:
            # Data that fills its bit depth is only shifted, so that it equals its 8-bit twin.
            full_range = 2.0 ** np.ceil(np.log2(high)).item()
            if high - low >= full_range / 4 or high == low:
                return cls(0.0, full_range)
        headroom = (high - low) / 8 or 1.0
        return cls(low - headroom, high + headroom)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        result = np.empty(pixels.shape, np.uint8)
        for top in range(0, len(pixels), _ROWS_AT_ONCE):  # a giant image has no room for a float copy
            rows = slice(top, top + _ROWS_AT_ONCE)
            levels = pixels[rows].astype(np.result_type(pixels.dtype, np.float32))
            np.clip(levels, self.black, self.white, out=levels)
            levels -= self.black
            levels *= 256 / (self.white - self.black)
            result[rows] = np.minimum(np.nan_to_num(levels, copy=False), 255)
        return result
