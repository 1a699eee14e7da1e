import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelsight.io.estimators import load_estimator, save_estimator
from kernelsight.learning import incremental, kkt_update
from kernelsight.learning.incremental import IncrementalMKLClassifier
from kernelsight.learning.kernels import Kernel

GROUPS = [[0], [1, 2], [0, 1, 2]]
KERNELS = [Kernel("rbf", group, gamma=0.5) for group in GROUPS] + [Kernel("linear", [2])]
BYTE_KERNELS = [Kernel("intersection", slice(k, k + 40), normalize="trace") for k in (0, 40, 80)]


def grams(A, B):
    rbfs = [np.exp(-0.5 * cdist(A[:, g], B[:, g], "sqeuclidean")) for g in GROUPS]
    return np.array([*rbfs, np.outer(A[:, 2], B[:, 2])])


def byte_grams(X):
    return (
        np.minimum(X[:, None], X).reshape(len(X), len(X), 3, 40).sum(axis=3, dtype=float).transpose(2, 0, 1)
    )


def make_data(seed, n=80, n_classes=2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    score = X[:, 0] * X[:, 1] + X[:, 2] + 0.5 * rng.normal(size=n)
    return X, np.digitize(score, np.quantile(score, np.arange(1, n_classes) / n_classes))


def make_histograms(n=90):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n)
    return (rng.random((n, 120)) < 0.2 * rng.random((3, 120))[y]) * rng.integers(
        1, 256, (n, 120), np.uint8
    ), y


def convex_optimum(stack, signs, costs):
    alpha, level = cp.Variable(len(signs)), cp.Variable()
    constraints = [alpha >= 0, alpha <= costs, signs @ alpha == 0]
    for K in stack:
        values, vectors = np.linalg.eigh(K)
        root = (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-12]
        constraints.append(cp.sum_squares((root.T * signs) @ alpha) / 2 <= level)
    return cp.Problem(cp.Maximize(cp.sum(alpha) - level), constraints).solve(cp.CLARABEL)


def assert_optimal(model, stack, y, costs):
    """Check the KKT conditions and the duality gap from the public attributes and fresh kernels."""
    positives = model.classes_ if len(model.classes_) > 2 else model.classes_[1:]
    for p, positive in enumerate(positives):
        signs, beta, d = np.where(y == positive, 1.0, -1.0), model.dual_coef_[p], model.kernel_weights_[p]
        alpha, q = signs * beta, stack @ beta @ beta / 2
        g = signs * (d @ (stack @ beta) + model.intercept_[p]) - 1
        assert (alpha >= 0).all() and (alpha <= costs).all() and abs(beta.sum()) <= 1e-6 * alpha.sum()
        assert (d >= 0).all() and d.sum() == pytest.approx(1)
        assert (g[alpha < costs] > -2e-6).all() and (g[alpha > 0] < 2e-6).all()
        primal, dual = d @ q + (costs * np.maximum(-g, 0)).sum(), alpha.sum() - q.max()
        assert primal == pytest.approx(dual, rel=1.1e-6, abs=1e-10)
        assert model.objective_[p] == pytest.approx(dual, rel=1e-9, abs=1e-10)


def assert_holds_optimum(model, X, y, weights=None):
    ids = model.sample_ids_
    assert_optimal(model, grams(X[ids], X[ids]), y[ids], model.C * (1 if weights is None else weights[ids]))


