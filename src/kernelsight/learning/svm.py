"""The SVM solver that every learner shares.

It solves, over signed dual coefficients `beta`,

    maximise  linear @ beta - beta @ K @ beta / 2   subject to  sum(beta) = 0,  lower <= beta <= upper.

Classification has `linear = y` in {-1, 1}, with `beta` between 0 and `y * C * weight`. Epsilon-regression
takes each sample twice: `linear = y - epsilon` on [0, C], and `linear = y + epsilon` on [-C, 0].

Each round picks a working set of free samples and violators, fetches its missing rows in one block, and
optimises it by sequential minimal optimisation with second-order pair selection. Samples that rest at a
bound stay out of the working set, which does the job of shrinking.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from numba import njit
from sklearn.exceptions import ConvergenceWarning

from kernelsight.learning.kernel_checks import finite, indefinite
from kernelsight.learning.row_cache import Gram

# A power of two, so that an index into the working set is a bit field.
WORKING_SET = 8192
_INDEX_MASK = WORKING_SET - 1
_NEWCOMERS = 256
_NEAR = 0.1
_MAX_ROUNDS = 10_000
# Curvature further below zero than this share of the diagonal is not rounding error.
_INDEFINITE = 1e-3
_HUGE = 1e300


@dataclass(frozen=True)
class SVMSolution:
    """The decision function is `K @ beta + intercept`; `gradient` is `linear - K @ beta`."""

    beta: np.ndarray
    intercept: float
    gradient: np.ndarray
    objective: float
    duality_gap: float
    n_steps: int
    converged: bool


def solve_svm(
    kernel: Gram,
    linear: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    start: np.ndarray | None = None,
    tol: float = 1e-3,
    max_steps: int | None = None,
    response: np.ndarray | None = None,
    memory: np.ndarray | None = None,
) -> SVMSolution:
    """Solve until no pair of samples violates optimality by more than `tol`, which is LIBSVM's rule.

    Arrays are float64 of shape (n_samples,), with `lower <= 0 <= upper`. `start` is any feasible `beta`,
    such as the solution for a nearby kernel, and `response` is `K @ start` if that is known. A caller that
    solves again and again keeps one `block_memory`, since fresh memory is slow. Warns if `max_steps` pair
    updates are not enough, and raises ValueError if the kernel shows negative curvature or is not finite.
    """
    beta = np.zeros(len(linear)) if start is None else start.copy()
    gradient = linear - finite(kernel.dot(beta) if response is None else response)
    max_steps = 5_000_000 + 200 * len(beta) if max_steps is None else max_steps
    size = min(WORKING_SET, kernel.capacity)
    memory = block_memory(size) if memory is None else memory
    # Float32 rows are cheap, so fewer and larger rounds pay.
    eager = kernel.dtype == np.float32
    pace = max(_NEWCOMERS, eager * len(beta) // 32)
    n_steps = 0
    for round_ in range(_MAX_ROUNDS + 1):
        can_rise, can_fall = beta < upper, beta > lower
        top = np.where(can_rise, gradient, -np.inf).max()
        bottom = np.where(can_fall, gradient, np.inf).min()
        intercept = _intercept(gradient, can_rise & can_fall, top, bottom)
        if top - bottom <= tol:
            break
        if n_steps >= max_steps or round_ == _MAX_ROUNDS:
            warnings.warn(
                f"The SVM solver stopped after {n_steps} steps at a violation of {top - bottom:.2g}, above "
                f"its tolerance of {tol:.2g}. Lower C, or scale the features.",
                ConvergenceWarning,
                stacklevel=2,
            )
            break
        known = kernel.cached | (can_rise & can_fall & eager)
        chosen = _working_set(gradient - intercept, can_rise, can_fall, known, size, pace)
        # Rows that never became support vectors go first; `block` renews those of the working set.
        kernel.release(np.flatnonzero(kernel.cached & (beta == 0)))
        block = square_block(kernel, chosen, memory)
        diagonal = finite(block.diagonal().astype(np.float64))
        moved = beta[chosen]
        # Polishing one working set is wasted while the samples outside it are far from optimal.
        target = max(0.9 * tol, 0.1 * (top - bottom)) if len(chosen) < len(beta) else 0.9 * tol
        budget = min(max_steps - n_steps, 100_000)
        steps, convex = _optimise_pairs(
            block, diagonal, moved, gradient[chosen], lower[chosen], upper[chosen], target, budget
        )
        change = np.zeros(len(beta))
        change[chosen] = moved - beta[chosen]
        response = finite(kernel.dot(change))
        scale = np.abs(diagonal).max() * (change * change).sum()
        if not convex or (change * response).sum() < -_INDEFINITE * scale:
            raise indefinite("The kernel")
        beta[chosen] = moved
        gradient -= response
        n_steps += steps

    residual = gradient - intercept
    gap = residual @ (np.where(residual > 0, upper, lower) - beta)
    objective = float(beta @ (linear + gradient) / 2)
    return SVMSolution(beta, intercept, gradient, objective, float(gap), n_steps, bool(top - bottom <= tol))


def block_memory(n_samples: int) -> np.ndarray:
    """Room for the kernel on any working set of these samples, in either precision."""
    return np.empty(min(WORKING_SET, n_samples) ** 2)


def square_block(kernel: Gram, samples: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """The kernel between these samples, written into `memory`."""
    block = memory.view(kernel.dtype)[: len(samples) ** 2].reshape(len(samples), -1)
    kernel.block(samples, samples, block)
    return block


def _intercept(gradient: np.ndarray, free: np.ndarray, top: float, bottom: float) -> float:
    limits = gradient[free] if free.any() else np.array([top, bottom])
    limits = limits[np.isfinite(limits)]
    return float(limits.mean()) if len(limits) else 0.0


def _working_set(
    residual: np.ndarray, can_rise: np.ndarray, can_fall: np.ndarray, cached: np.ndarray, size: int, pace: int
) -> np.ndarray:
    """At most `size` samples, in order, that include the most violating pair."""
    if len(residual) <= min(size, _NEWCOMERS):
        return np.arange(len(residual))
    rise, fall = np.where(can_rise, residual, -np.inf), np.where(can_fall, -residual, -np.inf)
    violation = np.maximum(rise, fall)
    # A cached sample that is close to violating is likely to do so once the others move.
    known = np.flatnonzero(cached & (violation >= -_NEAR * violation.max()))
    new = np.flatnonzero(~cached & (violation >= 0))
    # The worst violators tend to be neighbours, of which one would do, so take them from all ranks.
    stride = len(new) // min(pace, size // 2) + 1
    new = new[np.argsort(-violation[new])[::stride]]
    room = size - 2 - len(new)
    if len(known) > room:
        known = known[np.argpartition(-violation[known], room)[:room]]
    chosen = np.zeros(len(residual), bool)
    chosen[np.concatenate([known, new, [rise.argmax(), fall.argmax()]])] = True
    return np.flatnonzero(chosen)


@njit(cache=True, nogil=True)
def _rank(value: float, index: int) -> int:
    """An integer that sorts as `value` does and ends in `index`: a maximum vectorises, an argmax does not."""
    bits = np.float64(value).view(np.int64)
    return int(((bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~_INDEX_MASK) | index)


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _optimise_pairs(
    block: np.ndarray,
    diagonal: np.ndarray,
    beta: np.ndarray,
    gradient: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tol: float,
    max_steps: int,
) -> tuple[int, bool]:
    """Update the working set's `beta` in place. Return the steps taken, and whether all were convex."""
    n = len(block)
    flat = 1e-100
    for t in range(n):
        flat = max(flat, 1e-12 * diagonal[t])

    i, j, move = 0, 0, 0.0
    for step in range(max_steps):
        # One pass applies the last move to the gradient, and finds the next sample to raise.
        best = _rank(-_HUGE, 0)
        for t in range(n):
            value = gradient[t] - move * (np.float64(block[i, t]) - np.float64(block[j, t]))
            gradient[t] = value
            best = max(best, _rank(value if beta[t] < upper[t] else -_HUGE, t))
        i = best & _INDEX_MASK

        top, diagonal_i = gradient[i], diagonal[i]
        best, n_violating = 0, 0
        for t in range(n):
            slope = max(top - gradient[t], 0.0) * (beta[t] > lower[t])
            n_violating += slope > tol
            best = max(best, _rank(slope * slope / max(diagonal_i + diagonal[t] - 2 * block[i, t], flat), t))
        if n_violating == 0 or beta[i] >= upper[i]:
            return step, True
        j = best & _INDEX_MASK

        curvature = diagonal_i + diagonal[j] - 2 * block[i, j]
        if curvature < -_INDEFINITE * (abs(diagonal_i) + abs(diagonal[j])):
            return step, False
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        move = min((top - gradient[j]) / max(curvature, flat), min(room_i, room_j))
        # Land on a bound exactly, or rounding would leave the sample looking free.
        beta[i] = upper[i] if move >= room_i * (1 - 1e-14) else beta[i] + move
        beta[j] = lower[j] if move >= room_j * (1 - 1e-14) else beta[j] - move
    return max_steps, True
