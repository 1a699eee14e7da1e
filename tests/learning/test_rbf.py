import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kernelsight.learning.rbf import RBF


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_values_match_plain_distances(dtype, atol):
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(5000, 3)), rng.normal(size=(300, 3))
    kernel, expected = RBF(points, dtype), np.exp(-cdist(queries, points, "sqeuclidean"))
    assert kernel.dtype == dtype
    np.testing.assert_allclose(kernel.against(queries), expected, atol=atol)
    np.testing.assert_allclose(kernel.dot(queries, points[:, 0]), expected @ points[:, 0], atol=100 * atol)


def test_points_far_from_the_origin_keep_their_accuracy():
    points = np.random.default_rng(0).normal(size=(50, 3)) + 1000
    rows = np.empty((50, 50))
    RBF(points, np.float32).write_rows(np.arange(50), rows, np.arange(50))
    np.testing.assert_allclose(rows, np.exp(-cdist(points, points, "sqeuclidean")), atol=1e-7)


def test_a_huge_query_is_far_from_everything():
    assert RBF(np.eye(3), np.float32).against(np.full((1, 3), 1e200)).max() < 1e-20
