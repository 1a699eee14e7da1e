"""Fits and predictions beside scikit-learn and SciPy. KERNELSIGHT_MKLPY names a Python that has MKLpy.

Each row checks that both sides reach the same answer.
"""

import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import DATA, timed
from gmkl_baseline import lbfgs_gmkl, objective_and_gradient, vehicle_patches
from mkl_baseline import digits_problem, kernel_matrices, noisy_digits, slsqp_mkl, time_updates, uci
from sklearn.base import clone
from sklearn.datasets import make_classification, make_moons
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from kernelsight import CascadeClassifier, GMKLClassifier, Haar, Kernel, SimpleMKLClassifier, kernel_family
from kernelsight.learning.kernel_sums import transposed
from kernelsight.learning.kernels import KernelSet
from speed_cases import Case, Timing, against_one_thread, peak_mb

C = 10.0
# Past this, the MKL baselines' whole matrices take minutes and many gigabytes.
BASELINE_SAMPLES = 5000


def table(make: Callable, n_samples: int, **options: float) -> tuple[np.ndarray, np.ndarray]:
    X, y = make(n_samples, random_state=0, **options)
    return scale(X), y


NARROW = partial(table, make_moons, noise=0.3)
NOISY = partial(table, make_classification, n_features=20, n_informative=10, flip_y=0.1)
WIDE = partial(table, make_classification, n_features=300, n_informative=30, n_redundant=150)
TEN_CLASSES = partial(table, make_classification, n_features=40, n_informative=20, n_classes=10)


def digits(n_samples: int) -> tuple[np.ndarray, np.ndarray, list[Kernel], float]:
    return *(digits_problem() if n_samples == 1797 else noisy_digits(n_samples)), C


def mislabelled_digits(n_samples: int) -> tuple[np.ndarray, np.ndarray, list[Kernel], float]:
    X, y, kernels = noisy_digits(n_samples)
    return X, y ^ (np.random.default_rng(1).random(n_samples) < 0.05), kernels, C


def pima(n_samples: int) -> tuple[np.ndarray, np.ndarray, list[Kernel], float]:
    X, y = uci("pima")
    return X[:n_samples], y[:n_samples], kernel_family([None, *range(8)]), 100


def best_time(work: Callable) -> tuple:
    """The best of as many runs as fit in about a second, for either side."""
    result, seconds = timed(work)
    return result, min(seconds, timed(work, min(7, int(1 / seconds) + 1))[1]) if seconds < 3 else seconds


