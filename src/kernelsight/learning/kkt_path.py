"""One leg of the incremental update: follow the linearised KKT system through its changes of set.

`H` is the combined kernel on the working samples, and `B` their border: a column `K_k @ beta` for each
kernel, then a column of ones. The multipliers that go with the border are the kernel weights, then the
intercept. `R` is upper triangular with `R.T @ R = H[S, S]`, and `Z = inv(R.T) @ B[S]`; both are updated
as samples enter and leave S. docs/mathematics.md derives the system.
"""

import numpy as np
from numba import njit

# A limit that the whole remaining step overshoots by less than this is rounding error, not an event.
_NOISE = 1e-11

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@_compiled
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for t in range(len(a)):
        total += a[t] * b[t]
    return total


@_compiled
def _add(out: np.ndarray, factor: float, values: np.ndarray) -> None:
    for t in range(len(out)):
        out[t] += factor * values[t]


@_compiled
def _rotate(a: np.ndarray, b: np.ndarray, cos: float, sin: float) -> None:
    for t in range(len(a)):
        a[t], b[t] = cos * a[t] + sin * b[t], cos * b[t] - sin * a[t]


@_compiled
def _forward(R: np.ndarray, x: np.ndarray) -> None:
    n = len(x)
    for i in range(n):
        x[i] /= R[i, i]
        _add(x[i + 1 :], -x[i], R[i, i + 1 : n])


@_compiled
def _backward(R: np.ndarray, x: np.ndarray) -> None:
    n = len(x)
    for i in range(n - 1, -1, -1):
        x[i] = (x[i] - _dot(R[i, i + 1 : n], x[i + 1 :])) / R[i, i]


@_compiled
def _extend(R: np.ndarray, column: np.ndarray, diagonal: float) -> None:
    """Add a last row and column to the factorised matrix. Overwrites `column` with the factor's."""
    n = len(column)
    _forward(R, column)
    for i in range(n):
        R[i, n] = column[i]
    R[n, n] = np.sqrt(max(diagonal - _dot(column, column), 1e-14 * diagonal))


@_compiled
def _remove(R: np.ndarray, Z: np.ndarray, z: np.ndarray, margin: np.ndarray, n: int, position: int) -> None:
    """Delete one of the `n` margin samples, and make `R` triangular again by Givens rotations."""
    for i in range(n):
        first = max(position, i - 1)
        left, right = R[i, first : n - 1], R[i, first + 1 : n]
        for t in range(len(left)):
            left[t] = right[t]
    for i in range(position, n - 1):
        margin[i] = margin[i + 1]
        norm = np.hypot(R[i, i], R[i + 1, i])
        cos, sin = R[i, i] / norm, R[i + 1, i] / norm
        _rotate(R[i, i : n - 1], R[i + 1, i : n - 1], cos, sin)
        _rotate(Z[i], Z[i + 1], cos, sin)
        _rotate(z[i : i + 1], z[i + 1 : i + 2], cos, sin)


@_compiled
def _multiplier_step(
    Z: np.ndarray, n: int, target: np.ndarray, active: np.ndarray, pivot: int, damping: float, give: float
) -> np.ndarray:
    """Solve the Schur complement, with the `pivot` weight eliminated so that the weights keep their sum."""
    last = len(target) - 1
    unknowns = np.empty(last + 1, np.int64)
    unknowns[0], size = last, 1
    for k in range(last):
        if active[k] and k != pivot:
            unknowns[size] = k
            size += 1
    columns, factor, x = np.empty((size, n)), np.empty((size, size)), np.empty(size)
    for a in range(size):
        k, is_weight = unknowns[a], min(a, 1)
        for i in range(n):
            columns[a, i] = Z[i, k] - is_weight * Z[i, pivot]
        for c in range(a):
            x[c] = _dot(columns[a], columns[c]) + damping * min(c, 1)
        _extend(factor, x[:a], _dot(columns[a], columns[a]) + (2 * damping if a else give))
    for a in range(size):
        x[a] = target[unknowns[a]] - min(a, 1) * target[pivot]
    _forward(factor, x)
    _backward(factor, x)
    step = np.zeros(last + 1)
    for a in range(size):
        step[unknowns[a]] = x[a]
        step[pivot] -= min(a, 1) * x[a]
    return step


