"""Decision values of a fitted sum of kernels, for all one-vs-rest problems at once.

f_p(x) = intercepts[p] + sum_k weights[p, k] * sum_i coefficients[p, i] * K_k(x, point_i)
"""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from kernelsight.learning.intersection_tables import ByteTables, KnotTables
from kernelsight.learning.kernels import KernelSet
from kernelsight.learning.threads import parts
from kernelsight.state import State

_BLOCK_VALUES = 1 << 19
# Below this many support vectors, searching a table of real values is slower than summing over them.
_KNOT_TABLES_FROM = 64


def expand(
    kernels: KernelSet,
    X: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """The double sum plus `offsets`, as (n_queries, n_problems), with no set-up: for a changing model.

    `points` are transposed, and the first `coefficients.shape[1]` count. Kernels of weight zero are skipped.
    """
    n = coefficients.shape[1]
    result = np.zeros((len(X), len(weights)))
    used = np.flatnonzero(weights.any(axis=0)).tolist() if n else []
    for rows in parts(len(X), max(128, _BLOCK_VALUES // max(n, 1))):
        for k in (k for k in used if not kernels.vanishes(k, X[rows])):
            result[rows] += kernels.block(k, X[rows], points, n) @ coefficients.T * weights[:, k]
    result += offsets
    if not np.isfinite(result).all():
        raise ValueError("X has values so large that a kernel overflows. Scale it as in training.")
    return result


@dataclass(frozen=True)
class Expansion:
    """A model that no longer changes, so its intersection kernels can become tables on first use."""

    kernels: KernelSet
    points: np.ndarray
    weights: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray

    def decision(self, X: np.ndarray) -> np.ndarray:
        """Shape (n_queries, n_problems)."""
        self.kernels.check(X)
        offsets, weights = self.intercepts, self.weights
        in_bytes = X.dtype == self.points.dtype == np.uint8
        if self._additive.any() and (in_bytes or self.points.shape[1] >= _KNOT_TABLES_FROM):
            offsets = offsets + (self._byte_tables if in_bytes else self._knot_tables).look_up(X)
            weights = weights * ~self._additive
        return expand(self.kernels, X, self.points, weights, self.coefficients, offsets)

    @cached_property
    def _additive(self) -> np.ndarray:
        plain = [
            kernel.kind == "intersection" and kernel.normalize != "diagonal"
            for kernel in self.kernels.kernels
        ]
        return np.array(plain) & self.weights.any(axis=0)

    @cached_property
    def _byte_tables(self) -> ByteTables:
        return ByteTables(self.points, self._column_weights(), self.coefficients)

    @cached_property
    def _knot_tables(self) -> KnotTables:
        return KnotTables(self.points, self._column_weights(), self.coefficients)

    def _column_weights(self) -> np.ndarray:
        """What each column counts for in each problem, over all the additive kernels."""
        total = np.zeros((len(self.points), len(self.weights)))
        for k in np.flatnonzero(self._additive):
            np.add.at(total, self.kernels.columns[k], self.weights[:, k] * self.kernels.scales[k])
        return total

    def get_state(self) -> State:
        arrays = {name: getattr(self, name) for name in ("weights", "coefficients", "intercepts")}
        return {"kernels": self.kernels.get_state(), "points": pack(self.points), **arrays}

    @classmethod
    def from_state(cls, state: State) -> Self:
        arrays = (state[name] for name in ("weights", "coefficients", "intercepts"))
        model = cls(KernelSet.from_state(state["kernels"]), unpack(state["points"]), *arrays)
        # Compiled loops trust these shapes.
        n_problems, n_points = model.coefficients.shape
        expected = (model.kernels.n_features, n_points), (n_problems, len(model.kernels))
        if (model.points.shape, model.weights.shape) != expected:
            raise ValueError("The support vectors do not match the kernels and coefficients.")
        return model


def pack(table: np.ndarray) -> State:
    """A table as a state. Bytes are stored as a mask and the values that are not zero, both compressed."""
    if table.dtype != np.uint8:
        return {"dense": table}
    mask = table != 0
    parts = {"mask": np.packbits(mask), "values": table[mask]}
    packed = {name: np.frombuffer(zlib.compress(part.tobytes(), 4), np.uint8) for name, part in parts.items()}
    return {"shape": list(table.shape), **packed}


def unpack(state: State) -> np.ndarray:
    if "dense" in state:
        return np.array(state["dense"])
    try:
        mask, values = (np.frombuffer(zlib.decompress(state[name]), np.uint8) for name in ("mask", "values"))
    except zlib.error as error:
        raise ValueError("The stored samples are damaged.") from error
    table = np.zeros(state["shape"], np.uint8)
    table.ravel()[np.flatnonzero(np.unpackbits(mask, count=table.size).view(bool))] = values
    return table
