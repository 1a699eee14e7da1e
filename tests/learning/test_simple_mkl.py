import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelsight import GMKLClassifier, Kernel, SimpleMKLClassifier, SimpleMKLRegressor, kernel_family

KERNELS = [
    Kernel("rbf", [0, 1], gamma=0.5),
    Kernel("rbf", 2, gamma=1),
    Kernel("linear"),
    Kernel("rbf", gamma=0.1),
]


def problem(n=50, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    value = X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * rng.normal(size=n)
    matrices = [
        rbf_kernel(X[:, :2], gamma=0.5),
        rbf_kernel(X[:, 2:3], gamma=1),
        X @ X.T,
        rbf_kernel(X, gamma=0.1),
    ]
    return X, np.where(value > 0, 1, -1), value, np.stack(matrices, axis=-1)


def convex_gains(K, beta):
    roots = [vectors * np.sqrt(values.clip(0)) for values, vectors in map(np.linalg.eigh, K.T)]
    return cp.hstack([cp.sum_squares(root.T @ beta) / 2 for root in roots])


def convex_optimum(objective, *constraints):
    return cp.Problem(cp.Maximize(objective), list(constraints)).solve(cp.CLARABEL)


@parametrize_with_checks([SimpleMKLClassifier(), SimpleMKLRegressor(), GMKLClassifier(combine="sum")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("seed", "C"), [(0, 0.1), (1, 1), (2, 10), (3, 100)])
def test_classifier_reaches_the_convex_optimum(seed, C):
    X, y, _, K = problem(seed=seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    a = cp.Variable(len(y), nonneg=True)
    best = convex_optimum(
        cp.sum(a) - cp.max(convex_gains(K, cp.multiply(a, y))), a <= C * weights, a @ y == 0
    )
    for kernels, data in [(KERNELS, X), ("precomputed", K), ("precomputed", np.moveaxis(K.T.copy(), 0, 2))]:
        model = SimpleMKLClassifier(kernels, C=C, tol=1e-7).fit(data, y, weights)
        assert model.objective_[0] == pytest.approx(best, rel=1e-6)
        assert model.duality_gap_[0] <= 1e-7
        assert model.kernel_weights_.sum() == pytest.approx(1)
    loose = SimpleMKLClassifier(KERNELS, C=C, tol=0.05).fit(X, y, weights)
    assert abs(loose.objective_[0] / best - 1) <= loose.duality_gap_[0] * 1.06 + 1e-6


def test_regressor_reaches_the_convex_optimum():
    X, _, value, K = problem()
    b = cp.Variable(len(X))
    best = convex_optimum(
        b @ value - 0.1 * cp.norm1(b) - cp.max(convex_gains(K, b)), cp.abs(b) <= 3, cp.sum(b) == 0
    )
    model = SimpleMKLRegressor(KERNELS, C=3, tol=1e-7, warm_start=True).fit(X, value)
    assert model.objective_[0] == pytest.approx(best, rel=1e-6)
    assert model.fit(X, value).objective_[0] == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("strength", [1, 300])
def test_penalised_sum_reaches_the_convex_optimum(penalty, constrained, strength):
    X, y, _, K = problem()
    prices = strength * np.array([1, 2, 0.5, 3])
    A, p = np.array([[0, 1, -1, 0], [0, 0, 0, 1], [-1, 0, 0, 0]]), np.array([0, 0.5, -1])
    a, multipliers = cp.Variable(len(y), nonneg=True), cp.Variable(3, nonneg=True)
    gains = convex_gains(K, cp.multiply(a, y)) + constrained * multipliers @ A
    reward, box = cp.sum(a) + constrained * multipliers @ p, [a <= 2, a @ y == 0]
    if penalty == "l1":
        best = convex_optimum(reward, gains <= prices, *box)
    else:
        best = convex_optimum(reward - cp.pos(gains) ** 2 @ (0.5 / prices), *box)
    constraints = (A, p) if constrained else None
    model = GMKLClassifier(
        2, penalty, prices, tol=1e-6, combine="sum", kernels=KERNELS, constraints=constraints
    )
    assert model.fit(X, y).objective_[0] == pytest.approx(best, rel=1e-5)
    assert not constrained or (A @ model.kernel_weights_[0] >= p - 1e-7).all()


def test_one_kernel_or_uniform_weights_is_a_plain_svm():
    X, y, value, K = problem(120)
    kernel = Kernel("rbf", gamma=0.3)
    np.testing.assert_allclose(
        SimpleMKLClassifier([kernel], class_weight={1: 3}, tol=1e-6).fit(X, y).decision_function(X),
        SVC(C=10, gamma=0.3, class_weight={1: 3}, tol=1e-6).fit(X, y).decision_function(X),
        atol=1e-3,
    )
    np.testing.assert_allclose(
        SimpleMKLRegressor([kernel], tol=1e-6).fit(X, value + 100).predict(X),
        SVR(C=10, gamma=0.3, tol=1e-6).fit(X, value + 100).predict(X),
        atol=1e-3,
    )
    np.testing.assert_allclose(
        SimpleMKLClassifier(KERNELS, weighting="uniform", tol=1e-6).fit(X, y).decision_function(X),
        SVC(C=10, kernel="precomputed", tol=1e-6).fit(K.mean(axis=2), y).decision_function(K.mean(axis=2)),
        atol=1e-3,
    )


def test_hundreds_of_kernels_converge_to_a_few():
    X, y, _, _ = problem(80)
    kernels = kernel_family([None, *range(4), [0, 1], [2, 3], [1, 2]])
    for model in (
        SimpleMKLClassifier(kernels, C=100),
        GMKLClassifier(combine="sum", kernels=kernels, alpha=0.1),
    ):
        model.set_params(tol=1e-6).fit(X, y)
        assert model.duality_gap_[0] <= 1e-6
        assert 0 < np.count_nonzero(model.kernel_weights_) < 20


def test_warm_start_on_more_samples_ends_at_the_same_optimum_sooner():
    X, y, _, _ = problem(150)
    cold = SimpleMKLClassifier(KERNELS, tol=1e-6).fit(X, y)
    warm = clone(cold).set_params(warm_start=True).fit(X[:-1], y[:-1]).fit(X, y)
    assert warm.objective_ == pytest.approx(cold.objective_, rel=2e-6)
    assert warm.n_iter_ < cold.n_iter_
    assert warm.set_params(C=1).fit(X[9:], y[9:]).objective_ == pytest.approx(
        cold.set_params(C=1).fit(X[9:], y[9:]).objective_, rel=2e-6
    )


def test_precomputed_stacks_cross_validate_as_features_do():
    X, _, value, K = problem(90)
    y = np.array(["low", "mid", "high"])[np.digitize(value, [-0.5, 0.5])]
    scores, probabilities = [], []
    for kernels, data in [(KERNELS, X), ("precomputed", K)]:
        model = SimpleMKLClassifier(kernels, tol=1e-6)
        scores.append(GridSearchCV(model, {"C": [1, 10]}, cv=3).fit(data, y).cv_results_["mean_test_score"])
        probabilities.append(
            CalibratedClassifierCV(model, cv=3, ensemble=False).fit(data, y).predict_proba(data)
        )
    np.testing.assert_allclose(*scores)
    np.testing.assert_allclose(*probabilities, atol=1e-3)


def test_named_columns_in_a_pickled_pipeline():
    X, y, _, _ = problem()
    frame = pd.DataFrame(X, columns=list("abcd"))
    scaler = StandardScaler().set_output(transform="pandas")
    named = make_pipeline(scaler, SimpleMKLClassifier([Kernel("rbf", ["b", "a"]), Kernel("linear", "c")]))
    placed = make_pipeline(
        StandardScaler(), SimpleMKLClassifier([Kernel("rbf", [1, 0]), Kernel("linear", 2)])
    )
    restored = pickle.loads(pickle.dumps(named.fit(frame, y)))
    np.testing.assert_allclose(
        restored.decision_function(frame), placed.fit(X, y).decision_function(X), atol=0.01
    )


def spoiled(K, index, value):
    K = K.copy()
    K[index] = value
    return K


@pytest.mark.parametrize(
    ("kernels", "data", "message"),
    [
        ("precomputed", lambda X, K: spoiled(K, (3, 4, 1), np.nan), "NaN"),
        ("precomputed", lambda X, K: spoiled(K, (3, 4, 1), 5), "not symmetric"),
        ("precomputed", lambda X, K: spoiled(K, (..., 2), euclidean_distances(X)), "semi-definite"),
        ("precomputed", lambda X, K: X, "If X holds features"),
        ("precomputed", lambda X, K: K.T, "moveaxis"),
        ("precomputed", lambda X, K: K * [1, 1e12, 1, 1], "times the scale"),
        (KERNELS, lambda X, K: K, "kernels='precomputed'"),
        ([Kernel("intersection")], lambda X, K: X, "Negative values"),
        ([Kernel("chi2", 1)], lambda X, K: X, "column 1"),
        ([Kernel(euclidean_distances)], lambda X, K: X, "semi-definite"),
        ([Kernel(lambda A, B: A[:, 0])], lambda X, K: X, "each pair"),
        ([Kernel("polynomial", degree=9)], lambda X, K: X * 1e30, "infinite"),
        ([Kernel("rbf", [7])], lambda X, K: X, "does not fit"),
        ([Kernel("rbf", "speed")], lambda X, K: X, "no column named"),
        ("rbf", lambda X, K: X, "must be a list"),
    ],
)
def test_bad_input_is_named(kernels, data, message):
    X, y, _, K = problem()
    with pytest.raises(ValueError, match=message):
        SimpleMKLClassifier(kernels).fit(data(X, K), y)


def test_problems_too_large_for_memory_are_refused():
    y = np.arange(200_000) % 2
    with pytest.raises(ValueError, match="memory"):
        SimpleMKLClassifier().fit(y[:, None], y)
    with pytest.raises(ValueError, match="memory"):
        SimpleMKLClassifier("precomputed").fit(np.broadcast_to(1.0, (len(y), len(y), 17)), y)


def test_impossible_constraints_and_early_stops_are_reported():
    X, y, _, K = problem()
    with pytest.raises(ValueError, match="No weights"):
        GMKLClassifier(combine="sum", constraints=([-1, -1, 0, 0], 1)).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="gap"):
        model = SimpleMKLClassifier("precomputed", max_iter=1, tol=1e-8).fit(K, y)
    with pytest.raises(ValueError, match="every training sample"):
        model.predict(K[:, :10])