@_compiled
def follow_path(
    H: np.ndarray,
    B: np.ndarray,
    R: np.ndarray,
    Z: np.ndarray,
    margin: np.ndarray,
    n: int,
    beta: np.ndarray,
    multipliers: np.ndarray,
    residual: np.ndarray,
    excess: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    damping: float,
    scale: float,
    max_events: int,
) -> int:
    """Move `beta` and `multipliers` in place until the linearised conditions hold. Return the size of S.

    S is `margin[:n]`. `residual` is `y - f(x)`. `excess` has each kernel's `q_k - max(q)`, then the sum of
    all coefficients. `damping` resists changes of weight, and `scale` is the size of a coefficient.
    A path that cycles is cut short; the caller measures what is left.
    """
    size, last = B.shape[0], B.shape[1] - 1
    # Outside S a sample is at, or on its way to, its upper (side 1) or lower (side -1) bound.
    side, drive = np.empty(size), np.zeros(size)
    for i in range(size):
        at_top = beta[i] >= upper[i]
        side[i] = 1.0 if residual[i] > (-_NOISE if at_top else _NOISE) else -1.0
    for s in range(n):
        i = margin[s]
        side[i], drive[i], residual[i] = 0.0, residual[i], 0.0
    active, pull = np.empty(last + 1, np.bool_), np.zeros(last + 1)
    for k in range(last + 1):
        active[k] = k == last or multipliers[k] > 0
        if active[k]:
            pull[k], excess[k] = excess[k], 0.0
    d_beta, d_residual, d_excess = np.empty(size), np.empty(size), np.empty(last + 1)
    work, target = np.empty(size), np.empty(last + 1)
    # `z` is `inv(R.T)` times the right-hand side on S, and is updated along with `Z`.
    travel, z, shift = np.zeros(size), np.zeros(size), np.zeros(size)
    for i in range(size):
        if side[i] != 0:
            travel[i] = (upper[i] if side[i] > 0 else lower[i]) - beta[i]
            if travel[i] != 0:
                _add(shift, travel[i], H[i])
    for s in range(n):
        z[s] = drive[margin[s]] - shift[margin[s]]
    _forward(R, z[:n])

    for _ in range(max_events):
        # The step that would finish the path if no set changed.
        x = work[:n]
        for s in range(n):
            x[s] = z[s]
        pivot = last - 1
        for k in range(last + 1):
            d_excess[k] = pull[k]
            if k < last and multipliers[k] > multipliers[pivot]:
                pivot = k
        for i in range(size):
            d_beta[i] = travel[i]
            if d_beta[i] != 0:
                _add(d_excess, d_beta[i], B[i])
        for k in range(last + 1):
            target[k] = d_excess[k]
        for s in range(n):
            _add(target, x[s], Z[s])
        # With S empty nothing can restore the balance, so the intercept runs until a sample enters.
        step = _multiplier_step(Z, n, target, active, pivot, damping, 0.0 if n else 1e-9 * scale)
        for s in range(n):
            x[s] -= _dot(Z[s], step)
        _backward(R, x)
        for s in range(n):
            d_beta[margin[s]] = x[s]
            _add(d_excess, x[s], B[margin[s]])
        d_level = d_excess[pivot] - damping * step[pivot]

        # The first sample or kernel to change set.
        length, event = 1.0, -1
        for i in range(size):
            d_residual[i] = 0.0
            if side[i] == 0:
                room, speed = upper[i] - beta[i] if d_beta[i] > 0 else beta[i] - lower[i], abs(d_beta[i])
                noise = 0.01 * _NOISE * scale
            elif lower[i] < upper[i]:
                d_residual[i] = drive[i] - _dot(H[i], d_beta) - _dot(B[i], step)
                room, speed, noise = side[i] * residual[i], -side[i] * d_residual[i], _NOISE
            else:
                continue
            room = max(room, 0.0)
            if speed > room + noise and room < length * speed:
                length, event = room / speed, i
        for k in range(last):
            d_excess[k] = 0.0 if active[k] else d_excess[k] - d_level
            room, speed = (multipliers[k], -step[k]) if active[k] else (-excess[k], d_excess[k])
            room = max(room, 0.0)
            if speed > room + _NOISE * (0.01 if active[k] else scale) and room < length * speed:
                length, event = room / speed, size + k

        _add(beta, length, d_beta)
        _add(multipliers, length, step)
        _add(residual, length, d_residual)
        _add(excess, length, d_excess)
        for i in range(size):
            drive[i] *= 1 - length
            travel[i] *= 1 - length
            z[i] *= 1 - length
        for k in range(last + 1):
            pull[k] *= 1 - length

        if event < 0:
            break
        if event >= size:
            k = event - size
            active[k], multipliers[k], excess[k] = not active[k], 0.0, 0.0
        elif side[event] == 0:
            side[event] = 1.0 if d_beta[event] > 0 else -1.0
            beta[event] = upper[event] if d_beta[event] > 0 else lower[event]
            for s in range(n):
                if margin[s] == event:
                    _remove(R, Z, z, margin, n, s)
                    break
            n -= 1
        else:
            for s in range(n):
                x[s] = H[event, margin[s]]
            _extend(R, x, H[event, event])
            _add(z[:n], travel[event], x)
            travel[event] = 0.0
            z[n] = (drive[event] - _dot(H[event], travel) - _dot(x, z[:n])) / R[n, n]
            Z[n] = 0.0
            _add(Z[n], 1 / R[n, n], B[event])
            for s in range(n):
                _add(Z[n], -x[s] / R[n, n], Z[s])
            margin[n], side[event], residual[event] = event, 0.0, 0.0
            n += 1

    # Land on the bounds exactly, or rounding would leave samples looking free.
    for i in range(size):
        if side[i] < 0 or beta[i] < lower[i] + 0.01 * _NOISE * min(scale, upper[i] - lower[i]):
            beta[i] = lower[i]
        elif side[i] > 0 or beta[i] > upper[i] - 0.01 * _NOISE * min(scale, upper[i] - lower[i]):
            beta[i] = upper[i]
    return n
