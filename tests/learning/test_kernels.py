import numpy as np
import pytest
from sklearn.metrics import pairwise

from kernelsight.learning.expansion import Expansion, expand
from kernelsight.learning.kernel_stack import ComputedStack
from kernelsight.learning.kernel_sums import transposed
from kernelsight.learning.kernels import Kernel, KernelSet


def intersection(A, B):
    return np.minimum(A[:, None], B).sum(axis=2)


def histograms(n, n_features, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.uniform(0, 256, (n, n_features)) * (rng.random((n, n_features)) < 0.6)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize("normalize", [None, "trace", "diagonal"])
@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({"kind": "intersection"}, intersection),
        ({"kind": intersection}, intersection),
        ({"kind": "chi2", "gamma": 1e-4}, lambda A, B: pairwise.chi2_kernel(A, B, gamma=1e-4)),
        ({"kind": "rbf", "gamma": 1e-6}, lambda A, B: pairwise.rbf_kernel(A, B, gamma=1e-6)),
        ({"kind": "polynomial"}, pairwise.polynomial_kernel),
        ({"kind": "linear"}, pairwise.linear_kernel),
    ],
)
def test_values_match_their_definitions(options, reference, normalize, dtype):
    X = histograms(30, 40, dtype)
    kernels = KernelSet.fit([Kernel(**options, columns=slice(1, None, 2), normalize=normalize)], X)
    expected = reference(X[:, 1::2].astype(float), X[:, 1::2].astype(float))
    diagonal = expected.diagonal()
    expected = (
        expected
        / {None: 1, "trace": diagonal.sum(), "diagonal": np.outer(diagonal, diagonal) ** 0.5}[normalize]
    )
    for n_queries in (2, 20):
        np.testing.assert_allclose(
            kernels.block(0, X[:n_queries], transposed(X), 25), expected[:n_queries, :25]
        )
    np.testing.assert_allclose(kernels.diagonal(X)[0], expected.diagonal())


def test_byte_sums_are_exact_past_sixteen_bits_and_across_tiles():
    X = histograms(2100, 700, np.uint8)
    X[0] = 255
    values = KernelSet.fit([Kernel("intersection")], X).block(0, X[:3], transposed(X))
    np.testing.assert_array_equal(values, intersection(X[:3], X))


@pytest.mark.parametrize("stored", [np.uint8, np.float64])
@pytest.mark.parametrize("asked", [np.uint8, np.float64])
def test_tables_equal_the_sum_over_support_vectors(stored, asked):
    rng = np.random.default_rng(0)
    X = histograms(200, 30, stored) // 2
    X[:, 3], X[:, 4], X[:, 5] = 0, 7, rng.exponential(1, 200) ** 2
    overlapping = [
        Kernel("intersection", slice(0, 20), normalize="trace"),
        Kernel("intersection", slice(10, 28)),
    ]
    kernels = KernelSet.fit([*overlapping, Kernel("intersection", normalize="diagonal"), Kernel("rbf")], X)
    parts = transposed(X), rng.random((3, 4)), rng.normal(size=(3, 200))
    queries = np.vstack([histograms(40, 30, asked, seed=1), X.astype(asked), (X * 0.9).astype(asked)])
    decisions = Expansion(kernels, *parts, np.ones(3)).decision(queries)
    np.testing.assert_allclose(decisions, expand(kernels, queries, *parts, np.ones(3)), atol=1e-8)


def test_a_stack_that_outgrows_its_cache_gives_the_same_values():
    X = histograms(60, 8, np.float64)
    kernels = KernelSet.fit([Kernel("rbf"), Kernel("intersection")], X)
    stack, matrices = ComputedStack(kernels, X, max_bytes=10_000), kernels.stack(X, transposed(X))
    weights, rows, beta = np.array([0.3, 0.7]), np.arange(5, 40), np.arange(60.0) % 3
    written = np.empty((35, 60))
    stack.combine(weights, rows, written, np.arange(35))
    np.testing.assert_allclose(written, np.tensordot(weights, matrices, 1)[rows])
    np.testing.assert_allclose(stack.products(beta), matrices @ beta)
