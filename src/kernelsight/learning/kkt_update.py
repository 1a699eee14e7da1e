"""Carry one binary MKL problem from its optimum to the optimum for other samples.

Samples arrive and leave through their bounds: a new one starts at `beta = 0`, and one that is forgotten
has both bounds set to 0. The KKT conditions are not linear, so the path is followed in legs, each of
which starts from the true residuals that the last one left.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numba import njit
from scipy.linalg.lapack import get_lapack_funcs
from sklearn.exceptions import ConvergenceWarning

from kernelsight.learning.kernel_checks import indefinite
from kernelsight.learning.kernel_table import KernelTable, TableStack
from kernelsight.learning.kkt_path import follow_path
from kernelsight.learning.mkl import solve_mkl

_MAX_LEGS = 60
_PATIENCE = 10
_MAX_ROUNDS = 8
_EVENTS_PER_VARIABLE = 30
# A kernel of weight 0 is followed along the path if its `q` is at least this share of the largest.
_WATCHED = 0.97
# Shares of the diagonal added to it. They steady a step among duplicates, and do not move the optimum.
_RIDGES = (1e-10, 1e-7, 1e-4)
_ROUNDED_RIDGES = (1e-6, 1e-4)
_REFRESH_EVERY = 500
# From this many support vectors an update waits on memory, and single precision pays.
_ROUNDED_FROM = 256
# The typical relative error of a rounded kernel value, and the share of `tol` that such errors may reach.
_ROUNDING, _ROUNDING_SHARE = 2.0**-26, 0.2
# A slack so small that the sample is always among the chosen.
_KEPT = 1e-300


@dataclass(frozen=True)
class Machine:
    """A point of the KKT system. `responses[k]` is `K_k @ beta`; `age` counts the moves summed into it.

    A move that was summed in single precision counts as many, by its error.
    """

    beta: np.ndarray
    weights: np.ndarray
    intercept: float
    responses: np.ndarray
    age: float = 0

    @classmethod
    def at(cls, table: KernelTable, beta: np.ndarray, weights: np.ndarray, intercept: float) -> Self:
        return cls(beta, weights, intercept, table.apply(beta, np.arange(len(weights))))

    @classmethod
    def idle(cls, table: KernelTable) -> Self:
        n_kernels, n_slots = table.values.shape[:2]
        return cls.at(table, np.zeros(n_slots), np.full(n_kernels, 1 / n_kernels), -1.0)

    def admit(self, table: KernelTable, slots: np.ndarray) -> "Machine":
        """The same point, with new samples in these idle slots of a table that may have grown."""
        beta, responses = np.zeros(table.values.shape[1]), np.zeros(table.values.shape[:2])
        beta[: len(self.beta)], responses[:, : len(self.beta)] = self.beta, self.responses
        responses[:, slots] = table.apply_at(beta, slots)
        return Machine(beta, self.weights, self.intercept, responses, self.age)

    def mirrored(self) -> Self:
        """The same point with the two classes swapped."""
        return replace(self, beta=-self.beta, intercept=-self.intercept, responses=-self.responses)

    def refreshed(self, table: KernelTable) -> Self:
        """The same point, with its responses summed anew if they are old."""
        return self if self.age < _REFRESH_EVERY else self.at(table, self.beta, self.weights, self.intercept)

    def objective(self) -> float:
        return float(np.abs(self.beta).sum() - (self.responses @ self.beta).max() / 2)


@dataclass(frozen=True)
class Problem:
    """Each slot's target in {-1, 1}, and the bounds on its coefficient."""

    signs: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @property
    def has_both_classes(self) -> bool:
        return bool(self.lower.any() and self.upper.any())

    def measure(self, machine: Machine) -> tuple[np.ndarray, np.ndarray, float]:
        """The residuals `y - f(x)`, each kernel's `q = beta @ K @ beta / 2`, and the KKT error."""
        residual = self.signs - machine.weights @ machine.responses - machine.intercept
        q = machine.responses @ machine.beta / 2
        return residual, q, _kkt_error(machine.beta, residual, self.lower, self.upper, q, machine.weights)

    def slack(self, beta: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """How far each sample is from having to move: at most 0 for S and violators, infinite if idle."""
        rise = np.where(beta < self.upper, -residual, np.inf)
        slack = np.minimum(rise, np.where(beta > self.lower, residual, np.inf))
        slack[(beta < self.lower) | (beta > self.upper)] = -1
        return slack


def update(machine: Machine, table: KernelTable, problem: Problem, tol: float) -> tuple[Machine, float]:
    """Return the machine at the new optimum and its KKT error, which is above `tol` if the path was lost."""
    if not problem.has_both_classes:
        intercept = 1.0 if problem.upper.any() else -1.0
        return Machine.at(table, np.zeros_like(machine.beta), machine.weights, intercept), 0.0
    machine = machine.refreshed(table)
    residual, q, error = problem.measure(machine)
    watched = machine.weights > 0
    for attempt in range(_MAX_ROUNDS):
        if error <= tol:
            break
        # Single precision has the first try. If it loses the path, the next starts from the same point.
        source, wear = (table, 0.0) if attempt else _quickest_table(machine, table, tol)
        watched |= q >= _WATCHED * q.max()
        kernels, others = np.flatnonzero(watched), np.flatnonzero(~watched)
        part = replace(machine, weights=machine.weights[kernels], responses=machine.responses[kernels])
        part, arrived = _follow_legs(part, source, kernels, problem, tol)
        if wear and not arrived:
            continue
        weights, responses = np.zeros(len(q)), machine.responses.copy()
        weights[kernels], responses[kernels] = part.weights, part.responses
        move = part.beta - machine.beta
        responses[others] += source.apply(move, others)
        age = machine.age + 1 + wear * float(move @ move)
        machine = Machine(part.beta, weights, part.intercept, responses, age).refreshed(table)
        residual, q, error = problem.measure(machine)
        if not arrived:
            break
    can_rise, can_fall = machine.beta < problem.upper, machine.beta > problem.lower
    if error <= tol and not (can_rise & can_fall).any():
        # With S empty any intercept of an interval is optimal. The batch solver takes its middle.
        shift = (residual[can_rise].max() + residual[can_fall].min()) / 2
        machine = replace(machine, intercept=machine.intercept + float(shift))
    return machine, error


def solve_in_batch(
    start: Machine | None, table: KernelTable, problem: Problem, tol: float, polish_tol: float
) -> tuple[Machine, float]:
    """Like `update`, by the batch solver: for a first fit, or a rescue. The path then polishes the result."""
    if not problem.has_both_classes:
        return update(Machine.idle(table), table, problem, tol)
    stack = TableStack(table, np.flatnonzero(problem.lower < problem.upper))
    weights, beta = (None, None) if start is None else (start.weights, start.beta)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = solve_mkl(stack, problem.signs, problem.lower, problem.upper, None, weights, beta, tol)
    rough = Machine.at(table, found.beta, found.weights, found.intercept)
    polished = update(rough, table, problem, polish_tol)
    # Make any rounded copy now, or the next update would stall on it.
    _quickest_table(rough, table, tol)
    return min(polished, (rough, problem.measure(rough)[2]), key=lambda result: result[1])


def _quickest_table(machine: Machine, table: KernelTable, tol: float) -> tuple[KernelTable, float]:
    """The rounded table if it pays and `tol` allows it, with the age that a move of length 1 then adds."""
    support = np.flatnonzero(machine.beta)
    if len(support) < _ROUNDED_FROM or not table.can_round:
        return table, 0.0
    sizes = table.sizes(support[:: len(support) // 32])
    if not 1e-20 < (sizes / table.scales).max() < 1e20:
        return table, 0.0
    # Independent errors add in squares. Forgetting a typical sample must not use up the allowance.
    share = float(np.square(_ROUNDING * machine.weights * sizes / (_ROUNDING_SHARE * tol)).sum())
    if not 0 < share * np.square(machine.beta[support]).mean() < 0.25:
        return table, 0.0
    return table.rounded, share * _REFRESH_EVERY


def _follow_legs(
    machine: Machine, table: KernelTable, kernels: np.ndarray, problem: Problem, tol: float
) -> tuple[Machine, bool]:
    """Solve the problem on the given kernels alone. Also return whether that succeeded."""
    system: _System | None = None
    caution, last_move = 0.03, np.zeros(len(kernels))
    for leg in range(_PATIENCE if table.precision is np.float32 else _MAX_LEGS):
        residual, q, error = problem.measure(machine)
        if error <= tol:
            return machine, True
        slack = problem.slack(machine.beta, residual)
        # A kernel of weight near 0 lends no curvature, so legs can swing for ever among duplicates.
        padding = 0.1 * min(error, 1.0) if leg >= _PATIENCE else 0.0
        if system is None or padding or not system.serves(machine.weights, slack, tol / error):
            if system is not None:
                # Samples stay once chosen, or two groups of them could take turns to violate.
                kept = system.slots[slack[system.slots] < np.inf]
                slack[kept] = np.minimum(slack[kept], _KEPT)
            system = _System(
                replace(machine, weights=machine.weights + padding), table, kernels, problem, slack
            )
        beta, weights, intercept = system.leg(machine, residual, q, 1e-10 + caution * min(error, 1.0))
        if not np.isfinite(beta.sum() + weights.sum() + intercept):
            break
        # Weights that swing back are damped more. The damping fades with the error, to keep Newton's rate.
        move = weights - machine.weights
        swung = move @ last_move < -0.5 * (last_move @ last_move)
        caution, last_move = caution * (4 if swung else 0.5), move
        responses = machine.responses + table.apply(beta - machine.beta, kernels)
        machine = Machine(beta, weights, intercept, responses)
    return machine, False


class _System:
    """The combined kernel on S, the violators and the samples nearest the margin, with S factorised."""

    def __init__(
        self, machine: Machine, table: KernelTable, kernels: np.ndarray, problem: Problem, slack: np.ndarray
    ) -> None:
        count = min(len(slack) - 1, 24 + int(1.25 * np.count_nonzero(slack <= 0)))
        self.outside = (slack > max(np.partition(slack, count)[count], _KEPT)) | (slack == np.inf)
        self.slots = np.flatnonzero(~self.outside)
        self.lower, self.upper = problem.lower[self.slots], problem.upper[self.slots]
        self.weights, self.rounded = machine.weights, table.precision is np.float32
        beta = machine.beta[self.slots]
        free = (beta > self.lower) & (beta < self.upper)
        self.margin, self.n = np.argsort(~free, kind="stable"), int(free.sum())
        weights = np.zeros(len(table.scales))
        weights[kernels] = machine.weights
        self.H = table.combine(weights, self.slots)
        self.R = np.empty_like(self.H)
        cost = (problem.upper - problem.lower).max()
        self._factorise(cost)
        self.unit = min(cost, 1 / float(self.H.diagonal().max()))

    def serves(self, weights: np.ndarray, slack: np.ndarray, wanted: float) -> bool:
        """Whether a leg with these old factors should shrink the error by `wanted`, or nearly as new ones."""
        drift = (np.abs(weights - self.weights) / (weights + 0.3 / len(weights))).max()
        return bool(drift < min(max(3 * wanted, 0.1), 0.2) and not (slack[self.outside] < 0).any())

    def leg(
        self, machine: Machine, residual: np.ndarray, q: np.ndarray, damping: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The coefficients, weights and intercept at the end of the path that is linearised at `machine`."""
        B = np.ones((len(self.slots), len(q) + 1))
        B[:, :-1] = machine.responses.take(self.slots, axis=1).T
        Z, n = np.empty_like(B), self.n
        if n:
            Z[:n] = get_lapack_funcs("trtrs", [self.R])(self.R[:n].T, B[self.margin[:n]], lower=1)[0]
        moved, multipliers = machine.beta[self.slots], np.append(machine.weights, machine.intercept)
        sizes = np.abs(machine.beta)
        self.n = follow_path(
            self.H, B, self.R, Z, self.margin, n, moved, multipliers,
            residual[self.slots], np.append(q - q.max(), machine.beta.sum()), self.lower, self.upper,
            damping * (sizes.sum() + self.unit), sizes.max() + self.unit,
            (1 if self.rounded else _EVENTS_PER_VARIABLE) * (len(B) + len(q)),
        )  # fmt: skip
        beta = machine.beta.copy()
        beta[self.slots] = moved
        weights = np.where(multipliers[:-1] < 1e-14, 0, multipliers[:-1])
        return beta, weights / weights.sum(), float(multipliers[-1])

    def _factorise(self, cost: float) -> None:
        diagonal, margin = self.H.diagonal().copy(), self.margin[: self.n]
        for ridge in _ROUNDED_RIDGES if self.rounded else _RIDGES:
            np.fill_diagonal(self.H, diagonal + ridge * (np.abs(diagonal) + 1e-3 / cost))
            block = np.empty((self.n, self.n), self.H.dtype)
            _pick_triangle(self.H, margin, block)
            factor, failed = get_lapack_funcs("potrf", [block])(block.T, lower=1, clean=0, overwrite_a=1)
            if not failed and self.H.diagonal().min() > 0:
                _pick_triangle(factor.T, np.arange(self.n), self.R)
                return
        raise indefinite("The kernel")


@njit(cache=True, nogil=True)
def _pick_triangle(matrix: np.ndarray, chosen: np.ndarray, out: np.ndarray) -> None:
    """Copy the upper triangle of `matrix[chosen][:, chosen]` to the corner of `out`."""
    for a in range(len(chosen)):
        source, columns, target = matrix[chosen[a]], chosen[a:], out[a, a:]
        for c in range(len(columns)):
            target[c] = source[np.uint64(columns[c])]


@njit(cache=True, nogil=True, error_model="numpy")
def _kkt_error(
    beta: np.ndarray,
    residual: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    q: np.ndarray,
    weights: np.ndarray,
) -> float:
    """The larger of the relative duality gap and the worst violation of a margin."""
    top = mean = gap = worst = mass = balance = 0.0
    for k in range(len(q)):
        top, mean = max(top, q[k]), mean + weights[k] * q[k]
    for i in range(len(beta)):
        if not lower[i] <= beta[i] <= upper[i]:
            return np.inf
        mass, balance = mass + abs(beta[i]), balance + beta[i]
        room = upper[i] - beta[i] if residual[i] > 0 else beta[i] - lower[i]
        if room > 0:
            gap, worst = gap + room * abs(residual[i]), max(worst, abs(residual[i]))
    # At the optimum the objective is at least half the sum of the coefficients' sizes.
    objective = max(mass - top, mass / 2, 1e-300)
    error = (gap + top - mean + abs(balance)) / objective
    return max(worst, error) if np.isfinite(error + mean) else np.inf
