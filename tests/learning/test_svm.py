import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR

from kernelsight.learning.one_vs_rest import dual_bounds
from kernelsight.learning.row_cache import RowCache
from kernelsight.learning.svm import solve_svm


def cache(K, **options):
    def source(samples, rows, slots):
        rows[slots] = K[samples]

    kernel = RowCache(len(K), **options)
    kernel.reset(source, len(K))
    return kernel


def problem(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    signs = np.where(X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=n) > 0, 1.0, -1.0)
    return X, rbf_kernel(X, gamma=0.5), signs, dual_bounds(signs, np.full(n, 10.0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weighted_classification_matches_svc(dtype):
    _, K, signs, _ = problem(700)
    weights = np.random.default_rng(1).uniform(0.1, 2, len(K))
    ours = solve_svm(cache(K, dtype=dtype), signs, *dual_bounds(signs, 10 * weights), tol=1e-6)
    svc = SVC(C=10, kernel="precomputed", tol=1e-6).fit(K, signs, weights)
    np.testing.assert_allclose(K @ ours.beta + ours.intercept, svc.decision_function(K), atol=1e-3)


def test_regression_matches_svr():
    X, K, _, _ = problem(200)
    y = np.sin(X[:, 0]) + X[:, 1]
    sides = np.repeat([1.0, -1.0], len(y))
    bounds = dual_bounds(sides, np.full(len(sides), 3.0))
    ours = solve_svm(cache(np.tile(K, (2, 2))), np.tile(y, 2) - 0.1 * sides, *bounds, tol=1e-6)
    svr = SVR(C=3, epsilon=0.1, kernel="precomputed", tol=1e-6).fit(K, y)
    np.testing.assert_allclose(np.tile(K, 2) @ ours.beta + ours.intercept, svr.predict(K), atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_any_bounds_and_linear_term_match_cvxpy(seed):
    rng = np.random.default_rng(seed)
    # Low rank, with duplicates and samples whose bounds are both 0.
    factor = rng.normal(size=(30, rng.integers(1, 40)))[rng.integers(30, size=40)]
    linear, lower, upper = rng.normal(size=40), -rng.integers(3, size=40) / 1, rng.integers(3, size=40) / 1
    ours = solve_svm(cache(factor @ factor.T), linear, lower, upper, tol=1e-9)
    beta = cp.Variable(40)
    objective = cp.Maximize(linear @ beta - cp.sum_squares(factor.T @ beta) / 2)
    best = cp.Problem(objective, [cp.sum(beta) == 0, beta >= lower, beta <= upper]).solve(cp.CLARABEL)
    assert ours.objective == pytest.approx(best, rel=1e-6)
    assert abs(ours.beta.sum()) < 1e-10
    assert ((lower <= ours.beta) & (ours.beta <= upper)).all()


def test_duality_gap_is_primal_minus_dual_and_can_be_tiny():
    _, K, signs, bounds = problem(400)
    loose = solve_svm(cache(K), signs, *bounds, tol=0.1)
    hinge = np.maximum(0, 1 - signs * (K @ loose.beta + loose.intercept))
    primal = loose.beta @ K @ loose.beta / 2 + 10 * hinge.sum()
    assert loose.duality_gap == pytest.approx(primal - loose.objective)
    tight = solve_svm(cache(K), signs, *bounds, start=loose.beta, tol=1e-9)
    assert tight.duality_gap < 1e-8 * tight.objective


def test_warm_start_at_the_solution_reads_only_support_rows():
    _, K, signs, bounds = problem(600)
    cold = solve_svm(cache(K), signs, *bounds)
    rows = cache(K)
    assert solve_svm(rows, signs, *bounds, start=cold.beta).n_steps == 0
    np.testing.assert_array_equal(rows.cached, cold.beta != 0)


def test_a_cache_smaller_than_the_support_gives_the_same_answer():
    _, K, signs, bounds = problem(500)
    small = solve_svm(cache(K, max_bytes=K.nbytes // 10), signs, *bounds)
    assert np.count_nonzero(small.beta) > 100
    assert small.objective == pytest.approx(solve_svm(cache(K), signs, *bounds).objective, rel=1e-5)


def test_running_out_of_steps_warns():
    _, K, signs, bounds = problem(100)
    with pytest.warns(ConvergenceWarning, match="after 5 steps"):
        solve_svm(cache(K), signs, *bounds, max_steps=5)


def test_distances_in_place_of_a_kernel_are_refused():
    X, _, signs, bounds = problem(100)
    with pytest.raises(ValueError, match="not positive semi-definite"):
        solve_svm(cache(cdist(X, X)), signs, *bounds)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_kernel_that_is_not_finite_is_refused(bad):
    _, K, signs, bounds = problem(100)
    K[3] = K[:, 3] = bad
    with pytest.raises(ValueError, match="NaN or infinite"):
        solve_svm(cache(K), signs, *bounds)
