"""Checks that what a user calls a kernel is one. Matrices are sampled, since a whole one would take long."""

import numpy as np

SAMPLED = 64
# Shares of the largest value. They let through kernels that were computed in float32.
_ASYMMETRY = 1e-4
_NEGATIVE_EIGENVALUE = 1e-4


def spread(n: int, count: int) -> np.ndarray:
    """At most `count` indices, evenly spaced over `range(n)`."""
    return np.linspace(0, n - 1, min(n, count)).astype(np.int64)


def check_kernel_matrix(matrix: np.ndarray, name: str) -> None:
    """Refuse a small square block of a kernel unless it is symmetric and positive semi-definite."""
    size = np.abs(matrix).max()
    if not np.isfinite(size):
        raise ValueError(f"{name} has NaN or infinite values. Check how it was computed.")
    if np.abs(matrix - matrix.T).max() > _ASYMMETRY * size:
        raise ValueError(
            f"{name} is not symmetric, so it is not a kernel. It must compare the training samples with "
            "themselves, in the same order; a stack has shape (n_samples, n_samples, n_kernels)."
        )
    try:
        np.linalg.cholesky(matrix / (size or 1) + _NEGATIVE_EIGENVALUE * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        raise indefinite(name) from None


def indefinite(name: str) -> ValueError:
    return ValueError(
        f"{name} is not positive semi-definite. Pass similarities (inner products), not distances."
    )


def finite(values: np.ndarray) -> np.ndarray:
    """Kernel values, or sums of them, unless any is NaN or infinite."""
    if not np.isfinite(values).all():
        raise ValueError("A kernel has NaN or infinite values. Check its parameters, or scale the features.")
    return values


def check_variance(variance: np.ndarray) -> None:
    if not np.isfinite(variance).all():
        raise ValueError("X has values too large to square. Scale the features, as StandardScaler does.")