@parametrize_with_checks([IncrementalMKLClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_updates_ends_at_the_batch_optimum(seed):
    rng = np.random.default_rng(seed)
    X, y = make_data(seed, 120, 2 + seed % 2)
    # Rounding makes duplicates, some with both labels.
    X = X.round() if seed % 4 > 1 else X
    weights = rng.choice([0, 0.5, 1, 3], len(y), p=[0.1, 0.3, 0.3, 0.3])
    weights[0] = 1
    model = IncrementalMKLClassifier(KERNELS, C=[0.02, 1, 30][seed % 3]).fit(X[:1], y[:1])
    while model.n_samples_seen_ < len(y):
        new = slice(model.n_samples_seen_, model.n_samples_seen_ + rng.integers(1, 6))
        leaving = rng.permutation(model.sample_ids_)[: rng.integers(4)]
        if rng.random() < 0.5:
            model.partial_fit(X[new], y[new], sample_weight=weights[new], forget=leaving)
        else:
            assert_holds_optimum(model.forget(leaving), X, y, weights)
            model.partial_fit(X[new], y[new], sample_weight=weights[new])
        assert_holds_optimum(model, X, y, weights)
    ids = model.sample_ids_
    signs = np.where(y[ids] == model.classes_[-1], 1.0, -1.0)
    expected = convex_optimum(grams(X[ids], X[ids]), signs, model.C * weights[ids])
    assert model.objective_[-1] == pytest.approx(expected, rel=1e-6)
    assert model.n_rescues_ == 0


def test_real_data_follows_the_path_in_constant_memory():
    X, y = load_breast_cancer(return_X_y=True)
    X = scale(X[:, [1, 4, 20]])
    model = IncrementalMKLClassifier(KERNELS, C=10, max_samples=100).fit(X[:150], y[:150])
    size = len(pickle.dumps(model))
    for i in range(150, len(y)):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    assert model.sample_ids_.tolist() == list(range(len(y) - 100, len(y)))
    assert model.n_rescues_ < 0.01 * model.n_updates_
    assert len(pickle.dumps(model)) < 1.05 * size
    assert_holds_optimum(model, X, y)


@pytest.mark.parametrize("weights", ["uniform", [0.1, 0, 2, 0.3]])
def test_fixed_weights_give_the_svm(weights):
    X, y = make_data(0)
    model = IncrementalMKLClassifier(KERNELS, C=3, weighting=weights, class_weight={0: 2})
    for i in range(60):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    model.forget(range(10))
    d = np.full(4, 0.25) if weights == "uniform" else np.array(weights)
    K = np.tensordot(d, grams(X, X[10:60]), 1)
    svc = SVC(kernel="precomputed", C=3, tol=1e-9, class_weight={0: 2}).fit(K[10:60], y[10:60])
    np.testing.assert_allclose(model.decision_function(X), svc.decision_function(K), atol=1e-4)
    np.testing.assert_array_equal(model.kernel_weights_, [d])


@pytest.mark.parametrize("order", ["abc", "cba", "bca", "acb"])
def test_classes_come_and_go(order):
    X, codes = make_data(1, 60, 3)
    X, y = X[np.argsort(codes)], np.repeat(list(order), 20)
    model = IncrementalMKLClassifier(KERNELS, C=10).fit(X[:20], y[:20])
    assert set(model.predict(X)) == {order[0]}
    for start in (20, 40):
        assert_holds_optimum(model.partial_fit(X[start : start + 20], y[start : start + 20]), X, y)
    batch = IncrementalMKLClassifier(KERNELS, C=10).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), batch.decision_function(X), atol=1e-3)
    assert_holds_optimum(model.forget(range(20)), X, y)
    assert set(model.predict(np.vstack([X, 5 * X]))) == set(order[1:])
    assert model.classes_.tolist() == ["a", "b", "c"]
    model.forget(model.sample_ids_).partial_fit(X[:1], y[:1])
    assert set(model.predict(X)) == {order[0]}
    assert model.n_rescues_ == 0


def test_an_empty_margin_set_takes_the_intercept_of_svc():
    X, y = make_data(2, 20)
    model = IncrementalMKLClassifier(KERNELS[2], C=0.01)
    for i in range(20):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    assert (np.abs(model.dual_coef_) == 0.01).all()
    expected = SVC(gamma=0.5, C=0.01).fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-6)


def test_one_point_with_both_labels():
    X, y = np.ones((7, 3)), np.arange(7) % 2
    model = IncrementalMKLClassifier(KERNELS, C=5).fit(X[:2], y[:2])
    for i in range(2, 7):
        assert_holds_optimum(model.partial_fit(X[i : i + 1], y[i : i + 1]), X, y)
    assert model.objective_ == pytest.approx(30)


def test_a_lost_path_is_rescued_and_counted(monkeypatch):
    X, y = make_data(3)
    model = IncrementalMKLClassifier(KERNELS, C=10).fit(X[:50], y[:50])
    monkeypatch.setattr(incremental, "update", lambda machine, *_: (machine, np.inf))
    assert_holds_optimum(model.partial_fit(X[50:], y[50:], forget=range(20)), X, y)
    assert model.n_rescues_ == 1


