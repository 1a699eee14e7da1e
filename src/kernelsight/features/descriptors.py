"""The 17 histograms of Kembhavi et al., as one matrix of bytes."""

from typing import Self

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from kernelsight.features.crops import (
    FEW,
    POINTS,
    PyramidDescriptor,
    batches,
    check_crops,
    consecutive_slices,
)
from kernelsight.features.geometric_blur import GeometricBlur
from kernelsight.features.phog import PHOG, finest_cells
from kernelsight.features.phow import PHOW
from kernelsight.parallel import one_blas_thread
from kernelsight.state import State

_PHOGS = (PHOG(180), PHOG(360))
_PARTS = {
    "PHOG-180": _PHOGS[0].slices,
    "PHOG-360": _PHOGS[1].slices,
    "PHOW-Gray": PHOW().slices,
    "PHOW-Color": PHOW().slices,
    "GB": GeometricBlur().slices,
}
_WIDTHS = [level.stop - level.start for levels in _PARTS.values() for level in levels]
_KERNELS = consecutive_slices([len(levels) for levels in _PARTS.values()])
_COLUMNS = consecutive_slices([levels[-1].stop for levels in _PARTS.values()])
# The mean byte of each PHOG level. Finer histograms are more peaked, so they need more headroom.
_MEAN_BYTES = (48, 36, 24, 16, 32, 24, 16, 10)
_PHOG_TOTALS = np.multiply(_MEAN_BYTES, _WIDTHS[:8])
_PHOG_SCALES = np.repeat(_PHOG_TOTALS, _WIDTHS[:8]).astype(np.float32)


class Descriptors(PyramidDescriptor):
    """PHOG-180, PHOG-360, PHOW-Gray, PHOW-Color and geometric blur: uint8 crops to uint8 (n, 20940).

    Attributes
    ----------
    slices, names : list
        The columns and the name of each of the 17 histograms.
    totals : ndarray
        Each histogram's sum: exact for words, and up to rounding for PHOG.
    """

    slices = consecutive_slices(_WIDTHS)
    names = [f"{name} L{level}" for name, levels in _PARTS.items() for level in range(len(levels))]  # noqa: RUF012
    has_words = np.arange(len(slices)) >= _KERNELS[2].start
    totals = np.concatenate([_PHOG_TOTALS, np.full(9, float(POINTS**2))])

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the three vocabularies."""
        crops, seed = check_crops(X), self.random_state
        pyramids = (
            PHOW(random_state=seed),
            PHOW(color=True, random_state=seed),
            GeometricBlur(random_state=seed),
        )
        with one_blas_thread():
            self.word_pyramids_ = [pyramid.fit(crops) for pyramid in pyramids]
        return self

    def transform(self, X: ArrayLike, needed: ArrayLike | None = None) -> np.ndarray:
        """Describe the crops. A descriptor with no histogram in the mask `needed` is left as zeros."""
        check_is_fitted(self)
        crops = check_crops(X)
        mask = np.ones(len(self.slices), bool) if needed is None else np.asarray(needed, bool)
        if mask.shape != (len(self.slices),):
            raise ValueError(
                f"needed must be a mask of {len(self.slices)} histograms, got shape {mask.shape}."
            )
        out = np.zeros((len(crops), self.slices[-1].stop), np.uint8)
        self.fill(out, crops, mask)
        return out

    def fill(self, out: np.ndarray, crops: np.ndarray, mask: np.ndarray) -> None:
        """`transform` without its checks, into the first columns of `out`, which are zeros."""
        wanted = [
            columns if mask[kernels].any() else None
            for kernels, columns in zip(_KERNELS, _COLUMNS, strict=True)
        ]
        phogs = [(phog, columns) for phog, columns in zip(_PHOGS, wanted[:2], strict=True) if columns]
        for rows, batch in batches(crops, FEW if any(wanted[2:]) else 4 * FEW):
            if phogs:
                cells = finest_cells(batch)
                for phog, columns in phogs:
                    _to_bytes(phog.pyramid(cells), _PHOG_SCALES[columns], out[rows], columns.start)
            for pyramid, word_columns in zip(self.word_pyramids_, wanted[2:], strict=True):
                if word_columns:
                    pyramid.count(batch, out[rows], word_columns.start)

    def get_state(self) -> State:
        check_is_fitted(self)
        return {
            "random_state": self.random_state,
            "words": [part.get_state() for part in self.word_pyramids_],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        descriptors = cls(state["random_state"])
        grey, color, blur = state["words"]
        pyramids = [PHOW.from_state(grey), PHOW.from_state(color), GeometricBlur.from_state(blur)]
        if any(pyramid.slices != _PARTS["GB"] for pyramid in pyramids):
            raise ValueError("The saved vocabularies have the wrong number of words.")
        descriptors.word_pyramids_ = pyramids
        return descriptors


@njit(cache=True)
def _to_bytes(values: np.ndarray, scales: np.ndarray, out: np.ndarray, start: int) -> None:
    for i in range(len(values)):
        row = out[i, start:]
        for k in range(len(scales)):
            row[k] = np.int32(min(values[i, k] * scales[k] + np.float32(0.5), np.float32(255)))
