"""The distance from the batch optimum over 20,000 updates, and that of the paper's linearised step."""

import time
from unittest.mock import patch

import numpy as np
from common import print_table
from mkl_baseline import digits_problem, kernel_matrices, slsqp_mkl, uci

from kernelsight import IncrementalMKLClassifier, Kernel
from kernelsight.learning import incremental, kkt_update
from kernelsight.learning.kernel_table import KernelTable
from kernelsight.learning.kkt_update import Machine, Problem

C, HELD = 10, 250


def linearised_update(
    machine: Machine, table: KernelTable, problem: Problem, tol: float
) -> tuple[Machine, float]:
    """One leg, which takes the conditions on S and D+ to hold already and never corrects them."""
    residual, q, _ = problem.measure(machine)
    residual[(machine.beta > problem.lower) & (machine.beta < problem.upper)] = 0
    slack = problem.slack(machine.beta, residual)
    if slack.min() > -tol:
        return machine, 0.0
    q[machine.weights > 0] = q.max()
    kernels = np.arange(len(q))
    system = kkt_update._System(machine, table, kernels, problem, np.where(slack < np.inf, 0, slack))
    return Machine.at(table, *system.leg(machine, residual, q, 1e-10)), 0.0


def errors(
    model: IncrementalMKLClassifier, kernels: list[Kernel], X: np.ndarray, y: np.ndarray
) -> list[float]:
    """The objective's error and the worst margin condition, from fresh kernels and another solver."""
    matrices, signs = kernel_matrices(kernels, X), np.where(y == model.classes_[1], 1, -1)
    beta = model.dual_coef_[0]
    responses, alpha = matrices @ beta, np.abs(beta)
    g = signs * (model.kernel_weights_[0] @ responses + model.intercept_[0]) - 1
    objective = alpha.sum() - (responses @ beta).max() / 2
    return [
        abs(objective / slsqp_mkl(matrices, y, C, 1e-7)[1] - 1),
        max(-g[alpha < C].min(), g[alpha > 0].max()),
    ]


def stream(name: str, X: np.ndarray, y: np.ndarray, kernels: list[Kernel], marks: list[int]) -> list[list]:
    """Add a sample drawn with replacement, so that duplicates occur, then forget one at random."""
    rng = np.random.default_rng(0)
    drawn = rng.integers(len(X), size=HELD + marks[-1])
    X, y = X[drawn], y[drawn]
    model = IncrementalMKLClassifier(kernels, C=C).fit(X[:HELD], y[:HELD])
    rows, seconds = [], 0.0
    for mark in marks:
        start = time.process_time()
        while model.n_updates_ < mark:
            new = slice(model.n_samples_seen_, model.n_samples_seen_ + 1)
            model.partial_fit(X[new], y[new]).forget(rng.choice(model.sample_ids_))
        seconds += time.process_time() - start
        ids = model.sample_ids_
        rows.append(
            [name, mark, *errors(model, kernels, X[ids], y[ids]), model.n_rescues_, 1e3 * seconds / mark]
        )
    return rows


def main() -> None:
    problems = {"digits": digits_problem()}
    X, y = uci("pima")
    kernels = [Kernel("rbf", columns, gamma=0.5) for columns in [None, *range(X.shape[1])]]
    problems["pima"] = X, y, kernels
    rows = []
    for name, problem in problems.items():
        rows += stream(f"{name}, exact", *problem, [200, 2000, 20_000])
        with patch.object(incremental, "update", linearised_update):
            rows += stream(f"{name}, linearised", *problem, [20, 200, 2000])
    print_table(["Stream", "Updates", "Objective's error", "Worst margin", "Rescues", "ms an update"], rows)


if __name__ == "__main__":
    main()
