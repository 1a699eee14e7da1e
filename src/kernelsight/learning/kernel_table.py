"""Every base kernel between all the samples that an incremental model holds."""

import numpy as np
from numba import njit

from kernelsight.learning.kernel_stack import DenseStack
from kernelsight.learning.row_cache import add_rows


class KernelTable:
    """Kernel `k` between slots `i` and `j` is `scales[k] * values[k, i, j]`.

    With the scales apart, whole-numbered kernels fit in float32 without error, which halves both the memory
    and the time of an update. Idle slots hold finite leftovers.
    """

    def __init__(self, values: np.ndarray, scales: np.ndarray) -> None:
        self.values, self.scales = values, scales

    def write(self, slots: np.ndarray, rows: np.ndarray) -> None:
        """Set rows and columns from kernel values of shape (n_kernels, len(slots), n_leading_slots)."""
        _write(self.values, slots, rows, self.scales)

    def apply(self, vector: np.ndarray, kernels: np.ndarray) -> np.ndarray:
        """`K_k @ vector` for these kernels, of shape (len(kernels), n_slots)."""
        samples = np.flatnonzero(vector)
        total = np.zeros((len(kernels), len(vector)))
        _apply(self.values, kernels, samples, vector[samples], self.scales, total)
        return total

    def apply_at(self, vector: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Every `K_k @ vector` at a few slots, of shape (n_kernels, len(slots))."""
        return (self.values[:, slots] @ vector) * self.scales[:, None]

    def combine(self, weights: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The weighted sum of the kernels, between slots that are in rising order."""
        block = np.empty((len(slots), len(slots)))
        kernels = np.flatnonzero(weights)
        _combine(
            self.values, kernels, (weights * self.scales)[kernels], slots, block, np.empty(slots[-1] + 1)
        )
        return block


class TableStack(DenseStack):
    """The table as the batch solver reads it. Only the `held` slots count towards the kernels' sizes."""

    def __init__(self, table: KernelTable, held: np.ndarray) -> None:
        super().__init__(np.moveaxis(table.values, 0, 2))
        self._table = table
        self.sizes = table.values[:, held, held].mean(axis=1, dtype=np.float64) * table.scales

    def combine(self, weights: np.ndarray, samples: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> None:
        super().combine(weights * self._table.scales, samples, rows, slots)

    def products(self, beta: np.ndarray) -> np.ndarray:
        return self._table.apply(beta, np.arange(len(self.sizes)))


@njit(cache=True, nogil=True, error_model="numpy")
def _write(values: np.ndarray, slots: np.ndarray, rows: np.ndarray, scales: np.ndarray) -> None:
    for k in range(len(rows)):
        for a in range(len(slots)):
            source, target = rows[k, a], values[k, slots[a]]
            for j in range(len(source)):
                target[j] = source[j] / scales[k]
        for j in range(rows.shape[2]):
            for slot in slots:
                values[k, j, slot] = values[k, slot, j]


@njit(cache=True, nogil=True)
def _apply(
    values: np.ndarray,
    kernels: np.ndarray,
    samples: np.ndarray,
    factors: np.ndarray,
    scales: np.ndarray,
    total: np.ndarray,
) -> None:
    for a in range(len(kernels)):
        row, scale = total[a], scales[kernels[a]]
        add_rows(values[kernels[a]], samples, factors, row, np.int64(0))
        for t in range(len(row)):
            row[t] *= scale


@njit(cache=True, nogil=True)
def _combine(
    values: np.ndarray,
    kernels: np.ndarray,
    factors: np.ndarray,
    slots: np.ndarray,
    block: np.ndarray,
    work: np.ndarray,
) -> None:
    n = values.shape[1]
    rows, chosen = values.reshape(-1, n), kernels.copy()
    for a in range(len(slots)):
        for k in range(len(kernels)):
            chosen[k] = kernels[k] * n + slots[a]
        # Summing the whole row and then picking from it is faster than picking from each kernel.
        total = work[: slots[a] + 1]
        total[:] = 0.0
        add_rows(rows, chosen, factors, total, np.int64(0))
        for c in range(a + 1):
            block[a, c] = block[c, a] = total[slots[c]]
