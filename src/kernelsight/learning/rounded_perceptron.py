"""A trained perceptron in 16-bit whole numbers, of which a processor multiplies twice as many at once.

Each row of inputs and each column of weights is scaled to a length just under 2**15. So no product of two
can overflow 32 bits, and with 1,024 inputs rounding moves it by at most a thousandth of the two lengths'
product. Unlike with BLAS, a row's result does not depend on the other rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from kernelsight.lanes import LANES, aligned_zeros, load, multiply_add, spread, total
from kernelsight.learning.perceptron import Perceptron

_LENGTH = np.float32(32000)
# The sums that stay in registers.
_ROWS, _COLUMNS = 4, 32
_ROWS_IN_CACHE = 16 * _ROWS


class RoundedPerceptron:
    """A copy, which does not follow further training. Each layer has a multiple of 16 inputs."""

    def __init__(self, network: Perceptron) -> None:
        if any(size % LANES for size in network.sizes[:-1]):
            raise ValueError(f"Layers need multiples of {LANES} inputs, but have sizes {network.sizes}.")
        self.layers = tuple(_rounded_layer(*layer) for layer in network.layers)
        self._inputs = network.sizes[0]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.last_layers(X)[1]

    def last_layers(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last hidden layer's values, and the outputs."""
        if X.shape[1] != self._inputs:
            raise ValueError(f"The network takes {self._inputs} inputs, not {X.shape[1]}.")
        return forward(np.ascontiguousarray(X, np.float32), self.layers)


def _rounded_layer(weights: np.ndarray, biases: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Panels of `_COLUMNS` outputs, with the weights of two inputs in each word; their units; the biases."""
    inputs, outputs = weights.shape
    panels = aligned_zeros((-(-outputs // _COLUMNS), inputs // 2, _COLUMNS)).view(np.int32)
    return panels, _round_columns(weights, panels.view(np.int16)), biases.copy()


@njit(cache=True, nogil=True, error_model="numpy")
def _round_columns(weights: np.ndarray, panels: np.ndarray) -> np.ndarray:
    gains = np.zeros(weights.shape[1], np.float32)
    for k in range(len(weights)):
        for c in range(len(gains)):
            gains[c] += weights[k, c] * weights[k, c]
    for c in range(len(gains)):
        gains[c] = _gain(gains[c])
    for first in range(0, len(gains), _COLUMNS):
        part = gains[first : first + _COLUMNS]
        for k in range(0, len(weights), 2):
            even, odd, pairs = weights[k, first:], weights[k + 1, first:], panels[first // _COLUMNS, k // 2]
            for c in range(len(part)):
                pairs[2 * c], pairs[2 * c + 1] = _whole(even[c] * part[c]), _whole(odd[c] * part[c])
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
def forward(X: np.ndarray, layers: Any) -> tuple[np.ndarray, np.ndarray]:
    """`last_layers` for compiled code, without its check."""
    hidden = X
    for depth in range(len(layers)):
        panels, units, biases = layers[depth]
        least = np.float32(0 if depth < len(layers) - 1 else -np.inf)
        hidden, X = X, _layer(X, panels, units, biases, least)
    return hidden, X


@njit(cache=True, nogil=True, error_model="numpy")
def _layer(
    X: np.ndarray, panels: np.ndarray, units: np.ndarray, biases: np.ndarray, least: float
) -> np.ndarray:
    count, inputs = X.shape
    out, sums = np.empty((count, len(biases)), np.float32), np.empty((_ROWS, _COLUMNS), np.int32)
    rows, row_units = np.empty((_ROWS_IN_CACHE, inputs), np.int16), np.empty(_ROWS_IN_CACHE, np.float32)
    for top in range(0, count, _ROWS_IN_CACHE):
        held = min(count - top, _ROWS_IN_CACHE)
        for row in range(held):
            source, target, squares = X[top + row], rows[row], spread(0)
            for k in range(0, inputs, LANES):
                squares = multiply_add(load(source, k), load(source, k), squares)
            gain = _gain(total(squares))
            row_units[row] = 1 / gain
            for k in range(inputs):
                target[k] = _whole(source[k] * gain)
        for first in range(0, len(biases), _COLUMNS):
            scales, offsets = units[first : first + _COLUMNS], biases[first:]
            for row in range(held):
                if row % _ROWS == 0:
                    _multiply(rows[row:], panels[first // _COLUMNS], sums)
                summed, unit, values = sums[row % _ROWS], row_units[row], out[top + row, first:]
                for c in range(len(scales)):
                    values[c] = max(np.float32(summed[c]) * unit * scales[c] + offsets[c], least)
    return out


@intrinsic
def _multiply(_: Any, rows: Any, panel: Any, sums: Any) -> Any:
    """The first `_ROWS` rows times a panel, in the form that LLVM turns into paired multiply-adds."""
    word = ir.IntType(32)
    words, halves = ir.VectorType(word, _COLUMNS), ir.VectorType(ir.IntType(16), 2 * _COLUMNS)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        pairs = builder.extract_value(right.shape, 0)

        def address(array: Any, kind: Any, offset: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, kind.as_pointer()), [offset])

        def widened(vector: Any) -> Any:
            return builder.sext(builder.bitcast(vector, halves), ir.VectorType(word, 2 * _COLUMNS))

        totals = [cgutils.alloca_once_value(builder, words(None)) for _ in range(_ROWS)]
        with cgutils.for_range(builder, pairs) as loop:
            weights = widened(builder.load(address(right, words, loop.index), align=4))
            for row, summed in enumerate(totals):
                offset = builder.add(builder.mul(pairs, pairs.type(row)), loop.index)
                pair = builder.insert_element(words(None), builder.load(address(left, word, offset)), word(0))
                products = builder.mul(widened(builder.shuffle_vector(pair, pair, words(None))), weights)
                even, odd = (
                    builder.shuffle_vector(products, products, words(list(range(half, 2 * _COLUMNS, 2))))
                    for half in (0, 1)
                )
                builder.store(builder.add(builder.load(summed), builder.add(even, odd)), summed)
        for row, summed in enumerate(totals):
            builder.store(builder.load(summed), address(out, words, word(row)), align=4)

    return types.void(rows, panel, sums), lower
