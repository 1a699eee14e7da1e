import numpy as np
import pytest
from sklearn.base import clone

from kernelsight import (
    CascadeClassifier,
    GentleBoostClassifier,
    GMKLClassifier,
    IncrementalMKLClassifier,
    SimpleMKLClassifier,
    SimpleMKLRegressor,
)

X = np.random.default_rng(0).normal(size=(60, 6))
Y = (X[:, 0] > 0).astype(int)


@pytest.mark.parametrize(
    "model",
    [
        SimpleMKLClassifier(),
        SimpleMKLRegressor(),
        IncrementalMKLClassifier(),
        GMKLClassifier(),
        GMKLClassifier(combine="sum"),
        CascadeClassifier(),
        GentleBoostClassifier(5),
    ],
)
def test_a_failed_fit_leaves_the_last_one(model):
    model = clone(model).fit(X, Y)
    before = model.predict(X)
    boosted = isinstance(model, CascadeClassifier | GentleBoostClassifier)
    with pytest.raises(ValueError, match=r"one class|weight is zero"):
        model.fit(X[:, :2], Y * 0, *([] if boosted else [np.zeros(len(X))]))
    np.testing.assert_array_equal(model.predict(X), before)
    with pytest.raises(ValueError, match="expecting 6 features"):
        model.predict(X[:, :2])


def test_a_product_keeps_no_gap_from_an_earlier_sum():
    model = GMKLClassifier(combine="sum").fit(X, Y)
    assert not hasattr(model.set_params(combine="product").fit(X, Y), "duality_gap_")


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (SimpleMKLRegressor(), np.array([None, *Y[1:]]), "y contains NaN"),
        (SimpleMKLClassifier(weighting=np.ones(5)), Y, "weighting must be"),
        (IncrementalMKLClassifier(class_weight={"1": 5}), Y, "both as text"),
        (IncrementalMKLClassifier(class_weight={1: 5}), Y.astype(str), "both as text"),
    ],
)
def test_a_mistake_is_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
