import numpy as np
import pytest

from kernelsight.learning.gmkl_objective import GMKLObjective


def make_objective(n, power=1):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    signs = np.where(X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=n) > 0, 1.0, -1.0)
    return GMKLObjective(X, signs, rng.uniform(1, 5, n), rng.uniform(1, 5, 4), power)


@pytest.mark.parametrize("power", [1, 2])
def test_gradient_matches_finite_differences(power):
    objective, x = make_objective(700, power), np.array([0.5, 0.3, 0.1, 0.0])
    value = objective.exact_value(x, 1e-10)
    gradient = objective.gradient()
    assert np.count_nonzero(objective.beta) > 256  # More than one block of rows.
    differences = [(objective.exact_value(x + 1e-9 * axis, 1e-10) - value) / 1e-9 for axis in np.eye(4)]
    np.testing.assert_allclose(gradient, differences, rtol=2e-3)


def test_screening_keeps_the_value_and_gradient_at_a_nearby_point():
    objective, x = make_objective(700), np.array([0.5, 0.3, 0.1, 0.1])
    objective.screening = True
    objective.value(x)
    screened, gradient = objective.value(1.05 * x), objective.gradient()
    assert screened == pytest.approx(objective.exact_value(1.05 * x), rel=1e-4)
    np.testing.assert_allclose(gradient, objective.gradient(), rtol=0.02)
