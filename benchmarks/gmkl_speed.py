"""GMKLClassifier against L-BFGS-B around a precomputed SVC, on standardised HOG + Haar features."""

import argparse

import numpy as np
from common import DATA, print_table, timed
from scipy.optimize import minimize
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from kernelsight.features.haar import Haar
from kernelsight.features.hog import HOG
from kernelsight.learning.gmkl import GMKLClassifier

PER_CLASS = 2200
N_HAAR = 388
C = 10.0


def describe(patches):
    haar = np.random.default_rng(0).choice(len(Haar().rectangles()), N_HAAR, replace=False)
    return np.hstack([HOG().transform(patches), Haar(haar).transform(patches)]).astype(np.float64)


def load():
    data = np.load(DATA / "aerial" / "patches.npz")
    y, rng = data["train_y"], np.random.default_rng(0)
    chosen = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:PER_CLASS] for c in np.unique(y)])
    X = describe(data["train_x"][chosen])
    scaler = StandardScaler().fit(X)
    return scaler.transform(X), y[chosen], scaler.transform(describe(data["test_x"])), data["test_y"]


def objective_and_gradient(d, X, y, penalty, alpha):
    """Float64 BLAS on the features in use, and the gradient on the support vectors alone."""
    scaled = X[:, d > 0] * np.sqrt(d[d > 0])
    K = scaled @ scaled.T
    norms = K.diagonal().copy()
    K *= 2
    K -= norms
    K -= norms[:, None]
    np.exp(K, out=K)
    svm = SVC(C=C, kernel="precomputed").fit(K, y)
    beta, vectors = svm.dual_coef_[0], X[svm.support_]
    M = K[np.ix_(svm.support_, svm.support_)] * np.outer(beta, beta)
    value = np.abs(beta).sum() - M.sum() / 2
    gradient = M.sum(axis=1) @ vectors**2 - ((M @ vectors) * vectors).sum(axis=0)
    if penalty == "l1":
        return value + alpha * d.sum(), gradient + alpha
    return value + alpha / 2 * d @ d, gradient + alpha * d


def fit_baseline(X, y, penalty, alpha, tol):
    """From our start and by our stopping rule, on weights scaled to begin at 1."""
    unit, values = 1 / X.shape[1], []

    def scaled_objective(x):
        value, gradient = objective_and_gradient(x * unit, X, y, penalty, alpha)
        return value, gradient * unit

    def stop_when_flat(intermediate_result):
        values.append(intermediate_result.fun)
        if len(values) > 5 and values[-6] - values[-1] <= tol * values[-1]:
            raise StopIteration

    start, bounds = np.ones(X.shape[1]), [(0, None)] * X.shape[1]
    return minimize(
        scaled_objective, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=stop_when_flat
    )


def compare_fit(X, y, penalty, alpha):
    model, seconds = timed(lambda: GMKLClassifier(C=C, penalty=penalty, alpha=alpha).fit(X, y))
    peer, peer_seconds = timed(lambda: fit_baseline(X, y, penalty, alpha, model.tol))
    # The baseline's own code scores our weights.
    objective, _ = objective_and_gradient(model.kernel_weights_[0], X, y, penalty, alpha)
    return model, (seconds, peer_seconds, peer_seconds / seconds, f"{objective:.2f}", f"{peer.fun:.2f}")


def compare_prediction(model, X, y, test_X, test_y):
    """SVC gets the same kernel, with the features of zero weight already dropped."""
    d = model.kernel_weights_[0]
    scaled, scaled_test = (np.ascontiguousarray(part[:, d > 0] * np.sqrt(d[d > 0])) for part in (X, test_X))
    svm = SVC(C=C, gamma=1.0).fit(scaled, y)
    ours, seconds = timed(lambda: model.decision_function(test_X), 5)
    peer, peer_seconds = timed(lambda: svm.decision_function(scaled_test), 2)
    return np.count_nonzero(d), model.score(test_X, test_y), peer_seconds / seconds, np.abs(ours - peer).max()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--penalty", nargs="+", choices=["l1", "l2"], default=["l1", "l2"])
    parser.add_argument("--alpha", type=float, default=1.0)
    options = parser.parse_args()
    X, y, test_X, test_y = load()
    GMKLClassifier().fit(X[::4, :5], y[::4])  # Compile before timing.
    rows = []
    for penalty in options.penalty:
        model, fit = compare_fit(X, y, penalty, options.alpha)
        rows.append((penalty, *fit, *compare_prediction(model, X, y, test_X, test_y)))
    header = ["Penalty", "Ours (s)", "Baseline (s)", "Speed-up", "Our objective", "Baseline's objective"]
    header += ["Features kept", "Test accuracy", "Prediction speed-up", "Largest decision difference"]
    print_table(header, rows)
