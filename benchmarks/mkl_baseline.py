"""The MKL baseline, SciPy's SLSQP on the weights around a precomputed SVC, and its problems."""

from contextlib import suppress

import numpy as np
import pandas as pd
from common import DATA, timed
from scipy.optimize import minimize
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from kernelsight.learning.incremental import IncrementalMKLClassifier
from kernelsight.learning.kernel_sums import transposed
from kernelsight.learning.kernels import Kernel, KernelSet

UPDATES = 200


def digits_problem() -> tuple[np.ndarray, np.ndarray, list[Kernel]]:
    """Odd against even, to be fitted at C = 10: RBF kernels on nine 4x4 blocks and eight two-pixel bands."""
    X, digit = load_digits(return_X_y=True)
    grid = np.arange(64).reshape(8, 8)
    groups = [grid[top : top + 4, left : left + 4] for top in (0, 2, 4) for left in (0, 2, 4)]
    groups += [lines[start : start + 2] for lines in (grid, grid.T) for start in (0, 2, 4, 6)]
    return X / 16, digit % 2, [Kernel("rbf", group.ravel(), gamma=0.5) for group in groups]


def noisy_digits(n_samples: int) -> tuple[np.ndarray, np.ndarray, list[Kernel]]:
    """The digits problem at any size: digits drawn at random, with noise on every pixel."""
    X, y, kernels = digits_problem()
    rng = np.random.default_rng(0)
    drawn = rng.integers(len(X), size=n_samples)
    return X[drawn] + rng.normal(0, 0.15, (n_samples, X.shape[1])), y[drawn], kernels


def uci(name: str) -> tuple[np.ndarray, np.ndarray]:
    """A standardised UCI table without its constant columns."""
    table = pd.read_csv(DATA / "uci" / f"{name}.csv")
    y, X = table.pop("label").to_numpy(), table.to_numpy(float)
    return scale(X[:, np.ptp(X, axis=0) > 0]), y


def kernel_matrices(kernels: list[Kernel], X: np.ndarray) -> np.ndarray:
    """Shape (n_kernels, n_samples, n_samples), which suits the baseline best."""
    fitted, points = KernelSet.fit(kernels, X), transposed(X)
    matrices = np.empty((len(kernels), len(X), len(X)))
    for k, matrix in enumerate(matrices):
        matrix[:] = fitted.block(k, X, points)
    return matrices


def time_updates(
    X: np.ndarray, y: np.ndarray, kernels: list[Kernel], C: float, tol: float
) -> tuple[float, float, float, int]:
    """Take samples out and put them back one at a time, so that the size stays. Kernel rows are timed."""
    model = IncrementalMKLClassifier(kernels, C=C, tol=tol).fit(X, y)
    adds, forgets = [], []
    for i in np.random.default_rng(0).permutation(len(X))[:UPDATES]:
        forgets.append(timed(lambda i=i: model.forget([i]))[1])
        adds.append(timed(lambda i=i: model.partial_fit(X[i : i + 1], y[i : i + 1]))[1])
    return np.mean(adds), np.mean(forgets), model.objective_[0], model.n_rescues_


def slsqp_mkl(matrices: np.ndarray, y: np.ndarray, C: float, tol: float) -> tuple[np.ndarray, float, float]:
    """Return the weights, objective and relative gap, as soon as the gap reaches `tol`.

    The gap leaves out the SVC's own, which favours the baseline.
    """
    n_kernels = len(matrices)
    seen = []

    def objective(d: np.ndarray) -> tuple[float, np.ndarray]:
        svc = SVC(C=C, kernel="precomputed", tol=min(tol, 1e-3)).fit(np.tensordot(d, matrices, 1), y)
        beta, support = svc.dual_coef_[0], np.ix_(svc.support_, svc.support_)
        gains = np.array([beta @ matrix[support] @ beta / 2 for matrix in matrices])
        value = np.abs(beta).sum() - d @ gains
        seen.append((d.copy(), value, (gains.max() - d @ gains / d.sum()) / value))
        if seen[-1][2] <= tol:
            raise StopIteration
        # SLSQP starts from a unit Hessian, and so does best on an objective near 1.
        return value / seen[0][1], -gains / seen[0][1]

    with suppress(StopIteration):
        minimize(
            objective,
            np.full(n_kernels, 1 / n_kernels),
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * n_kernels,
            constraints={"type": "eq", "fun": lambda d: d.sum() - 1, "jac": lambda d: np.ones(n_kernels)},
            options={"ftol": 1e-15, "maxiter": 200},
        )
    return min(seen, key=lambda point: point[2])
