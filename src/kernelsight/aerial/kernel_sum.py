"""A GMKL machine's decision in 16-bit whole numbers, which is far quicker than BLAS on small batches."""

import numpy as np
from numba import njit

from kernelsight.lanes import LANES, load, multiply_add, spread, total
from kernelsight.learning.rbf_machine import RBFMachine
from kernelsight.learning.rounded_perceptron import RoundedLayer

_BATCH = 64  # rows whose exponents stay in the cache


class KernelSum:
    """A machine's `decision` on `(rows - mean) / scale`."""

    def __init__(self, machine: RBFMachine, mean: np.ndarray, scale: np.ndarray) -> None:
        self._used = used = np.flatnonzero(machine.weights)
        roots = np.sqrt(machine.weights[used])
        self._centre = (mean[used] + machine.centre * scale[used]).astype(np.float32)
        self._gain = (roots / scale[used]).astype(np.float32)
        spare = -len(machine.vectors) % LANES
        points = np.pad(machine.vectors, ((0, spare), (0, 0))) * (machine.step * roots).astype(np.float32)
        self._layer = RoundedLayer(2 * points.T, -np.einsum("ij,ij->i", points, points))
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