def test_a_tolerance_out_of_reach_warns():
    X, y = make_data(3, 30)
    with pytest.warns(ConvergenceWarning, match="tol"):
        IncrementalMKLClassifier(KERNELS, C=10, tol=1e-30).fit(X, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.partial_fit(np.array([[0, np.nan, 0]]), [1]), "NaN"),
        (lambda m: m.partial_fit(np.array([[0, 0, 1e200]]), [7], forget=[1]), "infinite"),
        (lambda m: m.partial_fit(np.zeros((1, 2)), [1]), "features"),
        (lambda m: m.partial_fit(np.zeros((2, 3)), [1]), "inconsistent"),
        (lambda m: m.partial_fit(np.zeros((1, 3)), ["car"]), "string and number"),
        (lambda m: m.partial_fit(np.zeros((1, 3)), [0.5]), "continuous"),
        (lambda m: m.partial_fit(np.zeros((1, 3)), [1], sample_weight=[-1]), "negative"),
        (lambda m: m.partial_fit(np.zeros((1, 3)), [1], forget=[40]), "id 40"),
        (lambda m: m.forget([0, -1]), "id -1"),
        (lambda m: m.forget([True, False]), "whole numbers"),
        (lambda m: m.fit(np.zeros((4, 2)), [0, 1, 0, 1]), "does not fit"),
    ],
)
def test_a_failed_call_changes_nothing(call, message):
    X, y = make_data(4)
    model, twin = (IncrementalMKLClassifier(KERNELS, C=10).fit(X[:40], y[:40]) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        call(model)
    for each in (model, twin):
        each.partial_fit(X[40:], y[40:])
    np.testing.assert_array_equal(model.sample_ids_, twin.sample_ids_)
    np.testing.assert_array_equal(model.decision_function(X), twin.decision_function(X))


def test_an_interrupted_update_changes_nothing(monkeypatch):
    X, y = make_data(4, n_classes=3)
    model = IncrementalMKLClassifier(KERNELS, max_samples=40).fit(X[:40], y[:40])
    before, attempts = model.decision_function(X), iter([kkt_update.update])
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(incremental, "update", lambda *args: next(attempts)(*args))
        model.partial_fit(X[70:], y[70:])
    np.testing.assert_allclose(model.decision_function(X), before, atol=1e-12)
    assert_holds_optimum(model.partial_fit(X[40:50], y[40:50]), X, y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"kernels": "precomputed"}, "callable"),
        ({"class_weight": "balanced"}, "dict"),
        ({"C": 0}, "C"),
        ({"max_samples": 0}, "max_samples"),
        ({"weighting": [1, 1]}, "one for each"),
        ({"kernels": Kernel("intersection")}, "Negative"),
        ({"kernels": Kernel(cdist)}, "semi-definite"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        IncrementalMKLClassifier(**parameters).fit(*make_data(0))


def test_limits():
    with pytest.raises(ValueError, match="max_samples"):
        IncrementalMKLClassifier(KERNELS).fit(*make_data(0, 100_000))
    with pytest.raises(NotFittedError):
        IncrementalMKLClassifier().forget([0])


@pytest.mark.parametrize("way", ["file", "pickle"])
@pytest.mark.parametrize("histograms", [True, False])
def test_a_restored_model_goes_on_as_the_original(way, histograms, tmp_path):
    X, codes = make_histograms() if histograms else make_data(5, 90, 3)
    y = np.array(["bus", "car", "road"])[codes]
    kernels = BYTE_KERNELS if histograms else KERNELS
    model = IncrementalMKLClassifier(kernels, C=100, max_samples=50, class_weight={"bus": 2})
    model.fit(X[:40], y[:40]).partial_fit(X[40:60], y[40:60]).forget([20, 33])
    if way == "file":
        save_estimator(model, tmp_path / "model")
        restored = load_estimator(tmp_path / "model")
    else:
        restored = pickle.loads(pickle.dumps(model))
    for each in (model, restored):
        for i in range(60, 90, 3):
            each.partial_fit(X[i : i + 3], y[i : i + 3])
    np.testing.assert_array_equal(restored.sample_ids_, model.sample_ids_)
    np.testing.assert_array_equal(restored.decision_function(X), model.decision_function(X))


@pytest.mark.parametrize("repeats", [0, 60])
def test_single_precision_keeps_the_tolerance_and_is_restored_exactly(repeats):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(420, 6)), random.integers(2, size=420)
    X[420 - repeats :], y[420 - repeats :] = X[:repeats], y[:repeats]
    kernels = [Kernel("rbf", [k, k + 1, k + 2], gamma=2.0) for k in range(4)]
    model = IncrementalMKLClassifier(kernels, C=3).fit(X[:380], y[:380])
    assert "rounded" in vars(model._store.table)
    restored = pickle.loads(pickle.dumps(model.forget([300])))
    for each in (model, restored):
        for i in range(380, 420):
            each.partial_fit(X[i : i + 1], y[i : i + 1], forget=[i - 280])
    np.testing.assert_array_equal(restored.dual_coef_, model.dual_coef_)
    assert model.n_rescues_ == 0
    held, beta = model.sample_ids_, model.dual_coef_[0]
    margins = (2 * y[held] - 1) * model.decision_function(X[held]) - 1
    assert margins[np.abs(beta) < 3].min() > -2e-6
    assert margins[beta != 0].max() < 2e-6
    batch = IncrementalMKLClassifier(kernels, C=3, tol=1e-10).fit(X[held], y[held])
    assert "rounded" not in vars(batch._store.table)
    np.testing.assert_allclose(model.objective_, batch.objective_, rtol=2e-6)


