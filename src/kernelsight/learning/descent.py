"""Projected L-BFGS for non-negative kernel weights."""

from collections import deque
from typing import NamedTuple, Protocol

import numpy as np

_MEMORY = 20
_PATIENCE = 5
_MAX_TRIALS = 12
# Weights move in proportion to their size plus this multiple of the mean, which lets zeros come back.
_FLOOR = 2.0


class Objective(Protocol):
    """A function whose gradient costs extra, and so is asked for only at accepted points."""

    def value(self, x: np.ndarray) -> float: ...

    def gradient(self) -> np.ndarray:
        """The gradient at the point last given to `value`."""


class Descent(NamedTuple):
    x: np.ndarray
    value: float
    n_iter: int
    converged: bool


def minimise(objective: Objective, x: np.ndarray, tol: float, max_iter: int) -> Descent:
    """Minimise a positive function over x >= 0.

    It has converged when five iterations together lower the value by less than the share `tol`. Unlike
    SciPy's L-BFGS-B it scales each weight's step by its size, and never lets the weights' sum change more
    than threefold in a step: a leap to zero would land where the SVM's gradient means nothing.
    """
    values = [objective.value(x)]
    gradient = objective.gradient()
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    for iteration in range(1, max_iter + 1):
        direction = _direction(x, gradient, history)
        accepted = _line_search(objective, x, values[-1], gradient, direction)
        if accepted is None:
            if not history:
                return Descent(x, values[-1], iteration, True)
            history.clear()
            continue
        moved, value = accepted
        values.append(value)
        if len(values) > _PATIENCE and values[-1 - _PATIENCE] - value <= tol * value:
            return Descent(moved, value, iteration, True)
        new_gradient = objective.gradient()
        history.append((moved - x, new_gradient - gradient))
        x, gradient = moved, new_gradient
    return Descent(x, values[-1], max_iter, False)


def _direction(
    x: np.ndarray, gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """The two-loop recursion, on the weights that are not held at zero."""
    free = (x > 0) | (gradient < 0)
    metric = (x + _FLOOR * x.mean()) * free
    pairs = [(s * free, y * free) for s, y in history]
    pairs = [(s, y) for s, y in pairs if s @ y > 1e-8 * (s @ s) ** 0.5 * (y @ y) ** 0.5]
    direction = -gradient * free
    if not pairs:
        direction *= metric
        return direction * (0.5 * x.sum() / np.abs(direction).sum()) if direction.any() else direction
    shares = []
    for s, y in reversed(pairs):
        shares.append(s @ direction / (s @ y))
        direction -= shares[-1] * y
    s, y = pairs[-1]
    direction *= metric * (s @ y) / (y @ (metric * y))
    for s, y in pairs:
        direction += (shares.pop() - y @ direction / (s @ y)) * s
    return direction


def _line_search(
    objective: Objective, x: np.ndarray, value: float, gradient: np.ndarray, direction: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """Backtrack along the projected path to a sufficient decrease, if there is one."""
    if not direction.any():
        return None
    step = 1.0
    while not x.sum() / 3 <= np.maximum(x + step * direction, 0).sum() <= 3 * x.sum():
        step /= 2
    for _ in range(_MAX_TRIALS):
        moved = np.maximum(x + step * direction, 0)
        slope = gradient @ (moved - x)
        if slope >= 0:
            step /= 2
            continue
        trial = objective.value(moved)
        if trial <= value + 1e-4 * slope:
            return moved, trial
        step *= max(0.1, slope / (2 * (value + slope - trial)))
    return None
