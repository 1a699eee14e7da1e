"""Every base kernel between all the samples that an incremental model holds."""

from functools import cached_property

import numpy as np
from numba import njit

from kernelsight.learning.kernel_stack import DenseStack
from kernelsight.learning.row_cache import add_rows
from kernelsight.learning.threads import parts, share, share_range

MAX_TABLE_BYTES = 8 << 30
_TILE = 16
_STRIP = 8 * _TILE
# Nanoseconds to read a byte of the table.
_BYTE_COST = 0.025


class KernelTable:
    """Kernel `k` between slots `i` and `j` is `scales[k] * values[k, i, j]`.

    With the scales apart, whole-numbered kernels fit in float32 without error, which halves both the memory
    and the time of an update. Idle slots hold finite leftovers. Values are multiplied in `precision`.
    """

    def __init__(self, values: np.ndarray, scales: np.ndarray, precision: type = np.float64) -> None:
        self.values, self.scales, self.precision = values, scales, precision

    @cached_property
    def rounded(self) -> "KernelTable":
        """A copy in single precision, which is read twice as fast. It is kept up to date once made."""
        return KernelTable(self.values.astype(np.float32), self.scales, np.float32)

    @property
    def can_round(self) -> bool:
        return self.values.dtype == np.float64 and 1.5 * self.values.nbytes <= MAX_TABLE_BYTES

    def sizes(self, slots: np.ndarray) -> np.ndarray:
        """Each kernel's mean diagonal on these slots."""
        return self.values[:, slots, slots].mean(axis=1, dtype=np.float64) * self.scales

    def write(self, slots: np.ndarray, rows: np.ndarray) -> None:
        """Set rows and columns from kernel values of shape (n_kernels, len(slots), n_leading_slots)."""
        _write(self.values, slots, rows, self.scales)
        if "rounded" in vars(self):
            self.rounded.write(slots, rows)

    def apply(self, vector: np.ndarray, kernels: np.ndarray) -> np.ndarray:
        """`K_k @ vector` for these kernels, of shape (len(kernels), n_slots)."""
        samples = np.flatnonzero(vector)
        factors: np.ndarray = vector[samples].astype(self.precision)
        total = np.zeros((len(kernels), len(vector)))
        share_range(
            lambda part: _apply(self.values, kernels[part], samples, factors, self.scales, total[part]),
            len(kernels),
            len(samples) * len(vector) * self.values.itemsize * _BYTE_COST,
        )
        return total

    def apply_at(self, vector: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Every `K_k @ vector` at a few slots, of shape (n_kernels, len(slots))."""
        return (self.values[:, slots] @ vector) * self.scales[:, None]

    def combine(self, weights: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The weighted sum of the kernels, between slots that are in rising order."""
        block: np.ndarray = np.empty((len(slots), len(slots)), self.precision)
        kernels = np.flatnonzero(weights)
        factors = (weights * self.scales)[kernels].astype(self.precision)
        cost = len(kernels) * int(slots.sum()) * self.values.itemsize * _BYTE_COST
        # Each row is summed as far as the diagonal, so the last take longest and start first.
        strips = parts(len(slots), _STRIP)[::-1]
        share(
            lambda rows: _combine(self.values, kernels, factors, slots, block, rows.start, rows.stop),
            strips,
            cost,
        )
        return block


class TableStack(DenseStack):
    """The table as the batch solver reads it. Only the `held` slots count towards the kernels' sizes."""

    def __init__(self, table: KernelTable, held: np.ndarray) -> None:
        super().__init__(np.moveaxis(table.values, 0, 2))
        self._table = table
        self.sizes = table.sizes(held)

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
        add_rows(values[kernels[a]], samples, factors, row, 0)
        for t in range(len(row)):
            row[t] *= scale


@njit(cache=True, nogil=True)
def _combine(
    values: np.ndarray,
    kernels: np.ndarray,
    factors: np.ndarray,
    slots: np.ndarray,
    block: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Rows `first:last` of the block as far as the diagonal, and their mirror image."""
    n = values.shape[1]
    rows, chosen, work = values.reshape(-1, n), kernels.copy(), np.empty(n)
    for a in range(first, last):
        for k in range(len(kernels)):
            chosen[k] = kernels[k] * n + slots[a]
        # Summing the whole row and then picking from it is faster than picking from each kernel.
        total = work[: slots[a] + 1]
        total[:] = 0.0
        add_rows(rows, chosen, factors, total, 0)
        for c in range(a + 1):
            block[a, c] = total[np.uint64(slots[c])]
        # Mirrored a few rows at a time, so that each cache line above the diagonal is written once.
        if a % _TILE == _TILE - 1 or a == last - 1:
            for c in range(a):
                for row in range(max(a - a % _TILE, c + 1), a + 1):
                    block[c, np.uint64(row)] = block[np.uint64(row), c]
