"""The cost of updates in a video detector's shape: wide, sparse byte histograms with noisy labels."""

import resource
import time
from dataclasses import replace

import numpy as np
from common import print_table

from kernelsight import IncrementalMKLClassifier, Kernel

N_KERNELS, WIDTH, N_CLASSES, CALLS = 18, 1220, 4, 8
KERNELS = [Kernel("intersection", slice(k * WIDTH, (k + 1) * WIDTH)) for k in range(N_KERNELS)]


def histograms(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Objects, each seen several times with small changes. One label in ten is drawn at random."""
    rng = np.random.default_rng(0)
    columns = N_KERNELS * WIDTH
    contrast = np.repeat(rng.uniform(0.6, 1, N_KERNELS), WIDTH)
    rates = 0.1 * np.exp(contrast * rng.normal(size=(N_CLASSES, columns)) * 0.6)
    objects = rng.integers(n // 5, size=n)
    X = np.empty((n, columns), np.uint8)
    for i, item in enumerate(objects):
        look = np.random.default_rng(item).random(columns, np.float32)
        redrawn = rng.integers(columns, size=columns // 10)
        look[redrawn] = rng.random(len(redrawn))
        X[i] = 30 * np.maximum(1 - look / rates[item % N_CLASSES], 0)
    return X, np.where(rng.random(n) < 0.1, rng.integers(N_CLASSES, size=n), objects % N_CLASSES)


def measure(X: np.ndarray, y: np.ndarray, n: int, batch: int, tol: float) -> list[object]:
    rng = np.random.default_rng(1)
    scales = 1 / X[:n].reshape(n, N_KERNELS, WIDTH).sum(axis=2).mean(axis=0)
    kernels = [replace(kernel, scale=scale) for kernel, scale in zip(KERNELS, scales, strict=True)]
    model = IncrementalMKLClassifier(kernels, C=3, tol=tol).fit(X[:n], y[:n])
    seconds = np.zeros((CALLS, 2))
    for call in range(CALLS):
        new = slice(n + call * batch, n + (call + 1) * batch)
        start = time.process_time()
        model.partial_fit(X[new], y[new], forget=rng.choice(model.sample_ids_, batch, replace=False))
        middle = time.process_time()
        model.decision_function(X[:50])
        seconds[call] = middle - start, time.process_time() - middle
    alpha = np.abs(model.dual_coef_)
    margin = int(((alpha > 0) & (alpha < model.C)).sum(axis=1).mean())
    active = float((model.kernel_weights_ > 0).sum(axis=1).mean())
    return [n, batch, tol, margin, active, *(1e3 * np.median(seconds, axis=0)), model.n_rescues_]


if __name__ == "__main__":
    X, y = histograms(1700)
    cases = [
        (600, 1, 1e-6),
        (600, 10, 1e-6),
        (600, 10, 1e-2),
        (1500, 10, 1e-6),
        (1500, 10, 1e-2),
        (1500, 20, 1e-2),
    ]
    print_table(
        [
            "Held",
            "In and out",
            "tol",
            "Margin vectors",
            "Kernels",
            "Update, ms",
            "50 decisions, ms",
            "Rescues",
        ],
        (measure(X, y, *case) for case in cases),
    )
    print(f"Peak memory of the process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")
