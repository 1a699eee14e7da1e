"""Trained weights applied in 16-bit integers, which takes a fraction of the time of BLAS on small batches.

Each row and each column is scaled to a length that just fits, so no sum overflows, and a result is good to
about a ten-thousandth of the product of their lengths. It does not depend on the rest of its batch.
"""

from functools import cached_property

import numpy as np
from numba import njit

from kernelsight.lanes import LANES, aligned_zeros, floor, load, multiply_add, spread, store, total
from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.rbf_machine import RBFMachine
from kernelsight.shorts import SHORTS, add_pairs, as_lanes, as_shorts, load_shorts, no_sums

_LENGTH = 32_000
_TOGETHER = 4  # rows that share each load of weights
_BATCH = 64  # rows that stay in the cache while all weights pass


class Layer:
    """`max(rows @ weights + biases, least)`, in float32."""

    def __init__(self, weights: np.ndarray, biases: np.ndarray, least: float = -np.inf) -> None:
        (self._inputs, self._outputs), self._least = weights.shape, least
        spare = -self._outputs % SHORTS
        weights = np.pad(weights, ((0, self._inputs % 2), (0, spare)))
        units = np.sqrt(np.einsum("ij,ij->j", weights, weights)) / _LENGTH + 1e-30
        pairs = (
            np.rint(weights / units)
            .astype(np.int16)
            .reshape(len(weights) // 2, 2, len(units) // SHORTS, SHORTS)
        )
        self._weights = aligned_zeros((pairs.shape[2], len(pairs), SHORTS, 2), np.int16)
        self._weights[:] = pairs.transpose(2, 0, 3, 1)
        self._terms = np.array([units, np.pad(biases, (0, spare))], np.float32)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if rows.shape[1] != self._inputs:  # the kernel checks no bounds
            raise ValueError(f"The model expects {self._inputs} values, not {rows.shape[1]}. Train it again.")
        out = np.empty((len(rows) + -len(rows) % _TOGETHER, self._terms.shape[1]), np.float32)
        _apply(np.ascontiguousarray(rows, np.float32), self._weights, self._terms, self._least, out)
        return out[: len(rows), : self._outputs]


class Network(Perceptron):
    """A perceptron that has finished learning."""

    def __call__(self, X: np.ndarray) -> np.ndarray:
        for layer in self._packed:
            X = layer(X)
        return X

    @cached_property
    def _packed(self) -> list[Layer]:
        return [*(Layer(*each, least=0.0) for each in self.layers[:-1]), Layer(*self.layers[-1])]


class KernelSum:
    """A machine's `decision` on `(rows - mean) / scale`."""

    def __init__(self, machine: RBFMachine, mean: np.ndarray, scale: np.ndarray) -> None:
        self._used = used = np.flatnonzero(machine.weights)
        roots = np.sqrt(machine.weights[used])
        self._centre = (mean[used] + machine.centre * scale[used]).astype(np.float32)
        self._gain = (roots / scale[used]).astype(np.float32)
        spare = -len(machine.vectors) % SHORTS
        points = np.pad(machine.vectors, ((0, spare), (0, 0))) * (machine.step * roots).astype(np.float32)
        self._layer = Layer(2 * points.T, -np.einsum("ij,ij->i", points, points))
        self._coefficients = np.pad(machine.coefficients, (0, spare)).astype(np.float32)
        self._intercept = machine.intercept

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        queries = (rows.take(self._used, axis=1) - self._centre) * self._gain
        squares, sums = np.einsum("ij,ij->i", queries, queries), np.empty(len(rows))
        for start in range(0, len(rows), _BATCH):
            part = slice(start, start + _BATCH)
            _sum_exponentials(self._layer(queries[part]), squares[part], self._coefficients, sums[part])
        return sums + self._intercept


@njit(cache=True, nogil=True)
def _sum_exponentials(
    exponents: np.ndarray, less: np.ndarray, coefficients: np.ndarray, out: np.ndarray
) -> None:
    """exp(x) is the 32nd power of a short series for exp(x / 32). Below exp(-32) nothing matters."""
    for n in range(len(out)):
        summed = spread(0)
        for i in range(0, len(coefficients), LANES):
            x = max((load(exponents, n * len(coefficients) + i) - less[n]) * (1 / 32), -1)
            value = multiply_add(
                x, multiply_add(x, multiply_add(x, multiply_add(x, 1 / 24, 1 / 6), 0.5), 1), 1
            )
            for _ in range(5):
                value *= value
            summed = multiply_add(value, load(coefficients, i), summed)
        out[n] = total(summed)


@njit(cache=True, nogil=True, error_model="numpy")
def _apply(rows: np.ndarray, weights: np.ndarray, terms: np.ndarray, least: float, out: np.ndarray) -> None:
    (blocks, pairs), width = weights.shape[:2], out.shape[1]
    pitch = (rows.shape[1] + SHORTS - 1) // SHORTS * SHORTS
    line, whole, units = (
        np.zeros(pitch, np.float32),
        np.zeros((_BATCH, pitch), np.int16),
        np.zeros(_BATCH, np.float32),
    )
    for first in range(0, len(rows), _BATCH):
        count = min(_BATCH, len(rows) - first)
        for n in range(count):
            row, squares = rows[first + n], spread(1e-30)
            for i in range(len(row)):
                line[i] = row[i]
            for i in range(0, pitch, SHORTS):
                a, b = load(line, i), load(line, i + LANES)
                squares += multiply_add(a, a, b * b)
            units[n] = np.sqrt(total(squares)) / _LENGTH
            scale = 1 / units[n]
            for i in range(0, pitch, SHORTS):
                a, b = (
                    multiply_add(load(line, i), scale, 0.5),
                    multiply_add(load(line, i + LANES), scale, 0.5),
                )
                store(whole, n * pitch + i, as_shorts(floor(a), floor(b)))
        for block in range(blocks):
            for n in range(0, count, _TOGETHER):
                a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = no_sums()
                for pair in range(pairs):
                    at = (block * pairs + pair) * 2 * SHORTS
                    w0, w1, at = (
                        load_shorts(weights, at),
                        load_shorts(weights, at + SHORTS),
                        n * pitch + 2 * pair,
                    )
                    a0, a1 = add_pairs(whole, at, w0, a0), add_pairs(whole, at, w1, a1)
                    b0, b1 = add_pairs(whole, at + pitch, w0, b0), add_pairs(whole, at + pitch, w1, b1)
                    c0, c1 = (
                        add_pairs(whole, at + 2 * pitch, w0, c0),
                        add_pairs(whole, at + 2 * pitch, w1, c1),
                    )
                    d0, d1 = (
                        add_pairs(whole, at + 3 * pitch, w0, d0),
                        add_pairs(whole, at + 3 * pitch, w1, d1),
                    )
                for k, sums in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
                    column = block * SHORTS + k % 2 * LANES
                    value = multiply_add(
                        as_lanes(sums) * units[n + k // 2], load(terms, column), load(terms, width + column)
                    )
                    store(out, (first + n + k // 2) * width + column, max(value, least))