def time_fit(model, X: np.ndarray, y: np.ndarray) -> Timing:
    if len(X) > BASELINE_SAMPLES:  # Compile first; a smaller fit is simply repeated.
        clone(model).fit(X[:: len(X) // 1000], y[:: len(X) // 1000])
    return Timing(f"{len(X):,}", best_time(lambda: model.fit(X, y))[1], None, peak_mb())


def check_close(ours: np.ndarray, theirs: np.ndarray, allowed: float) -> None:
    difference = np.abs(ours - theirs).max()
    assert difference <= allowed, f"The answers differ by {difference:.2g}."


def svm_fit(problem: Callable, kind: str, cost: float, n_samples: int) -> Timing:
    X, y = problem(n_samples)
    model = SimpleMKLClassifier([Kernel(kind, gamma=1 / X.shape[1])], cost)
    timing = time_fit(model, X, y)
    svc = SVC(C=cost, kernel=kind, gamma="auto", coef0=1, cache_size=2048)
    peer, seconds = best_time(partial((OneVsRestClassifier(svc) if y.max() > 1 else svc).fit, X, y))
    check_close(model.decision_function(X[:200]), peer.decision_function(X[:200]), 0.02)
    return timing._replace(peer=seconds)


def mkl_fit(problem: Callable, n_samples: int) -> Timing:
    """From features at the default tolerance, so both sides compute their kernels."""
    X, y, kernels, cost = problem(n_samples)
    model = SimpleMKLClassifier(kernels, cost)
    timing = time_fit(model, X, y)
    assert model.duality_gap_[0] <= model.tol
    if n_samples > BASELINE_SAMPLES:
        return timing
    (_, objective, _), peer = best_time(lambda: slsqp_mkl(kernel_matrices(kernels, X), y, cost, model.tol))
    check_close(model.objective_ / objective, 1, model.tol)
    return timing._replace(peer=peer)


def precomputed_fit(problem: Callable, n_samples: int) -> Timing:
    X, y, kernels, cost = problem(n_samples)
    matrices, model = kernel_matrices(kernels, X), SimpleMKLClassifier("precomputed", cost, tol=1e-6)
    timing = time_fit(model, np.moveaxis(matrices, 0, -1), y)
    (_, objective, _), peer = best_time(lambda: slsqp_mkl(matrices, y, cost, model.tol))
    check_close(model.objective_ / objective, 1, 1e-5)
    return timing._replace(peer=peer)


def beside_mklpy(n_samples: int) -> Timing:
    """EasyMKL solves another, one-step problem, so there is no answer to compare."""
    X, y, kernels, cost = digits(n_samples)
    matrices = kernel_matrices(kernels, X)
    timing = time_fit(SimpleMKLClassifier("precomputed", cost), np.moveaxis(matrices, 0, -1), y)
    if not (python := os.environ.get("KERNELSIGHT_MKLPY")):
        return timing
    with TemporaryDirectory() as folder:
        paths = Path(folder, "kernels.npy"), Path(folder, "labels.npy")
        np.save(paths[0], matrices)
        np.save(paths[1], 2 * y - 1)
        output = subprocess.check_output([python, Path(__file__).parents[1] / "mklpy_peer.py", *paths])
    return timing._replace(peer=float(output.split()[-1]))


def update(problem: Callable, n_samples: int) -> Timing:
    """The slower of the mean add and the mean forget. The refit is given its kernels."""
    X, y, kernels, cost = problem(n_samples)
    time_updates(X[:700], y[:700], kernels, cost, 1e-6)  # Compiles, for both precisions.
    add, forget, objective, _ = time_updates(X, y, kernels, cost, 1e-6)
    peak, matrices = peak_mb(), kernel_matrices(kernels, X)
    (_, expected, _), peer = best_time(lambda: slsqp_mkl(matrices, y, cost, 1e-6))
    check_close(objective / expected, 1, 1e-5)
    return Timing(f"{n_samples:,}", max(add, forget), peer, peak)


def gmkl_fit(problem: Callable, penalty: str, n_samples: int) -> Timing:
    X, y = problem(n_samples)
    model = GMKLClassifier(C, penalty)
    timing = time_fit(model, X, y)
    assert model.n_iter_[0] < model.max_iter
    if n_samples > BASELINE_SAMPLES:
        return timing
    expected, peer = best_time(lambda: lbfgs_gmkl(X, y, model))
    # The minimum is local, so ours may be lower. The baseline's own code scores our weights.
    objective, _ = objective_and_gradient(model.kernel_weights_[0], X, y, model)
    check_close(max(objective / expected, 1), 1, 0.01)
    return timing._replace(peer=peer)


def time_predictions(size: str, ours: Callable, theirs: Callable, allowed: float) -> Timing:
    decisions, seconds = timed(ours, 7)
    peak = peak_mb()
    expected, peer = best_time(theirs)
    check_close(decisions, expected, allowed)
    return Timing(size, seconds, peer, peak)


def gmkl_prediction(problem: Callable, n_queries: int) -> Timing:
    """SVC gets the same kernel, with the features of zero weight already dropped."""
    X, y = problem(2000)
    model = GMKLClassifier(C).fit(X, y)
    d, random = model.kernel_weights_[0], np.random.default_rng(0)
    queries = random.choice(X, n_queries) + random.normal(0, 0.3, (n_queries, X.shape[1]))
    scaled, theirs = (np.ascontiguousarray(part[:, d > 0] * np.sqrt(d[d > 0])) for part in (X, queries))
    svc = SVC(C=C, gamma=1.0).fit(scaled, y)
    calls = partial(model.decision_function, queries), partial(svc.decision_function, theirs)
    return time_predictions(f"{n_queries:,} queries", *calls, 0.02)


def real_histograms(random: np.random.Generator, n: int) -> np.ndarray:
    return random.dirichlet(np.ones(100), n)


def byte_histograms(random: np.random.Generator, n: int) -> np.ndarray:
    """As in traffic, about 2,500 of 22,100 columns are not zero."""
    shape = (n, 17 * 1300)
    return random.integers(1, 32, shape, np.uint8) * (random.integers(0, 9, shape, np.uint8) == 0)


def our_minima(X: np.ndarray) -> Callable:
    """SVC has no intersection kernel. Ours makes it the strongest peer."""
    return partial(KernelSet.fit([Kernel("intersection")], X).block, 0, points=transposed(X))


def numpy_minima(X: np.ndarray) -> Callable:
    """The best that we found for bytes without our own code: it skips each query's zeros."""
    points = X.T.copy()
    return lambda queries: np.array(
        [np.minimum(points[q > 0], q[q > 0, None]).sum(axis=0, dtype=np.uint32) for q in queries], float
    )


def intersection_prediction(draw: Callable, minima: Callable, n_queries: int, n_samples: int) -> Timing:
    """Random labels make nearly every sample a support vector."""
    random = np.random.default_rng(0)
    X, queries, y = draw(random, n_samples), draw(random, n_queries), np.arange(n_samples) % 2
    kernels = [Kernel("intersection", normalize="trace")]
    model = SimpleMKLClassifier(kernels, n_samples, tol=1e-5).fit(X, y)
    svc = SVC(C=n_samples / X.sum(), kernel="precomputed", tol=1e-5).fit(our_minima(X)(X), y)
    gram = minima(X)
    calls = partial(model.decision_function, queries), lambda: svc.decision_function(gram(queries))
    return time_predictions(f"{model.n_support_[0]:,} vectors", *calls, 1e-3)


def large_mkl(n_samples: int) -> tuple:
    X, y, kernels, cost = mislabelled_digits(n_samples)
    return SimpleMKLClassifier(kernels, cost), X, y


def large_gmkl(n_samples: int) -> tuple:
    return GMKLClassifier(C), *vehicle_patches(n_samples)


def many_classes(n_samples: int) -> tuple:
    return SimpleMKLClassifier([Kernel("rbf")], C), *TEN_CLASSES(n_samples)


def cascade(n_samples: int) -> tuple:
    data = np.load(DATA / "aerial" / "patches.npz")
    chosen = np.random.default_rng(0).permutation(len(data["train_y"]))[:n_samples]
    return CascadeClassifier(4, features=Haar()), data["train_x"][chosen], data["train_y"][chosen]


def threads(setting: Callable, n_samples: int) -> Timing:
    model, X, y = setting(n_samples)
    decisions = []

    def fit() -> float:
        seconds = timed(lambda: model.fit(X, y))[1]
        decisions.append(model.decision_function(X[:200]))
        check_close(decisions[0], decisions[-1], 0)
        return seconds

    return against_one_thread(f"{len(X):,}", fit)


def rows(work: str, measure: Callable, peer: str, floor: float, *inputs: tuple) -> list[Case]:
    """Each input is a name, its sizes and the first arguments of `measure`."""
    return [
        Case(f"{work}, {name}", "API", partial(measure, *arguments), sizes, peer, floor)
        for name, sizes, *arguments in inputs
    ]


SLSQP, LBFGS, DECISION = "SLSQP around `SVC`", "L-BFGS-B around `SVC`", "`SVC.decision_function`"
CASES = [
    *rows(
        "SVM fit", svm_fit, "`SVC`", 2,
        ("2 features", (2000, 20_000), NARROW, "rbf", C),
        ("20 features, noisy labels", (2000, 20_000), NOISY, "rbf", C),
        ("noisy labels, C = 1,000", (1000, 10_000), NOISY, "rbf", 1000),
        ("noisy labels, cubic kernel", (1000, 10_000), NOISY, "poly", 1),
        ("300 features", (1000, 10_000), WIDE, "rbf", C),
        ("10 classes, one-vs-rest", (800, 8000), TEN_CLASSES, "rbf", C),
    ),
    *rows(
        "GMKL prediction", gmkl_prediction, DECISION, 10,
        ("1,000 features", (2000, 20_000), vehicle_patches),
        ("20 features, noisy labels", (2000, 20_000), NOISY),
    ),
    *rows(
        "Intersection prediction", intersection_prediction, DECISION, 10,
        ("10,000 x 100 floats, SVC on our kernel", (250, 2500), real_histograms, our_minima, 10_000),
        ("50 x 22,100 bytes, SVC on our kernel", (500, 5000), byte_histograms, our_minima, 50),
        ("50 x 22,100 bytes, SVC on NumPy's", (500, 5000), byte_histograms, numpy_minima, 50),
    ),
    *rows(
        "SimpleMKL fit", mkl_fit, SLSQP, 8,
        ("17 kernels", (1797, 50_000), digits),
        ("17 kernels, noisy labels", (2000, 20_000), mislabelled_digits),
        ("117 kernels", (768,), pima),
    ),
    *rows(
        "SimpleMKL to a gap of 1e-6", precomputed_fit, SLSQP, 8,
        ("17 precomputed kernels", (1797, 5000), digits),
        ("117 precomputed kernels", (768,), pima),
    ),
    Case("SimpleMKL, 17 precomputed kernels", "API", beside_mklpy, (1797,), "MKLpy's EasyMKL"),
    *rows(
        "One add or forget", update, f"A refit by {SLSQP}", 300,
        ("17 kernels", (1797, 4000), digits),
        ("17 kernels, noisy labels", (2000,), mislabelled_digits),
    ),
    *rows(
        "GMKL fit", gmkl_fit, LBFGS, 5,
        ("1,000 features", (4400, 50_000), vehicle_patches, "l1"),
        ("1,000 features, l2", (2000,), vehicle_patches, "l2"),
        ("20 features, noisy labels", (1000, 10_000), NOISY, "l1"),
    ),
    *rows(
        "All cores", threads, "One thread", 1.6,
        ("SimpleMKL", (20_000,), large_mkl),
        ("GMKL", (10_000,), large_gmkl),
        ("10 classes", (10_000,), many_classes),
        ("cascade", (2000,), cascade),
    ),
]  # fmt: skip
