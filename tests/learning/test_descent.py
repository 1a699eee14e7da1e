import numpy as np
import pytest
from scipy.optimize import nnls

from kernelsight.learning.descent import minimise


class LeastSquares:
    def __init__(self, A, b):
        self.A, self.b = A, b

    def value(self, x):
        self.residual = self.A @ x - self.b
        return self.residual @ self.residual

    def gradient(self):
        return 2 * self.residual @ self.A


@pytest.mark.parametrize("seed", range(5))
def test_matches_non_negative_least_squares(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(40, 15)), rng.normal(size=40)
    descent = minimise(LeastSquares(A, b), np.ones(15), tol=1e-12, max_iter=500)
    assert descent.converged
    np.testing.assert_allclose(descent.x, nnls(A, b)[0], atol=1e-5)
