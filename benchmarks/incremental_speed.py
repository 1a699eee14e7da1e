"""One add and one forget against refits, on the digits problem. Draws Fig. 7(d) of Kembhavi et al."""

import matplotlib.pyplot as plt
import numpy as np
from common import OUTPUT, print_table, timed
from mkl_baseline import UPDATES, digits_problem, kernel_matrices, slsqp_mkl, time_updates

from kernelsight import Kernel, SimpleMKLClassifier

C, TOL, REFITS = 10, 1e-6, 20
SIZES = [300, 600, 900, 1200, 1500, 1797]
METHODS = ["partial_fit", "forget", "Our warm refit", "Our warm refit, kernels given", "SLSQP around SVC"]


def time_warm_refits(kernels: list[Kernel] | str, X: np.ndarray, y: np.ndarray, count: int) -> float:
    """Refit after one sample's weight goes from 0 to 1, for the samples that the updates take."""
    model = SimpleMKLClassifier(kernels, C=C, tol=TOL, warm_start=True)
    seconds = []
    for i in np.random.default_rng(0).permutation(len(X))[:count]:
        model.fit(X, y, sample_weight=np.arange(len(y)) != i)
        seconds.append(timed(lambda: model.fit(X, y))[1])
    return np.mean(seconds)


def main() -> None:
    X, y, kernels = digits_problem()
    order = np.random.default_rng(0).permutation(len(X))
    X, y = X[order], y[order]
    # These compile.
    time_updates(X[:60], y[:60], kernels, C, TOL)
    time_warm_refits(kernels, X[:60], y[:60], 1)
    time_warm_refits("precomputed", np.moveaxis(kernel_matrices(kernels, X[:60]), 0, 2), y[:60], 1)
    times, rows = [], []
    for n in SIZES:
        add, forget, objective, rescues = time_updates(X[:n], y[:n], kernels, C, TOL)
        matrices = kernel_matrices(kernels, X[:n])
        warm = time_warm_refits(kernels, X[:n], y[:n], REFITS)
        given = time_warm_refits("precomputed", np.moveaxis(matrices, 0, 2), y[:n], UPDATES)
        (_, expected, gap), baseline = timed(lambda m=matrices, n=n: slsqp_mkl(m, y[:n], C, TOL))
        times.append(1e3 * np.array([add, forget, warm, given, baseline]))
        rows.append([n, *times[-1], gap, abs(objective / expected - 1), rescues])
    print_table(["n", *(f"{m}, ms" for m in METHODS), "Its gap", "Objectives differ by", "Rescues"], rows)
    print_table(
        [f"n = {SIZES[-1]}", "Times faster than the baseline", "Than our warm refit", "With kernels given"],
        [
            [name, baseline / own, warm / own, given / own]
            for name, own in zip(METHODS, (add, forget), strict=False)
        ],
    )

    figure, axes = plt.subplots(figsize=(6, 4.8), layout="constrained")
    axes.semilogy(SIZES, times, marker="o", label=METHODS)
    axes.set(xlabel="Training samples", ylabel="Time to take in one change (ms)", title="Digits, 17 kernels")
    figure.legend(loc="outside lower center", ncols=2)
    OUTPUT.mkdir(exist_ok=True)
    figure.savefig(OUTPUT / "incremental_speed.png", dpi=110)


if __name__ == "__main__":
    main()
