"""The samples that an incremental model holds, in slots that are used again once forgotten."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from kernelsight.learning.expansion import Expansion, expand, pack, unpack
from kernelsight.learning.kernel_checks import finite
from kernelsight.learning.kernel_sums import transposed
from kernelsight.learning.kernel_table import MAX_TABLE_BYTES, KernelTable
from kernelsight.learning.kernels import KernelSet
from kernelsight.state import State

_SPARE_SLOTS = 32
_BLOCK_ROWS = 64
# From this many queries it pays to pick out the support vectors, and to tabulate intersection kernels.
_MANY_QUERIES = 1000
# Sums of this many bytes are whole numbers that float32 holds exactly.
_EXACT_COLUMNS = 2**24 // 255


@dataclass(frozen=True)
class Roster:
    """Who is in each slot: an id (-1 if idle), an index into the classes, and the coefficient's bound."""

    ids: np.ndarray
    codes: np.ndarray
    costs: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    @property
    def held(self) -> np.ndarray:
        return np.flatnonzero(self.ids >= 0)

    @property
    def by_arrival(self) -> np.ndarray:
        held = self.held
        return held[np.argsort(self.ids[held])]

    def slots_of(self, ids: np.ndarray) -> np.ndarray:
        slots = np.flatnonzero(np.isin(self.ids, ids) & (self.ids >= 0))
        if len(slots) < len(ids) and len(unknown := np.setdiff1d(ids, self.ids[slots])):
            raise ValueError(
                f"The model holds no sample with id {unknown[0]}: it never arrived, was forgotten, or left "
                "the max_samples window. Take ids from sample_ids_."
            )
        return slots

    def idle_slots(self, count: int) -> np.ndarray:
        """The lowest idle slots, going on past the end if there are too few."""
        return np.append(np.flatnonzero(self.ids < 0), len(self.ids) + np.arange(count))[:count]

    def seated(self, capacity: int, slots: np.ndarray, *columns: np.ndarray | float) -> "Roster":
        """A copy of at least the same capacity, with these ids, codes and costs in the slots."""
        new = np.full(capacity, -1), np.zeros(capacity, np.int64), np.zeros(capacity)
        for target, old, values in zip(new, (self.ids, self.codes, self.costs), columns, strict=True):
            target[: len(old)], target[slots] = old, values
        return Roster(*new)

    def without(self, slots: np.ndarray) -> "Roster":
        return self.seated(len(self.ids), slots, -1, 0, 0)


