"""Trained weights applied in 16-bit whole numbers, of which a processor multiplies twice as many at once.

Each row of inputs and each column of weights is scaled to a length just under 2**15. So no product of two
can overflow 32 bits, and with 1,024 inputs rounding moves it by at most a thousandth of the two lengths'
product. Unlike with BLAS, a row's result does not depend on the other rows.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numba import njit

from kernelsight.lanes import LANES, aligned_zeros, load, multiply_add, store, total
from kernelsight.learning.perceptron import Perceptron
from kernelsight.shorts import SHORTS, add_pairs, as_lanes, load_shorts, no_sums

_LENGTH = np.float32(32000)
# So many rows by `SHORTS` columns are summed in registers.
_ROWS = 4
_ROWS_IN_CACHE = 16 * _ROWS


class RoundedLayer:
    """`max(X @ weights + biases, least)`, in float32. `terms` is the layer as `forward` takes it."""

    def __init__(self, weights: np.ndarray, biases: np.ndarray, least: float = -np.inf) -> None:
        inputs, outputs = weights.shape
        # Panels of `SHORTS` outputs, with the weights of two inputs side by side.
        panels = aligned_zeros((-(-outputs // SHORTS), -(-inputs // 2), 2 * SHORTS), np.int16)
        units = _round_columns(np.ascontiguousarray(weights, np.float32), panels)
        self.terms = inputs, panels, units, np.array(biases, np.float32), np.float32(least)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return _apply(np.ascontiguousarray(X, np.float32), *self.terms)


class RoundedPerceptron(Perceptron):
    """A perceptron that has finished learning."""

    @cached_property
    def terms(self) -> tuple[Any, ...]:
        *hidden, last = self.layers
        return (*(RoundedLayer(*layer, least=0).terms for layer in hidden), RoundedLayer(*last).terms)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.last_layers(X)[1]

    def last_layers(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last hidden layer's values, and the outputs."""
        return forward(np.ascontiguousarray(X, np.float32), self.terms)


@njit(cache=True, nogil=True, error_model="numpy")
def _round_columns(weights: np.ndarray, panels: np.ndarray) -> np.ndarray:
    gains = np.zeros(weights.shape[1], np.float32)
    for k in range(len(weights)):
        for c in range(len(gains)):
            gains[c] += weights[k, c] * weights[k, c]
    for c in range(len(gains)):
        gains[c] = _gain(gains[c])
    for first in range(0, len(gains), SHORTS):
        part = gains[first : first + SHORTS]
        for k in range(len(weights)):
            row, pairs = weights[k, first:], panels[first // SHORTS, k // 2, k % 2 :]
            for c in range(len(part)):
                pairs[2 * c] = _whole(row[c] * part[c])
    for c in range(len(gains)):
        gains[c] = 1 / gains[c]
    return gains


@njit(cache=True, forceinline=True, error_model="numpy")
def _gain(squared_length: Any) -> Any:
    return _LENGTH / np.sqrt(squared_length + np.float32(1e-20))


@njit(cache=True, forceinline=True)
def _whole(value: Any) -> Any:
    return np.int16(np.int32(np.rint(value)))


@njit(cache=True, nogil=True)
def forward(X: np.ndarray, terms: Any) -> tuple[np.ndarray, np.ndarray]:
    """`last_layers`, for compiled code."""
    hidden = X
    for layer in terms:
        hidden, X = X, _apply(X, *layer)
    return hidden, X


@njit(cache=True, nogil=True, error_model="numpy")
def _apply(
    X: np.ndarray, inputs: int, panels: np.ndarray, units: np.ndarray, biases: np.ndarray, least: float
) -> np.ndarray:
    if X.shape[1] != inputs:
        raise ValueError("The model takes another number of values. Train it again.")
    out, sums = np.empty((len(X), len(biases)), np.float32), np.empty((_ROWS, SHORTS), np.float32)
    rest, whole_lanes = np.zeros(LANES, np.float32), inputs - inputs % LANES
    rows = np.empty((_ROWS_IN_CACHE, 2 * panels.shape[1]), np.int16)  # what is left unset meets zero weights
    row_units = np.empty(_ROWS_IN_CACHE, np.float32)
    for top in range(0, len(X), _ROWS_IN_CACHE):
        held = min(len(X) - top, _ROWS_IN_CACHE)
        for row in range(held):
            source, target = X[top + row], rows[row]
            for k in range(whole_lanes, inputs):
                rest[k - whole_lanes] = source[k]
            squares = load(rest, 0) * load(rest, 0)
            for k in range(0, whole_lanes, LANES):
                squares = multiply_add(load(source, k), load(source, k), squares)
            gain = _gain(total(squares))
            row_units[row] = 1 / gain
            for k in range(inputs):
                target[k] = _whole(source[k] * gain)
        for first in range(0, len(biases), SHORTS):
            scales, offsets = units[first : first + SHORTS], biases[first:]
            for row in range(held):
                if row % _ROWS == 0:
                    _multiply(rows[row:], panels[first // SHORTS], sums)
                summed, unit, values = sums[row % _ROWS], row_units[row], out[top + row, first:]
                for c in range(len(scales)):
                    values[c] = max(summed[c] * unit * scales[c] + offsets[c], least)
    return out


@njit(cache=True, forceinline=True)
def _multiply(rows: np.ndarray, panel: np.ndarray, sums: np.ndarray) -> None:
    """The first `_ROWS` rows times a panel."""
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = no_sums()
    for pair in range(len(panel)):
        left, right = load_shorts(panel, 2 * pair * SHORTS), load_shorts(panel, (2 * pair + 1) * SHORTS)
        a, pitch = 2 * pair, rows.shape[1]
        b, c, d = a + pitch, a + 2 * pitch, a + 3 * pitch
        a0, a1 = add_pairs(rows, a, left, a0), add_pairs(rows, a, right, a1)
        b0, b1 = add_pairs(rows, b, left, b0), add_pairs(rows, b, right, b1)
        c0, c1 = add_pairs(rows, c, left, c0), add_pairs(rows, c, right, c1)
        d0, d1 = add_pairs(rows, d, left, d0), add_pairs(rows, d, right, d1)
    for k, summed in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
        store(sums, k * LANES, as_lanes(summed))
