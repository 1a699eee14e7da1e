import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import kernelsight as ks

KERNELS = [ks.Kernel("intersection", slice(0, 4), normalize="trace"), ks.Kernel("rbf", ["e", "a"])]
X = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (60, 6), np.uint8), columns=list("abcdef"))
Y = X["a"].to_numpy() % 3


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (ks.SimpleMKLClassifier(KERNELS, class_weight={1: 2.0}), X),
        (ks.SimpleMKLClassifier("precomputed"), rbf_kernel(X)[..., None]),
        (ks.SimpleMKLRegressor(KERNELS), X / 2),
        (ks.GMKLClassifier(), X),
        (ks.GMKLClassifier(combine="sum", kernels=KERNELS, alpha=[1, 2], constraints=([[1, 0]], [0.5])), X),
        (ks.IncrementalMKLClassifier(KERNELS), X),
    ],
)
def test_a_loaded_estimator_gives_the_same_values(model, data, tmp_path):
    ks.save_estimator(model.fit(data, Y), tmp_path / "model")
    loaded = ks.load_estimator(tmp_path / "model")
    method = "decision_function" if hasattr(model, "classes_") else "predict"
    np.testing.assert_array_equal(getattr(loaded, method)(data), getattr(model, method)(data))
    np.testing.assert_allclose(loaded.fit(data, Y).kernel_weights_, model.kernel_weights_)


def test_what_cannot_be_saved_or_loaded_is_named(tmp_path):
    with pytest.raises(ValueError, match="callable"):
        ks.save_estimator(ks.SimpleMKLClassifier([ks.Kernel(rbf_kernel)]).fit(X, Y), tmp_path / "model")
    with pytest.raises(ValueError, match="not fitted"):
        ks.save_estimator(ks.SimpleMKLClassifier(), tmp_path / "model")
    with pytest.raises(ks.InputError, match="save_estimator"):
        ks.load_estimator(tmp_path / "model")
