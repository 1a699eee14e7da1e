import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_hastie_10_2
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelsight.features.haar import Haar
from kernelsight.learning import stump_columns, threads
from kernelsight.learning.boosting import GentleBoostClassifier
from kernelsight.learning.cascade import CascadeClassifier

POOL = Haar(patch_shape=(10, 8))


@pytest.fixture(scope="module")
def spheres():
    X, y = make_hastie_10_2(2000, random_state=0)
    X = np.hstack([np.random.default_rng(0).normal(size=(len(X), 30)), X]).astype(np.float32)
    return X, y > 0, CascadeClassifier(n_stages=5).fit(X, y > 0)


@pytest.fixture(scope="module")
def blobs():
    patches, y = np.random.default_rng(0).integers(0, 200, (900, 10, 8), np.uint8), np.arange(900) % 3 == 0
    patches[y, 2:8, 2:6] += 35
    return patches, y, CascadeClassifier(features=POOL).fit(patches[:600], y[:600])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([CascadeClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_every_stage_meets_both_rates(spheres):
    X, y, model = spheres
    assert len(model.stages_) == 5
    reached = np.ones_like(y)
    for n_stages in range(1, 6):
        accepted = model.predict(X, n_stages)
        assert not (accepted & ~reached).any()
        assert accepted[reached & y].mean() >= 0.995
        assert accepted[reached & ~y].mean() <= 0.5
        reached = accepted


def test_a_stage_is_boosting_on_what_the_last_one_accepts(spheres):
    X, y, model = spheres
    reached, stage = model.predict(X, 2), model.stages_[2]
    boosted = GentleBoostClassifier(len(stage)).fit(X[reached], y[reached])
    scores = stage.sum(model.transform(X), np.flatnonzero(reached))
    # The bins differ, since the cascade keeps those of all the samples.
    assert np.corrcoef(scores, boosted.decision_function(X[reached]))[0, 1] > 0.9


def test_scores_rank_samples_by_stages_passed(spheres):
    X, _, model = spheres
    passed = sum(model.predict(X, n).astype(int) for n in range(1, 6))
    assert_array_equal(np.ceil(model.decision_function(X)), passed - 4)


def test_selects_informative_features_first_and_once(spheres):
    X, _, model = spheres
    selected = model.get_support(indices=True)
    assert set(selected[:10]) == set(range(30, 40))
    assert_array_equal(np.flatnonzero(model.get_support()), np.sort(selected))
    assert_array_equal(model.transform(X), X[:, selected])


def test_stops_and_reports_when_no_negative_is_left():
    progress = []
    model = CascadeClassifier().fit(np.arange(6)[:, None], [0, 0, 0, 1, 1, 1], lambda *p: progress.append(p))
    assert progress == [(1, 0)]
    assert_array_equal(model.predict([[2.4], [2.6]]), [0, 1])


@pytest.mark.parametrize("X", [np.ones((40, 2)), np.repeat(np.arange(20), 2)[:, None]])
def test_inseparable_samples_end_with_a_warning(X):
    with pytest.warns(ConvergenceWarning, match="stage 1"):
        model = CascadeClassifier(max_stumps=7).fit(X, np.arange(40) % 2)
    assert len(model.stages_[0]) <= 7
    assert model.predict(X).all()


def test_pool_is_searched_like_its_matrix(blobs):
    patches, y, model = blobs
    values = POOL.transform(patches)
    on_matrix = CascadeClassifier().fit(values[:600], y[:600])
    assert model.selected_[0] == on_matrix.selected_[0]
    assert model.score(patches[600:], y[600:]) > on_matrix.score(values[600:], y[600:]) - 0.04 > 0.7
    assert_array_equal(model.transform(patches), values[:, model.selected_])
    assert not model.predict(patches[:600])[~y[:600]].any()


def test_threads_have_no_effect(blobs, monkeypatch):
    patches, y, model = blobs
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    monkeypatch.setattr(threads, "_GRAIN", 100)
    threaded = clone(model).fit(patches[:600], y[:600])
    assert_array_equal(threaded.decision_function(patches), model.decision_function(patches))


def test_state_round_trip(spheres, blobs):
    for (X, _, model), pool_type in ((spheres, None), (blobs, Haar)):
        restored = CascadeClassifier.from_state(model.get_state(), pool_type)
        assert_array_equal(restored.decision_function(X), model.decision_function(X))
        assert_array_equal(restored.get_support(), model.get_support())
    with pytest.raises(ValueError, match="Give its class"):
        CascadeClassifier.from_state(blobs[2].get_state())


@pytest.mark.parametrize(
    "params", [{"n_stages": 0}, {"max_stumps": 0}, {"min_detection_rate": 0}, {"max_false_positive_rate": 1}]
)
def test_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        CascadeClassifier(**params).fit(np.eye(2), [0, 1])


def test_bad_use_of_a_pool_names_its_cause(blobs, monkeypatch):
    patches, y, model = blobs
    with pytest.raises(ValueError, match="n_stages"):
        model.predict(patches, 99)
    with pytest.raises(ValueError, match="899 labels"):
        clone(model).fit(patches, y[1:])
    monkeypatch.setattr(stump_columns, "_MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="fewer samples"):
        clone(model).fit(patches, y)
