import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification, make_moons
from sklearn.svm import SVC

from kernelsight import GMKLClassifier, Kernel, SimpleMKLClassifier
from kernelsight.learning import gmkl, kernel_stack, mkl
from kernelsight.learning.kernels import KernelSet
from kernelsight.learning.rbf_stack import RBFStack
from kernelsight.learning.row_cache import RowCache


@pytest.mark.parametrize(("n", "width"), [(1, 1), (33, 3), (150, 300), (2601, 7)])
def test_rows_blocks_and_products_match_plain_distances(n, width):
    rng = np.random.default_rng(n)
    points, samples = rng.normal(size=(n + 5, width)), rng.permutation(n + 5)[:n]
    groups = [(rng.permutation(width)[:count], rng.random(count) / count) for count in (width, 1, width)]
    sizes, weights = np.array([1, 0.5, 3]), np.array([0.3, 0.7, 0])
    stack = RBFStack(points, samples, groups, sizes)
    scaled = [points[samples][:, columns] * np.sqrt(gammas) for columns, gammas in groups]
    matrices = np.exp([-cdist(part, part, "sqeuclidean") for part in scaled]) * sizes[:, None, None]
    beta = rng.normal(size=n) * (rng.random(n) < 0.7)
    np.testing.assert_allclose(stack.products(beta), matrices @ beta, atol=1e-4)

    gram, K = stack.gram(weights, RowCache(n, np.float32)), np.tensordot(weights, matrices, 1)
    rows, columns = rng.permutation(n)[: n // 2 + 1], rng.permutation(n)[: n // 3 + 1]
    block = np.empty((len(rows), len(columns)), np.float32)
    gram.block(rows, columns, block)
    np.testing.assert_allclose(block, K[np.ix_(rows, columns)], atol=3e-6)
    np.testing.assert_allclose(gram.dot(beta), K @ beta, atol=1e-4)
    leading, written = np.arange(n - n // 10), np.empty((n, n), np.float32)
    stack.combine(weights, leading, written, leading)
    np.testing.assert_allclose(written[leading], K[leading], atol=3e-6)


@pytest.mark.parametrize(
    ("kernel", "cost", "single"),
    [
        (Kernel("rbf"), 10, True),
        (Kernel("rbf", normalize="trace"), 1e4, True),
        (Kernel("rbf"), 1e4, False),
        (Kernel("rbf", gamma=1e3), 0.01, False),
        (Kernel("rbf", gamma=1e200), 1, False),
        (Kernel("linear"), 1, False),
    ],
)
def test_single_precision_is_used_only_where_it_is_accurate(kernel, cost, single):
    X = 1e6 + np.random.default_rng(0).normal(size=(1000, 3))
    assert (kernel_stack.rbf_stack(KernelSet.fit([kernel], X), X, cost, 1) is not None) == single


@pytest.mark.parametrize("kind", ["rbf", "poly", "linear"])
def test_one_kernel_gives_the_decisions_of_svc(kind):
    X, y = make_classification(1200, flip_y=0.1, random_state=0)
    model = SimpleMKLClassifier([Kernel(kind, gamma=0.05, scale=2)], C=0.5).fit(X, y)
    expected = SVC(C=1, kernel=kind, gamma=0.05, coef0=1, tol=1e-6).fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-2)


@pytest.mark.parametrize(
    ("X", "y"), [make_moons(1200, noise=0.3, random_state=0), make_classification(1200, random_state=0)]
)
def test_the_gap_bounds_the_distance_to_the_optimum_in_double_precision(X, y, monkeypatch):
    monkeypatch.setattr(mkl, "_COARSE_FROM", 300)
    single, double = (SimpleMKLClassifier(C=100, tol=tol).fit(X, y) for tol in (1e-4, 1e-7))
    assert single.objective_ == pytest.approx(double.objective_, rel=1e-4)


def test_gmkl_from_a_coarse_start_is_as_good(monkeypatch):
    X, y = make_classification(1200, 10, n_informative=4, random_state=0)
    plain = GMKLClassifier(C=1).fit(X, y)
    monkeypatch.setattr(gmkl, "_COARSE_FROM", 1000)
    assert GMKLClassifier(C=1).fit(X, y).objective_ <= 1.01 * plain.objective_


def test_a_class_of_one_sample_survives_a_coarse_start(monkeypatch):
    monkeypatch.setattr(mkl, "_COARSE_FROM", 100)
    monkeypatch.setattr(gmkl, "_COARSE_FROM", 100)
    X, y = np.random.default_rng(0).normal(size=(1000, 3)), np.arange(1000) == 7
    X[7] += 5
    for model in SimpleMKLClassifier(), GMKLClassifier():
        np.testing.assert_array_equal(model.fit(X, y).predict(X), y)
