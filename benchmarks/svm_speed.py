"""The shared SVM solver against scikit-learn's SVC, on one RBF kernel at the same tolerance."""

import argparse
from functools import partial

import numpy as np
from common import print_table, timed
from sklearn.datasets import make_classification, make_moons
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from kernelsight.learning.one_vs_rest import dual_bounds
from kernelsight.learning.rbf import RBF
from kernelsight.learning.row_cache import CACHE_BYTES, RowCache
from kernelsight.learning.svm import solve_svm

C = 10.0
PROBLEMS = {
    "2 features, overlapping": partial(make_moons, noise=0.3),
    "20 features, noisy labels": partial(make_classification, n_features=20, n_informative=10, flip_y=0.1),
    "100 features": partial(make_classification, n_features=100, n_informative=30, n_redundant=40),
}


def fit_ours(X, signs):
    cache = RowCache(RBF(X / np.sqrt(X.shape[1]), np.float32).rows, len(X), np.float32)
    return solve_svm(cache, signs, *dual_bounds(signs, np.full(len(X), C)))


def dual_objective(X, support, beta):
    points = X[support] / np.sqrt(X.shape[1])
    return np.abs(beta).sum() - beta @ RBF(points).dot(points, beta) / 2


def compare(name, n_samples):
    X, y = PROBLEMS[name](n_samples, random_state=0)
    X, signs = scale(X), 2.0 * y - 1
    repeats = 5 if n_samples <= 5000 else 2
    ours, our_seconds = timed(lambda: fit_ours(X, signs), repeats)
    svc = SVC(C=C, gamma="auto", cache_size=CACHE_BYTES >> 20)  # As much cache as ours.
    peer, peer_seconds = timed(lambda: svc.fit(X, y), repeats)
    support = np.flatnonzero(ours.beta)
    objective = dual_objective(X, support, ours.beta[support])
    difference = objective / dual_objective(X, peer.support_, peer.dual_coef_[0]) - 1
    return name, n_samples, len(support), our_seconds, peer_seconds, peer_seconds / our_seconds, difference


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[2000, 20_000])
    sizes = parser.parse_args().sizes
    fit_ours(np.eye(2), np.array([-1.0, 1.0]))  # Compile before timing.
    print_table(
        [
            "Problem",
            "n",
            "Support vectors",
            "Ours (s)",
            "SVC (s)",
            "Speed-up",
            "Relative objective difference",
        ],
        (compare(name, n_samples) for n_samples in sizes for name in PROBLEMS),
    )