def test_byte_histograms_with_a_kernel_that_starts_at_zero():
    X, y = make_histograms()
    X[:30, 80:] = 0
    model = IncrementalMKLClassifier(
        [replace(kernel, scale=k + 1) for k, kernel in enumerate(BYTE_KERNELS)], C=50
    ).fit(X[:30], y[:30])
    traces = X[:30, :40].sum(), X[:30, 40:80].sum()
    scales = np.array([1 / traces[0], 2 / traces[1], 3 / max(traces)])[:, None, None]
    model.partial_fit(X[30:60], y[30:60]).partial_fit(X[60:80].tolist(), y[60:80])
    assert model._store.points.dtype == np.uint8
    many = model.decision_function(np.tile(X, (12, 1)))
    np.testing.assert_allclose(many[:90], model.decision_function(X), atol=1e-9)
    assert_optimal(model, scales * byte_grams(X[:80]), y[:80], 50)
    mixed = np.vstack([X[:80], X[80:] * 1.37])
    assert_optimal(model.partial_fit(mixed[80:], y[80:]), scales * byte_grams(mixed), y, 50)


def test_data_frames_and_declared_classes():
    X, y = make_data(6)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    named = IncrementalMKLClassifier([Kernel("rbf", ["b", "c"], gamma=0.5)])
    plain = IncrementalMKLClassifier(KERNELS[1:2])
    for model, table in ((named, frame), (plain, X)):
        model.partial_fit(table[:40], y[:40], classes=[0, 1, 2]).partial_fit(table[40:], pd.Series(y[40:]))
    assert named.decision_function(frame).shape == (80, 3)
    np.testing.assert_allclose(named.decision_function(frame), plain.decision_function(X), atol=1e-9)


def test_meta_estimators_with_string_labels():
    data = load_iris()
    X, y = data.data, data.target_names[data.target]
    pipeline = make_pipeline(StandardScaler(), IncrementalMKLClassifier())
    assert GridSearchCV(pipeline, {"incrementalmklclassifier__C": [1, 10]}, cv=3).fit(X, y).best_score_ > 0.9
    assert CalibratedClassifierCV(pipeline, cv=3).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("kernels", [None, Kernel("rbf"), [Kernel("linear"), Kernel("rbf")]])
def test_one_first_sample_cannot_set_a_width(kernels):
    with pytest.warns(UserWarning, match="give gamma"):
        IncrementalMKLClassifier(kernels).partial_fit([[300.0, 20]], [0])
    IncrementalMKLClassifier(kernels).partial_fit([[300.0, 20], [100, 70]], [0, 1])
