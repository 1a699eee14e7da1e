"""RBF kernels in single precision, from features to values in one pass through the vector registers.

On a few features that is as fast as reading the values from memory, so little or nothing need be kept.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit
from numba.extending import intrinsic

from kernelsight.lanes import LANES, aligned_zeros, load, multiply_add, spread, store
from kernelsight.learning.rbf import FLOAT32_SQUARED_NORM
from kernelsight.learning.row_cache import Gram, RowCache
from kernelsight.learning.threads import parts, share, share_range

# Four queries meet a panel of this many points at a time.
_PANEL = 2 * LANES
# A value costs about as much as this many more features, and a feature this many nanoseconds.
_OVERHEAD, _FEATURE_COST = 14, 0.01
# Up to this many nanoseconds, computing a value again beats reading it from memory,
_CHEAP = 0.6
# and up to half of that from the processor's cache, which holds the rows of about this many samples.
_FEW = 2500
# From this many nanoseconds, mirroring a value beats computing it.
_COSTLY = 1.5
_STRIP = 4 * _PANEL
# Adding this leaves a float32's nearest integer in its low bits.
_ROUNDER = 1.5 * 2**23
_NO_ROWS, _NO_SLOTS, _NO_TOTAL = np.empty((0, 0), np.float32), np.empty(0, np.int64), np.empty(0)


class RBFStack:
    """A `Stack` on some rows of centred `points`. Kernel k is `sizes[k] * exp(-sum(gammas * (a - b)**2))`.

    `groups` has each kernel's columns and their gammas. Use it only if `is_accurate`.
    """

    dtype: np.dtype = np.dtype(np.float32)

    def __init__(
        self,
        points: np.ndarray,
        samples: np.ndarray,
        groups: Sequence[tuple[np.ndarray, np.ndarray]],
        sizes: np.ndarray,
    ) -> None:
        self.sizes, self.n_samples = sizes, len(samples)
        self._points, self._samples, self._groups = points, samples, groups
        columns, gammas = map(np.concatenate, zip(*groups, strict=True))
        # With this factor the kernel is 2 ** (a @ b - a @ a / 2 - b @ b / 2).
        factors = np.sqrt(2 * np.log2(np.e) * gammas).astype(points.dtype)
        self._starts = np.cumsum([0, *(len(group) for group, _ in groups)])
        self._costs = (np.diff(self._starts) + _OVERHEAD) * _FEATURE_COST
        self._table = np.empty((len(samples), len(columns)), np.float32)
        self._norms = np.empty((len(groups), len(samples)), np.float32)

        def fill(part: slice) -> None:
            table = self._table[part]
            with np.errstate(over="ignore"):
                np.multiply(points[samples[part]].take(columns, axis=1), factors, out=table)
                for k, group in enumerate(np.split(table, self._starts[1:-1], axis=1)):
                    self._norms[k, part] = np.einsum("ij,ij->i", group, group) / 2

        share_range(fill, len(samples), points.shape[1] + len(columns))
        self.squared_norms = self._norms.T * np.log(2)
        self.is_accurate = self.squared_norms.max() <= FLOAT32_SQUARED_NORM
        self._everyone = self._panels(np.arange(len(samples)))

    def subset(self, samples: np.ndarray) -> "RBFStack":
        return RBFStack(self._points, self._samples[samples], self._groups, self.sizes)

    def gram(self, weights: np.ndarray, cache: RowCache) -> Gram:
        """The weighted sum as the SVM solver reads it: through `cache`, if that pays."""
        if self._cost(weights) <= (_CHEAP if self.n_samples > _FEW else _CHEAP / 2):
            return _Uncached(self, weights)
        cache.reset(partial(self.combine, weights), self.n_samples)
        return cache

    def combine(self, weights: np.ndarray, samples: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> None:
        n, cost = len(samples), self._cost(weights)
        if cost < _COSTLY or (samples != np.arange(n)).any() or (slots != samples).any():
            self._write(weights, samples, self._everyone, rows, slots)
            return

        def write_and_mirror(strip: slice) -> None:
            # The leading rows begin with a symmetric square.
            self._run(
                weights,
                samples[strip],
                self._everyone,
                slice(strip.start, self.n_samples),
                rows,
                slots[strip],
            )
            rows[strip.stop : n, strip] = rows[strip, strip.stop : n].T

        share(write_and_mirror, parts(n, _STRIP), n * self.n_samples * cost)

    def block(self, weights: np.ndarray, samples: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        self._write(weights, samples, self._panels(columns), out, np.arange(len(samples)))

    def dot(self, weights: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return self._dots(weights[None], vector)[0]

    def products(self, beta: np.ndarray) -> np.ndarray:
        return self._dots(np.eye(len(self.sizes)), beta)

    def _dots(self, mixtures: np.ndarray, vector: np.ndarray) -> np.ndarray:
        samples, totals = np.flatnonzero(vector), np.zeros((len(mixtures), len(vector)))
        factors = vector[samples]

        def add(part: slice) -> None:
            for weights, total in zip(mixtures * self.sizes, totals, strict=True):
                _evaluate(
                    self._table, self._norms, samples, factors, *self._everyone, self._starts, weights,
                    part.start, part.stop, _NO_ROWS, _NO_SLOTS, total,
                )  # fmt: skip

        share_range(add, len(vector), len(samples) * self._cost(mixtures.sum(axis=0)), _PANEL)
        return totals

    def _write(
        self,
        weights: np.ndarray,
        samples: np.ndarray,
        panels: tuple[np.ndarray, np.ndarray],
        rows: np.ndarray,
        slots: np.ndarray,
    ) -> None:
        def write(part: slice) -> None:
            # Threads that come to a fresh page together both clear it, so neighbours start at opposite ends.
            order = slice(None, None, -1 if part.start // (part.stop - part.start) % 2 else 1)
            self._run(weights, samples[order].copy(), panels, part, rows, slots[order].copy())

        share_range(write, rows.shape[1], len(samples) * self._cost(weights), _PANEL)

    def _run(
        self,
        weights: np.ndarray,
        samples: np.ndarray,
        panels: tuple[np.ndarray, np.ndarray],
        columns: slice,
        rows: np.ndarray,
        slots: np.ndarray,
    ) -> None:
        _evaluate(
            self._table, self._norms, samples, np.ones(len(samples)), *panels, self._starts,
            weights * self.sizes, columns.start, columns.stop, rows, slots, _NO_TOTAL,
        )  # fmt: skip

    def _panels(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Features as (panel, feature, point in panel), and norms. The first samples fill the last panel."""
        padded = np.resize(samples, (-(-len(samples) // _PANEL), _PANEL))
        panels = aligned_zeros((len(padded), self._table.shape[1], _PANEL))

        def fill(part: slice) -> None:
            panels[part] = self._table[padded[part]].transpose(0, 2, 1)

        share_range(fill, len(padded), panels[0].size)
        return panels, self._norms.take(padded.ravel(), axis=1)

    def _cost(self, weights: np.ndarray) -> float:
        return float(self._costs @ (weights != 0))


class _Uncached:
    """A `Gram` that keeps no rows. `cached` marks the samples that the solver has been using."""

    dtype = RBFStack.dtype

    def __init__(self, stack: RBFStack, weights: np.ndarray) -> None:
        self.capacity, self.cached = stack.n_samples, np.zeros(stack.n_samples, bool)
        self._stack, self._weights = stack, weights

    def release(self, samples: np.ndarray) -> None:
        self.cached[samples] = False

    def block(self, samples: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        self.cached[samples] = True
        self._stack.block(self._weights, samples, columns, out)

    def dot(self, vector: np.ndarray) -> np.ndarray:
        self.cached |= vector != 0
        return self._stack.dot(self._weights, vector)


@intrinsic
def _times_power_of_two(_: Any, value: Any, rounded: Any) -> Any:
    """`value * 2**n`, where `rounded` is `n + _ROUNDER`."""

    def lower(context: Any, builder: Any, signature: Any, lanes: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), LANES)
        bits, power = (builder.bitcast(each, integers) for each in lanes)
        return builder.bitcast(builder.add(bits, builder.shl(power, integers([23] * LANES))), lanes[0].type)

    return value(value, rounded), lower


@njit(cache=True, nogil=True, forceinline=True)
def _add_power(sums: np.ndarray, offset: int, weight: float, exponent: Any) -> None:
    """Add `weight * 2**exponent`, to a relative error of 2e-7. Denormal numbers would be slow."""
    exponent = max(exponent, -60.0)
    rounded = exponent + _ROUNDER
    x = exponent - (rounded - _ROUNDER)
    series = multiply_add(multiply_add(x, 0.0013264727, 0.0096715129), x, 0.055507336)
    series = multiply_add(multiply_add(multiply_add(series, x, 0.24022242), x, 0.69314700), x, 1.0)
    store(sums, offset, multiply_add(_times_power_of_two(series, rounded), weight, load(sums, offset)))


@njit(cache=True, nogil=True)
def _evaluate(
    table: np.ndarray,
    norms: np.ndarray,
    samples: np.ndarray,
    factors: np.ndarray,
    panels: np.ndarray,
    panel_norms: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    first: int,
    last: int,
    rows: np.ndarray,
    slots: np.ndarray,
    total: np.ndarray,
) -> None:
    """Columns `first:last` of the samples' rows, times `factors`: into `rows[slots]`, or added to `total`."""
    width, end = table.shape[1], len(samples) - 1
    # A span of panels stays in the L2 cache while all the samples pass by.
    span = _PANEL * max(1, min(16, 2048 // max(width, 1)))
    sums = np.zeros(4 * span, np.float32)
    for left in range(first, last, span):
        count = min(span, last - left)
        for i in range(0, len(samples), 4):
            i1, i2, i3 = min(i + 1, end), min(i + 2, end), min(i + 3, end)
            a, b, c, d = samples[i], samples[i1], samples[i2], samples[i3]
            for k in range(len(weights)):
                if weights[k] == 0:
                    continue
                wa, wb = np.float32(weights[k] * factors[i]), np.float32(weights[k] * factors[i1] * (i < i1))
                wc = np.float32(weights[k] * factors[i2] * (i1 < i2))
                wd = np.float32(weights[k] * factors[i3] * (i2 < i3))
                na, nb, nc, nd = -norms[k, a], -norms[k, b], -norms[k, c], -norms[k, d]
                ua, ub, uc, ud = np.uint64(a), np.uint64(b), np.uint64(c), np.uint64(d)
                for t in range(0, count, _PANEL):
                    at = k * panel_norms.shape[1] + left + t
                    p, q = load(panel_norms, at), load(panel_norms, at + LANES)
                    ap, aq, bp, bq = na - p, na - q, nb - p, nb - q
                    cp, cq, dp, dq = nc - p, nc - q, nd - p, nd - q
                    at = (left + t) * width + starts[k] * _PANEL
                    for f in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
                        p, q = load(panels, at), load(panels, at + LANES)
                        at += _PANEL
                        x, y = spread(table[ua, f]), spread(table[ub, f])
                        ap, aq = multiply_add(x, p, ap), multiply_add(x, q, aq)
                        bp, bq = multiply_add(y, p, bp), multiply_add(y, q, bq)
                        x, y = spread(table[uc, f]), spread(table[ud, f])
                        cp, cq = multiply_add(x, p, cp), multiply_add(x, q, cq)
                        dp, dq = multiply_add(y, p, dp), multiply_add(y, q, dq)
                    _add_power(sums, t, wa, ap)
                    _add_power(sums, t + LANES, wa, aq)
                    _add_power(sums, t + span, wb, bp)
                    _add_power(sums, t + span + LANES, wb, bq)
                    _add_power(sums, t + 2 * span, wc, cp)
                    _add_power(sums, t + 2 * span + LANES, wc, cq)
                    _add_power(sums, t + 3 * span, wd, dp)
                    _add_power(sums, t + 3 * span + LANES, wd, dq)
            # Sums move to double precision before their rounding errors grow.
            if len(slots) or i % 64 == 60 or i3 == end:
                for r in range(4):
                    source = sums[r * span :]
                    if not len(slots):
                        target = total[left:]
                        for t in range(count):
                            target[t] += source[t]
                    elif i + r <= end:
                        row = rows[slots[i + r], left:]
                        for t in range(count):
                            row[t] = source[t]
                for t in range(len(sums)):
                    sums[t] = 0
