"""A fitted two-class machine with one RBF width a feature: all that prediction needs."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from kernelsight.learning.rbf import RBF
from kernelsight.learning.threads import parts
from kernelsight.state import State

# The most that 16-bit support vectors may move a decision value; the margin is 1.
_ROUNDING_TOLERANCE = 0.005
_QUERY_ROWS = 4096


@dataclass(frozen=True)
class RBFMachine:
    """f(x) = intercept + sum_i coefficients_i exp(-sum_k weights_k (x_k - s_ik)^2).

    Support vector `s_i` is `centre + step * vectors[i]`, on the features whose weight is not zero.
    """

    weights: np.ndarray
    centre: np.ndarray
    step: np.ndarray
    vectors: np.ndarray
    coefficients: np.ndarray
    intercept: float

    @cached_property
    def _kernel(self) -> RBF:
        points = self.vectors * (self.step * np.sqrt(self.weights[self.weights > 0]))
        return RBF(points, np.result_type(self.vectors, np.float32))

    def decision(self, X: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(self.weights)
        result = np.empty(len(X))
        for part in parts(len(X), _QUERY_ROWS):
            queries = X[part].take(used, axis=1) - self.centre
            queries *= np.sqrt(self.weights[used])
            result[part] = self._kernel.dot(queries, self.coefficients)
        return result + self.intercept

    def compacted(self, probes: np.ndarray) -> "RBFMachine":
        """The same with 16-bit support vectors, unless that would change the decisions on `probes`."""
        reach = np.abs(self.vectors).max(axis=0, initial=0)
        step = np.where(reach > 0, reach, 1) / np.iinfo(np.int16).max
        compact = replace(self, step=self.step * step, vectors=np.rint(self.vectors / step).astype(np.int16))
        error = np.abs(compact.decision(probes) - self.decision(probes)).max(initial=0)
        return compact if error <= _ROUNDING_TOLERANCE else self

    def get_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state)
