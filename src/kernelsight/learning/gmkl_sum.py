"""Generalised MKL over a sum of kernels (Liang et al., section IV-A), which is convex."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernelsight.learning import one_vs_rest
from kernelsight.learning.kernels import Kernel
from kernelsight.learning.mkl import MKLSolution, solve_mkl
from kernelsight.learning.sum_model import SumModel, TrainingSet, report, validate_training
from kernelsight.learning.weight_rules import Penalised


def fit_sum(
    estimator: Any, power: int, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[np.ndarray, SumModel]:
    """The classes and the model for a `GMKLClassifier`, on which this also reports how the solves ended."""
    samples, labels = validate_training(estimator, X, y)
    classes, codes, weights = one_vs_rest.encode_labels(labels, sample_weight, estimator.class_weight)
    kernels = estimator.kernels
    if kernels is None:
        kernels = [Kernel("rbf", column) for column in range(samples.shape[1])]
    repeats = one_vs_rest.sample_weights(sample_weight, len(labels))
    data = TrainingSet(estimator, kernels, samples, codes, weights, repeats)
    n_kernels = len(data.stack.sizes)
    prices, (A, p) = _prices(estimator.alpha, n_kernels), _constraints(estimator.constraints, n_kernels)

    def solve(signs: np.ndarray) -> MKLSolution:
        bounds = one_vs_rest.dual_bounds(signs, estimator.C * data.weights)
        rule = Penalised(prices, power, A, p)
        return solve_mkl(data.stack, signs, *bounds, rule, tol=estimator.tol, max_iter=estimator.max_iter)

    solutions = data.solve_each(solve, list(one_vs_rest.problem_signs(codes[data.samples], len(classes))))
    report(estimator, solutions)
    return classes, data.model(solutions)


def _prices(alpha: ArrayLike, n_kernels: int) -> np.ndarray:
    prices = np.asarray(alpha, np.float64)
    if prices.shape not in [(), (n_kernels,)] or not (np.isfinite(prices) & (prices > 0)).all():
        raise ValueError(
            f"For a sum, alpha must be one number above 0, or one for each of the {n_kernels} kernels; "
            f"got {alpha!r}."
        )
    return np.full(n_kernels, prices)


def _constraints(constraints: Any, n_kernels: int) -> tuple[np.ndarray, np.ndarray]:
    if constraints is None:
        return np.zeros((0, n_kernels)), np.zeros(0)
    if isinstance(constraints, list | tuple) and len(constraints) == 2:
        A, p = np.array(constraints[0], np.float64, ndmin=2), np.array(constraints[1], np.float64, ndmin=1)
        if p.ndim == 1 and A.shape == (len(p), n_kernels) and np.isfinite(A).all() and np.isfinite(p).all():
            return A, p
    raise ValueError(
        f"constraints must be (A, p) for A @ d >= p, finite and of shapes (n_constraints, {n_kernels}) "
        "and (n_constraints,)."
    )
