"""Prediction with intersection kernels against the number of support vectors, beside SVC."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import print_table, timed
from sklearn.svm import SVC

from kernelsight import Kernel, SimpleMKLClassifier, save_estimator
from kernelsight.learning.kernel_sums import transposed
from kernelsight.learning.kernels import KernelSet

RNG = np.random.default_rng(0)


def real_histograms(n: int) -> np.ndarray:
    return RNG.dirichlet(np.ones(100), n)


def byte_histograms(n: int) -> np.ndarray:
    """About 2,500 of 22,100 columns are not zero."""
    shape = (n, 17 * 1300)
    return RNG.integers(1, 32, shape, np.uint8) * (RNG.integers(0, 9, shape, np.uint8) == 0)


def measure(X: np.ndarray, queries: np.ndarray, n_kernels: int) -> list[object]:
    # Random labels make nearly every sample a support vector.
    y, width = np.arange(len(X)) % 2, X.shape[1] // n_kernels
    kernels = [
        Kernel("intersection", slice(k * width, (k + 1) * width), normalize="trace") for k in range(n_kernels)
    ]
    model = SimpleMKLClassifier(kernels, len(X), weighting="uniform", tol=1e-5).fit(X, y)
    _, first = timed(lambda: model.decision_function(queries))
    decisions, seconds = timed(lambda: model.decision_function(queries), 5)

    # SVC has no such kernel, so it gets ours, which is far faster than NumPy's.
    whole, points = KernelSet.fit([Kernel("intersection", normalize="trace")], X), transposed(X)
    svc = SVC(C=len(X), kernel="precomputed", tol=1e-5).fit(whole.block(0, X, points), y)
    expected, peer = timed(lambda: svc.decision_function(whole.block(0, queries, points)), 2)
    with TemporaryDirectory() as folder:
        save_estimator(model, path := Path(folder) / "model")
        megabytes = path.stat().st_size / 1e6
    times = [1e3 * first, 1e3 * seconds, 1e3 * peer, peer / seconds]
    data = f"{len(queries)} x {X.shape[1]} {X.dtype}"
    return [data, model.n_support_[0], *times, np.abs(decisions - expected).max(), megabytes]


if __name__ == "__main__":
    cases = [(real_histograms, n, 10_000, 1) for n in (250, 1000, 4000)]
    cases += [(byte_histograms, n, 50, 17) for n in (500, 2000)]
    header = [
        "Queries",
        "Support vectors",
        "First call, ms",
        "Later, ms",
        "SVC, ms",
        "Ratio",
        "Difference",
        "File, MB",
    ]
    print_table(
        header, (measure(draw(n), draw(n_queries), n_kernels) for draw, n, n_queries, n_kernels in cases)
    )