@dataclass
class SampleStore:
    """The features, as (n_features, capacity), and their kernel values.

    With `fixed_weights` the table has one kernel, their sum. New samples go to idle slots only, so a store
    stays true to the roster that it had before.
    """

    kernels: KernelSet
    fixed_weights: np.ndarray | None
    points: np.ndarray

    @property
    def capacity(self) -> int:
        return self.points.shape[1]

    @property
    def n_tabled(self) -> int:
        return len(self.kernels) if self.fixed_weights is None else 1

    @cached_property
    def table(self) -> KernelTable:
        """Computed on first use, so a model that is loaded only to predict never pays for it."""
        table = self._empty_table()
        for start in range(0, self.capacity, _BLOCK_ROWS):
            slots = np.arange(start, min(start + _BLOCK_ROWS, self.capacity))
            table.write(slots, self._rows(transposed(self.points[:, slots].copy()), slots[-1] + 1))
        return table

    def with_room(self, X: np.ndarray, slots: np.ndarray, held: np.ndarray, limit: int | None) -> Self:
        """This store, or a copy if `X` needs more slots or a wider type. `limit` is the usual most held."""
        capacity, dtype = self.capacity, self.points.dtype
        if slots[-1] >= capacity:
            needed = int(slots[-1]) + 1
            capacity = needed + max(_SPARE_SLOTS, needed // 16)
            if limit is not None:
                capacity = min(capacity, max(needed, limit + _SPARE_SLOTS))
        if dtype != X.dtype and not np.array_equal(X, np.clip(X, 0, 255).astype(dtype)):
            dtype = np.dtype(np.float64)
        if capacity == self.capacity and dtype == self.points.dtype:
            return self
        store = replace(self, points=np.zeros((len(self.points), capacity), dtype))
        store.points[:, : self.capacity] = self.points
        store.table = store._empty_table()
        if len(held):
            store.table.values[:, : self.capacity, : self.capacity] = self.table.values
        return store

    def write(self, X: np.ndarray, slots: np.ndarray, held: np.ndarray) -> None:
        """Put samples in idle slots, given in rising order. Each kernel value is computed once."""
        X, table = X.astype(self.points.dtype, copy=False), self.table
        self.points[:, slots] = X.T
        try:
            for start in range(0, len(slots), _BLOCK_ROWS):
                block = slice(start, start + _BLOCK_ROWS)
                table.write(slots[block], self._rows(X[block], held.max(initial=slots[block][-1]) + 1))
        except BaseException:
            # A sample that overflows a kernel must not stay to spoil later rows.
            self.points[:, slots] = 0
            raise

    def decide(
        self, X: np.ndarray, weights: np.ndarray, beta: np.ndarray, intercepts: np.ndarray
    ) -> np.ndarray:
        """Decision values of shape (len(X), n_problems). The other arrays have a row for each problem."""
        support = np.flatnonzero(beta.any(axis=0))
        if len(X) >= _MANY_QUERIES and len(support):
            points = self.points.take(support, axis=1)
            return Expansion(self.kernels, points, weights, beta[:, support], intercepts).decision(X)
        self.kernels.check(X)
        return expand(
            self.kernels, X, self.points, weights, beta[:, : support.max(initial=0) + 1], intercepts
        )

    def get_state(self, held: np.ndarray) -> State:
        points = pack(self.points.take(held, axis=1))
        return {"kernels": self.kernels.get_state(), "fixed_weights": self.fixed_weights, "points": points}

    @classmethod
    def from_state(cls, state: State, held: np.ndarray, capacity: int) -> Self:
        kernels, saved = KernelSet.from_state(state["kernels"]), unpack(state["points"])
        points = np.zeros((kernels.n_features, capacity), saved.dtype)
        points[:, held] = saved
        return cls(kernels, state["fixed_weights"], points)

    def __reduce__(self) -> tuple:
        return _unpickled, (self.kernels, self.fixed_weights, self.points)

    @np.errstate(over="ignore", invalid="ignore")
    def _rows(self, X: np.ndarray, n: int) -> np.ndarray:
        if self.fixed_weights is None:
            rows = self.kernels.stack(X, self.points, n)
        else:
            rows = np.zeros((1, len(X), n))
            for k in np.flatnonzero(self.fixed_weights).tolist():
                rows += self.fixed_weights[k] * self.kernels.block(k, X, self.points, n)
        return finite(rows)

    def _empty_table(self) -> KernelTable:
        scales = self.kernels.scales if self.fixed_weights is None else np.ones(1)
        whole = (
            self.fixed_weights is None
            and self.points.dtype == np.uint8
            and len(self.points) <= _EXACT_COLUMNS
            and all(k.kind == "intersection" and k.normalize != "diagonal" for k in self.kernels.kernels)
        )
        dtype = np.dtype(np.float32 if whole else np.float64)
        size = len(scales) * self.capacity**2 * dtype.itemsize
        if size > MAX_TABLE_BYTES:
            raise ValueError(
                f"{len(scales)} kernel(s) on {self.capacity} samples need {size / 2**30:.0f} GiB of memory, "
                f"and the limit is {MAX_TABLE_BYTES >> 30}. Set max_samples, or use fewer kernels or "
                "SimpleMKLClassifier."
            )
        return KernelTable(np.zeros((len(scales), self.capacity, self.capacity), dtype), scales)


def _unpickled(kernels: KernelSet, fixed_weights: np.ndarray | None, points: np.ndarray) -> SampleStore:
    # A copy, since joblib may hand over a read-only memory map.
    return SampleStore(kernels, fixed_weights, np.array(points))
