import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelsight.learning import gmkl_objective
from kernelsight.learning.gmkl import GMKLClassifier


def xor(n, n_features=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, n_features))
    return X, (X[:, 0] * X[:, 1] + 0.05 * rng.normal(size=n) > 0).astype(int)


def svc_objective(X, y, d, penalty="l1", alpha=1.0):
    K = rbf_kernel(X * np.sqrt(d), gamma=1)
    svc = SVC(C=10, kernel="precomputed", tol=1e-6).fit(K, y)
    beta = svc.dual_coef_[0]
    dual = np.abs(beta).sum() - beta @ K[np.ix_(svc.support_, svc.support_)] @ beta / 2
    return dual + alpha * (d.sum() if penalty == "l1" else d @ d / 2), svc.decision_function(K)


@parametrize_with_checks([GMKLClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n", [200, 1500])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_is_the_svm_for_its_weights(n, penalty):
    X, y = xor(n)
    model = GMKLClassifier(penalty=penalty, alpha=3).fit(X, y)
    objective, decisions = svc_objective(X, y, model.kernel_weights_[0], penalty, 3)
    assert model.objective_[0] == pytest.approx(objective, rel=1e-4)
    np.testing.assert_allclose(model.decision_function(X), decisions, atol=0.03)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_another_optimiser_cannot_improve_on_the_result(penalty):
    X, y = xor(120, 3)
    model = GMKLClassifier(penalty=penalty).fit(X, y)
    best = minimize(
        lambda d: svc_objective(X, y, d, penalty)[0],
        model.kernel_weights_[0],
        bounds=[(0, None)] * 3,
        options={"eps": 1e-4, "maxiter": 5},
    )
    assert model.objective_[0] <= best.fun * 1.001


def test_weights_pick_out_the_informative_features():
    d = GMKLClassifier().fit(*xor(400, 20)).kernel_weights_[0]
    assert d[:2].min() > 5 * d[2:].max()
    assert (d == 0).any()


def test_a_search_misled_by_screening_is_finished_without_it(monkeypatch):
    X, y = xor(1200)
    expected = GMKLClassifier().fit(X, y).objective_
    monkeypatch.setattr(gmkl_objective, "_MARGIN_BAND", 0)
    monkeypatch.setattr(gmkl_objective, "_MAX_DRIFT", 1e6)
    assert GMKLClassifier().fit(X, y).objective_ == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("n", [200, 1200])
def test_scales_offsets_and_constant_features_change_nothing_without_a_penalty(n):
    X, y = xor(n, 4)
    awkward = np.column_stack([X * [1e-6, 1e8, 1, 1e3] + [1, 0, 1e8, -1e9], np.full(n, 0.1)])
    # Compare the first steps: with no penalty, rounding can decide which local minimum a long search finds.
    with pytest.warns(ConvergenceWarning):
        plain, model = (GMKLClassifier(alpha=0, max_iter=3).fit(data, y) for data in (X, awkward))
    assert model.kernel_weights_[0, -1] == 0
    assert model.objective_ == pytest.approx(plain.objective_, rel=5e-3)
    assert (model.predict(awkward) == plain.predict(X)).mean() > 0.99


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer])
def test_unscaled_real_data(load):
    X, test_X, y, test_y = train_test_split(*load(return_X_y=True), random_state=0)
    model = GMKLClassifier().fit(X, y)
    assert model.kernel_weights_.shape == (3 if y.max() == 2 else 1, X.shape[1])
    assert model.score(test_X, test_y) > 0.9


def test_a_penalty_that_leaves_no_feature_warns():
    X, y = xor(100)
    with pytest.warns(UserWarning, match="Lower alpha"):
        GMKLClassifier().fit(X * 1e-6, y)


def test_max_iter_is_a_budget_that_warns_and_leaves_an_exact_svm():
    X, y = xor(200)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = GMKLClassifier(max_iter=2).fit(X, y)
    assert model.objective_[0] == pytest.approx(svc_objective(X, y, model.kernel_weights_[0])[0], rel=1e-4)


def test_class_weights_are_sample_weights():
    X, y = xor(100)
    by_class = GMKLClassifier(class_weight={0: 3, 1: 1}).fit(X, y)
    by_sample = GMKLClassifier().fit(X, y, sample_weight=3 - 2 * y)
    np.testing.assert_array_equal(by_class.decision_function(X), by_sample.decision_function(X))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_class_of_zero_weight_is_never_predicted(class_weight):
    X, y = datasets.load_iris(return_X_y=True)
    model = GMKLClassifier(class_weight=class_weight).fit(X, y, sample_weight=y != 1)
    assert set(model.predict(X)) == {0, 2}


@pytest.mark.parametrize(("n", "bytes_a_value"), [(100, 8), (1200, 2)])
def test_state_is_plain_and_small_and_predicts_the_same(n, bytes_a_value):
    X, y = xor(n)
    X, y = pd.DataFrame(X, columns=list("abcdef")), np.array(["car", "road"])[y]
    model = GMKLClassifier(class_weight={"car": np.float32(2)}).fit(X, y)
    arrays = []

    def set_aside(array):
        arrays.append(array)
        return {"array": len(arrays) - 1}

    text = json.dumps(model.get_state(), default=set_aside)
    state = json.loads(text, object_hook=lambda node: arrays[node["array"]] if "array" in node else node)
    loaded = GMKLClassifier.from_state(state)
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.get_params() == model.get_params()
    n_values = model.n_support_[0] * np.count_nonzero(model.kernel_weights_)
    assert state["machines"][0]["vectors"].nbytes == bytes_a_value * n_values


@pytest.mark.parametrize(
    "parameter", [{"C": 0}, {"C": "1"}, {"alpha": -1}, {"penalty": "l3"}, {"tol": np.nan}, {"max_iter": 0}]
)
def test_bad_parameters_are_named(parameter):
    with pytest.raises(ValueError, match=f"^{next(iter(parameter))} must"):
        GMKLClassifier(**parameter).fit(*xor(20))


def test_negative_weights_are_refused():
    with pytest.raises(ValueError, match="sample_weight has negative"):
        GMKLClassifier().fit(*xor(20), sample_weight=np.arange(20) - 1)
