"""Where kernel weights `d` may lie and what they cost: all that differs between the sum-kernel problems.

`gains[k]` is `beta @ K_k @ beta / 2`, by which the SVM's objective falls for each unit of `d[k]`.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

# How many kernels of weight zero may join in one step.
NEWCOMERS = 32


class Simplex:
    """SimpleMKL: `d >= 0` and `sum(d) = 1`."""

    def start(self, sizes: np.ndarray) -> np.ndarray:
        return np.full(len(sizes), 1 / len(sizes))

    def narrowed(self, d: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """A start on only the most promising kernels."""
        narrow = np.zeros(len(d))
        narrow[np.argsort(-gains, kind="stable")[:NEWCOMERS]] = 1 / NEWCOMERS
        return narrow

    def penalty(self, d: np.ndarray) -> float:
        return 0.0

    def gradient(self, d: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """Of the whole objective; negative where a kernel of weight zero should join."""
        return d @ gains - gains

    def lower_bound(self, d: np.ndarray, gains: np.ndarray, linear_term: float) -> float:
        """What the SVM's coefficients prove that no weights can beat."""
        return linear_term - gains.max()

    def working_set(self, d: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        idle = np.flatnonzero(d == 0)
        return np.union1d(np.flatnonzero(d), idle[np.argsort(gradient[idle], kind="stable")[:NEWCOMERS]])

    def newton(
        self, d: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, used: np.ndarray
    ) -> np.ndarray:
        """The allowed minimum of the quadratic model; the arrays cover only the kernels `used`."""
        root = cholesky(hessian, check_finite=False)
        target = root @ d - solve_triangular(root, gradient, trans="T", check_finite=False)
        # On the simplex |root x - target| is |(root - target 1') x|, whose minimum NNLS finds up to scale.
        system = root - target[:, None]
        system /= np.linalg.norm(system @ d) or np.abs(system).max() or 1
        x, _ = nnls(np.vstack([system, np.ones(len(d))]), np.r_[np.zeros(len(d)), 1], maxiter=50 * len(d))
        return x / x.sum()


class Fixed(Simplex):
    """The weights stay where they start."""

    def narrowed(self, d: np.ndarray, gains: np.ndarray) -> np.ndarray:
        return d

    def lower_bound(self, d: np.ndarray, gains: np.ndarray, linear_term: float) -> float:
        return linear_term - d @ gains


class Penalised(Simplex):
    """GMKL: `d >= 0` and `A @ d >= p`, at a cost of `prices @ d**power / power`. Prices are positive."""

    def __init__(self, prices: np.ndarray, power: int, A: np.ndarray, p: np.ndarray) -> None:
        self._prices, self._power, self._A, self._p = prices, power, A, p
        self._multipliers = np.zeros(len(p))

    def start(self, sizes: np.ndarray) -> np.ndarray:
        d = 1 / (len(sizes) * np.where(sizes > 0, sizes, 1))
        d = self._constrained(d, np.zeros(len(d)), np.diag(1 / d))
        self._multipliers = np.zeros(len(self._p))
        return d

    def narrowed(self, d: np.ndarray, gains: np.ndarray) -> np.ndarray:
        sparse = self._power == 1 and not len(self._p)
        return super().narrowed(d, gains / self._prices) * d * len(d) if sparse else d

    def penalty(self, d: np.ndarray) -> float:
        return float(self._prices @ d**self._power) / self._power

    def gradient(self, d: np.ndarray, gains: np.ndarray) -> np.ndarray:
        return self._prices * d ** (self._power - 1) - gains

    def lower_bound(self, d: np.ndarray, gains: np.ndarray, linear_term: float) -> float:
        push, reward = self._multipliers @ self._A, self._multipliers @ self._p
        if self._power == 2:
            return linear_term + reward - (np.maximum(gains + push, 0) ** 2 / self._prices).sum() / 2
        # Shrink the dual point until no kernel gains more than its price.
        shrink = 1 / max(1, ((gains + push) / self._prices).max())
        return np.sqrt(shrink) * linear_term + shrink * reward

    def working_set(self, d: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return np.arange(len(d)) if len(self._p) else super().working_set(d, gradient)

    def newton(
        self, d: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, used: np.ndarray
    ) -> np.ndarray:
        root = cholesky(hessian + np.diag(self._prices[used] * (self._power - 1)), check_finite=False)
        if len(self._p):
            return self._constrained(d, gradient, root)
        return nnls(root, root @ d - solve_triangular(root, gradient, trans="T"), maxiter=50 * len(d))[0]

    def _constrained(self, d: np.ndarray, gradient: np.ndarray, root: np.ndarray) -> np.ndarray:
        """The quadratic programme as a least-distance problem (Lawson and Hanson, chapter 23)."""
        rows, floors = np.vstack([np.eye(len(d)), self._A]), np.r_[np.zeros(len(d)), self._p]
        offset = solve_triangular(root, gradient, trans="T")
        normals = solve_triangular(root, rows.T, trans="T")
        lengths = np.linalg.norm(normals, axis=0)
        lengths[lengths == 0] = 1
        needs = (floors - rows @ d + offset @ normals) / lengths
        unit = max(needs.max(), 0) or 1
        system = np.vstack([normals / lengths, needs / unit])
        dual, distance = nnls(system, np.r_[np.zeros(len(d)), 1], maxiter=50 * len(rows))
        if distance < 1e-7:
            raise ValueError("No weights d >= 0 satisfy the constraints A @ d >= p. Loosen them.")
        multipliers = dual * unit / lengths / distance**2
        self._multipliers = multipliers[len(d) :]
        x = d + solve_triangular(root, normals @ multipliers - offset)
        return np.where(multipliers[: len(d)] > 0, 0, np.maximum(x, 0))
