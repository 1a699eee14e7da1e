"""Precomputed stacks of shape (n_samples, n_train, n_kernels): checking them, and predicting from them."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, check_array

from kernelsight.learning.kernel_checks import SAMPLED, check_kernel_matrix, spread
from kernelsight.state import State

# Reading all of a larger stack would cost more than the fit. The solver checks each row that it does read.
_FULL_CHECK_VALUES = 1 << 24
_FULL_SYMMETRY_VALUES = 1 << 21
_MAX_COPY_BYTES = 8 << 30


def as_stack(K: ArrayLike) -> np.ndarray:
    """A three-dimensional array of floats. A matrix is a stack of one kernel."""
    stack = check_array(K, dtype=[np.float64, np.float32], allow_nd=True, ensure_all_finite=False)
    if stack.size <= _FULL_CHECK_VALUES:
        assert_all_finite(stack, input_name="X")
    return np.atleast_3d(stack)


def check_training_stack(K: np.ndarray, n_samples: int) -> None:
    if K.ndim != 3 or K.shape[:2] != (n_samples, n_samples):
        if K.shape[1:] == (n_samples, n_samples):
            fix = "The kernels' axis comes last: use np.moveaxis(K, 0, -1)."
        elif K.shape[2:] == (1,):
            fix = "If X holds features, give a list of Kernel in place of 'precomputed'."
        else:
            fix = "Compare the training samples with themselves. CalibratedClassifierCV needs ensemble=False."
        raise ValueError(
            f"A precomputed stack for {n_samples} samples has shape ({n_samples}, {n_samples}, n_kernels), "
            f"not {K.shape}. {fix}"
        )
    in_place = K.flags.c_contiguous or np.moveaxis(K, 2, 0).flags.c_contiguous
    if not in_place and K.nbytes > _MAX_COPY_BYTES:
        raise ValueError(
            f"This stack is not contiguous, and a copy would take {K.nbytes / 2**30:.0f} GiB of memory. "
            "Give the features and a list of Kernel, which are computed on demand."
        )
    sampled = spread(n_samples, 4 * SAMPLED if K.size <= _FULL_SYMMETRY_VALUES else SAMPLED)
    for k, matrix in enumerate(np.moveaxis(K[np.ix_(sampled, sampled)], 2, 0)):
        check_kernel_matrix(matrix.astype(np.float64), f"Kernel {k}")


@dataclass(frozen=True)
class StackExpansion:
    """What `Expansion` is to features. `coefficients` has a column for every training sample."""

    weights: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray

    def decision(self, K: np.ndarray) -> np.ndarray:
        expected = (self.coefficients.shape[1], self.weights.shape[1])
        if K.shape[1:] != expected:
            raise ValueError(
                f"The stack has shape {K.shape}, but must be (n_samples, {expected[0]}, {expected[1]}): "
                "each new sample against every training sample, for each kernel."
            )
        result = np.einsum("ipk,pk->ip", self.coefficients @ K, self.weights) + self.intercepts
        assert_all_finite(result, input_name="X")
        return result

    def get_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state)
