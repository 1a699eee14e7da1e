import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_hastie_10_2
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelsight.learning import stump_search
from kernelsight.learning.boosting import GentleBoostClassifier


@parametrize_with_checks([GentleBoostClassifier(20)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(3))
def test_untrimmed_rounds_match_boosted_regression_trees(seed, monkeypatch):
    monkeypatch.setattr(stump_search, "_TRIM", 1e-9)
    random = np.random.default_rng(seed)
    X = random.normal(size=(200, 40)).astype(np.float32)
    y = np.where(X[:, 3] + X[:, 35] ** 2 + random.normal(size=200) > 1.5, 1, -1)
    weights, expected = np.where(y > 0, 1 / (y > 0).sum(), 1 / (y < 0).sum()), 0
    for _ in range(15):
        step = DecisionTreeRegressor(max_depth=1).fit(X, y, sample_weight=weights).predict(X)
        expected, weights = expected + step, weights * np.exp(-y * step)
    assert_allclose(GentleBoostClassifier(15).fit(X, y).decision_function(X), expected, atol=1e-7)


def test_learns_nested_spheres_despite_outliers():
    X, y = make_hastie_10_2(8000, random_state=0)
    X[:5] *= 1e9
    assert GentleBoostClassifier(300).fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) > 0.94


def test_every_round_lowers_the_loss():
    X, y = make_hastie_10_2(1000, random_state=0)
    prior = np.where(y > 0, 1 / (y > 0).sum(), 1 / (y < 0).sum())
    scores = [GentleBoostClassifier(n).fit(X, y).decision_function(X) for n in range(1, 20)]
    assert (np.diff(np.exp(-y * np.array(scores)) @ prior) < 0).all()


def test_trimming_drops_most_samples_without_bias():
    weights = np.random.default_rng(0).lognormal(sigma=2, size=5000)
    weights /= weights.sum()
    trimmed = np.array([stump_search.trim(weights, offset) for offset in np.arange(0, 1, 1e-3)])
    assert (trimmed > 0).mean() < 0.3
    assert_allclose(trimmed.mean(axis=0), weights, atol=2e-6)


@pytest.mark.parametrize("rare_value", [-1, 1])
def test_finds_a_feature_that_marks_one_sample_in_many(rare_value):
    X, y = np.random.default_rng(0).normal(size=(50_000, 3)), np.arange(50_000) == 123
    X[:, 2] = y * rare_value
    assert_array_equal(GentleBoostClassifier(1).fit(X, y).predict(X), y)


def test_splits_between_neighbouring_floats():
    X = np.array([[1], [np.nextafter(np.float32(1), np.float32(2))]], np.float32)
    assert_array_equal(GentleBoostClassifier(1000).fit(X, [0, 1]).predict(X), [0, 1])


def test_constant_features_give_no_stumps():
    model = GentleBoostClassifier().fit(np.ones((6, 3)), [0, 1] * 3)
    assert len(model.stumps_) == 0
    assert_array_equal(model.decision_function(np.ones((2, 3))), 0)


def test_state_keeps_scores_labels_and_column_names():
    X, y = make_hastie_10_2(200, random_state=0)
    X, y = pd.DataFrame(X, columns=list("abcdefghij")), np.where(y > 0, "car", "road")
    model = GentleBoostClassifier(20).fit(X, y)
    restored = GentleBoostClassifier.from_state(model.get_state())
    assert_array_equal(restored.decision_function(X), model.decision_function(X))
    assert_array_equal(restored.predict(X), model.predict(X))


def test_damaged_state_is_refused():
    state = GentleBoostClassifier(2).fit(np.eye(2), [0, 1]).get_state()
    state["stumps"]["features"][0] = 2
    with pytest.raises(ValueError, match="don't match"):
        GentleBoostClassifier.from_state(state).predict(np.eye(2))
