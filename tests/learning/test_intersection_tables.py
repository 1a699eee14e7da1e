import numpy as np
import pytest

from kernelsight.learning.intersection_tables import ByteTables


@pytest.mark.parametrize("n_columns", [1, 63, 64, 65, 1100])
@pytest.mark.parametrize("n_problems", [1, 3])
@pytest.mark.parametrize("density", [0.05, 0.5, 1])
def test_byte_tables_give_the_sum_of_minima(n_columns, n_problems, density):
    random = np.random.default_rng(n_columns)
    values = random.integers(1, 256, (50, n_columns), np.uint8) * (random.random((50, n_columns)) < density)
    points, queries = values[:8].T.copy(), values[8:]
    weights, coefficients = random.random((n_columns, n_problems)), random.normal(size=(n_problems, 8))
    weights[5::70] = 0
    expected = np.einsum("qci,cp,pi->qp", np.minimum(queries[:, :, None], points), weights, coefficients)
    found = ByteTables(points, weights, coefficients).look_up(queries)
    np.testing.assert_allclose(found, expected, atol=1e-7)
