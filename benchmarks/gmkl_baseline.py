"""The GMKL baseline, SciPy's L-BFGS-B on the widths around a precomputed SVC, and its problems."""

import numpy as np
from common import DATA
from scipy.optimize import minimize
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from kernelsight.features.haar import Haar
from kernelsight.features.hog import HOG

N_FEATURES = 1000


def vehicle_patches(n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """1,000 standardised HOG and Haar features of aerial patches, half of them vehicles.

    Once a class runs out, its patches come again with new noise, mirrored at random.
    """
    data, rng = np.load(DATA / "aerial" / "patches.npz"), np.random.default_rng(0)
    labels, half = data["train_y"], n_samples // 2
    classes = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    chosen = np.concatenate([np.resize(members, half) for members in classes])
    patches = data["train_x"][chosen]
    for i in np.flatnonzero(np.concatenate([np.arange(half) >= len(members) for members in classes])):
        patch = patches[i, :: rng.choice([-1, 1]), :: rng.choice([-1, 1])]
        patches[i] = np.clip(patch + rng.normal(0, 3, patch.shape), 0, 255)
    hog = HOG().transform(patches)
    haar = Haar(rng.choice(len(Haar().rectangles()), N_FEATURES - hog.shape[1], replace=False))
    return scale(np.hstack([hog, haar.transform(patches)], dtype=np.float64), copy=False), labels[chosen]


def objective_and_gradient(d: np.ndarray, X: np.ndarray, y: np.ndarray, model) -> tuple[float, np.ndarray]:
    """For the settings of `model`: BLAS on the features in use, and the gradient on the support vectors."""
    scaled = X[:, d > 0] * np.sqrt(d[d > 0])
    K = scaled @ scaled.T
    norms = K.diagonal().copy()
    K *= 2
    K -= norms
    K -= norms[:, None]
    np.exp(K, out=K)
    svm = SVC(C=model.C, kernel="precomputed").fit(K, y)
    beta, vectors = svm.dual_coef_[0], X[svm.support_]
    M = K[np.ix_(svm.support_, svm.support_)] * np.outer(beta, beta)
    value = np.abs(beta).sum() - M.sum() / 2
    gradient = M.sum(axis=1) @ vectors**2 - ((M @ vectors) * vectors).sum(axis=0)
    if model.penalty == "l1":
        return value + model.alpha * d.sum(), gradient + model.alpha
    return value + model.alpha / 2 * d @ d, gradient + model.alpha * d


def lbfgs_gmkl(X: np.ndarray, y: np.ndarray, model) -> float:
    """The objective reached from our start and by our stopping rule, on weights scaled to begin at 1."""
    unit, values = 1 / X.shape[1], []

    def scaled_objective(x):
        value, gradient = objective_and_gradient(x * unit, X, y, model)
        return value, gradient * unit

    def stop_when_flat(intermediate_result):
        values.append(intermediate_result.fun)
        if len(values) > 5 and values[-6] - values[-1] <= model.tol * values[-1]:
            raise StopIteration

    start, bounds = np.ones(X.shape[1]), [(0, None)] * X.shape[1]
    return minimize(
        scaled_objective, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=stop_when_flat
    ).fun
