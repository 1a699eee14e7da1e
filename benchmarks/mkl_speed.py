"""SimpleMKL's fit beside SLSQP around SVC, on precomputed kernels, and the start-up of a new process.

    python benchmarks/mkl_speed.py [PYTHON_WITH_MKLPY]

EasyMKL solves another, one-step problem, so it has no gap to compare. It is left out at n = 5,000.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import print_table, timed
from mkl_baseline import digits_problem, kernel_matrices, noisy_digits, slsqp_mkl, uci

from kernelsight import Kernel, SimpleMKLClassifier, kernel_family

GAP = 1e-6
SMALL_FIT = """
import numpy as np
from kernelsight import SimpleMKLClassifier
X = np.random.default_rng(0).normal(size=(200, 5))
SimpleMKLClassifier().fit(X, X[:, 0] > 0).predict(X)
"""


def easy_mkl_seconds(python: str, matrices: np.ndarray, y: np.ndarray) -> float:
    with TemporaryDirectory() as folder:
        paths = [Path(folder) / "kernels.npy", Path(folder) / "labels.npy"]
        np.save(paths[0], matrices)
        np.save(paths[1], np.where(y == y[0], 1, -1))
        output = subprocess.check_output([python, Path(__file__).with_name("mklpy_peer.py"), *paths])
    return float(output.split()[-1])


def compare(name: str, X: np.ndarray, y: np.ndarray, kernels: list[Kernel], C: float) -> list[object]:
    small = len(X) < 5000
    matrices = kernel_matrices(kernels, X)
    (_, objective, gap), baseline = timed(lambda: slsqp_mkl(matrices, y, C, GAP), 2 if small else 1)
    stack = np.moveaxis(matrices, 0, -1)
    model, seconds = timed(lambda: SimpleMKLClassifier("precomputed", C, tol=GAP).fit(stack, y), 3)
    _, from_features = timed(lambda: SimpleMKLClassifier(kernels, C, tol=GAP).fit(X, y), 2)
    peer = easy_mkl_seconds(sys.argv[1], matrices, y) if small and len(sys.argv) > 1 else "-"
    difference = abs(model.objective_[0] / objective - 1)
    return [
        name,
        seconds,
        model.duality_gap_[0],
        baseline,
        gap,
        baseline / seconds,
        difference,
        from_features,
        peer,
    ]


if __name__ == "__main__":
    problems = [
        ("digits, 17 kernels", *digits_problem(), 10),
        ("pima, 117 kernels", *uci("pima"), kernel_family([None, *range(8)]), 100),
        ("noisy digits, n = 5,000", *noisy_digits(5000), 10),
    ]
    header = ["Problem", "Ours, s", "Gap", "SLSQP, s", "Gap", "Ratio", "Objectives differ by"]
    print_table([*header, "Ours from features, s", "EasyMKL, s"], (compare(*problem) for problem in problems))
    _, start_up = timed(lambda: subprocess.check_call([sys.executable, "-c", SMALL_FIT]), 2)
    print(f"A second process starts, fits 200 samples and predicts in {start_up:.2f} s.")
