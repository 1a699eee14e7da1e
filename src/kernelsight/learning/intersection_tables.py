"""Intersection kernels as exact tables, whose cost does not grow with the number of support vectors.

For each column, `sum_i c_i * min(x, s_i)` is piecewise linear in x (Maji, Berg and Malik, 2008).
Both classes take transposed points, weights of shape (n_features, n_problems), and coefficients of shape
(n_problems, n_points). `look_up` gives shape (n_queries, n_problems).
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from kernelsight.lanes import CACHE_LINE, prefetch

# Queries taken together, so that one column's table is read from memory once for them all.
_QUERY_TILE = 16384
# Columns that are tested at once, one for each bit of a word.
_RUN = 64
# Runs whose part of the table stays in the L2 cache while all the queries pass by.
_RUN_TILE = 16
# This many queries read most of that part, so it pays to fetch the next one meanwhile.
_STREAM_FROM = 32
# Pairs of entries read between branches, since how many a run needs cannot be predicted.
_BURST = 5
# With this many for each knot, a bucket seldom holds more than two.
_BUCKETS = 4


class ByteTables:
    """For uint8 points and queries: one entry for each value up to the column's largest, its top.

    Column c's share of the decision at a value v above 0 is entry `bases[c // _RUN] + offsets[c] + v`.
    The entry at each base is zero.
    """

    def __init__(self, points: np.ndarray, weights: np.ndarray, coefficients: np.ndarray) -> None:
        self._tops = points.max(axis=1, initial=0) * weights.any(axis=1)
        runs = np.arange(len(points)) // _RUN
        starts = np.cumsum(self._tops, dtype=np.int64) - self._tops + runs
        self._bases = starts[::_RUN].copy()
        self._offsets = (starts - self._bases[runs]).astype(np.uint16)
        self._table = _byte_table(points, starts, self._tops, weights, np.ascontiguousarray(coefficients.T))

    def look_up(self, X: np.ndarray) -> np.ndarray:
        return _sum_bytes(np.ascontiguousarray(X), self._tops, self._offsets, self._bases, self._table)


class KnotTables:
    """For real values: a line between each two sorted points, found through a grid of buckets.

    Histograms crowd near zero, so the buckets are equal in the square root.
    """

    def __init__(self, points: np.ndarray, weights: np.ndarray, coefficients: np.ndarray) -> None:
        self._columns = np.flatnonzero(weights.any(axis=1))
        values = points[self._columns]
        order = np.argsort(values, axis=1)
        ranked = np.take_along_axis(values, order, axis=1).astype(np.float64, copy=False)
        sizes = 2 + np.count_nonzero(np.diff(ranked, axis=1), axis=1)
        self._starts = np.r_[0, np.cumsum(sizes)]
        self._densities = (_BUCKETS * sizes - 2) ** 2 / np.maximum(ranked[:, -1], 1e-290)
        self._tables = _knot_tables(
            ranked,
            order,
            self._starts,
            self._densities,
            weights[self._columns],
            np.ascontiguousarray(coefficients.T),
        )

    def look_up(self, X: np.ndarray) -> np.ndarray:
        queries = np.ascontiguousarray(X, np.float64)
        return _sum_lines(queries, self._columns, self._starts, self._densities, *self._tables)


@njit(cache=True, nogil=True)
def _byte_table(
    points: np.ndarray, starts: np.ndarray, tops: np.ndarray, weights: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Entry `starts[c] + v` is column c's share of the decision at value v."""
    n_problems = coefficients.shape[1]
    table = np.zeros((starts[-1] + tops[-1] + 1, n_problems))
    holders = np.zeros(points.shape[1] + 1, np.int64)
    for c in range(len(points)):
        first, last = starts[c] + 1, starts[c] + tops[c]
        if last < first:
            continue
        count = 0
        for i in range(points.shape[1]):
            holders[count] = i
            count += points[c, i] > 0
        for i in holders[:count]:
            for p in range(n_problems):
                table[first + points[c, i] - 1, p] += coefficients[i, p] * weights[c, p]
        # The slope up to a value is the sum over the points that reach it; the entries sum the slopes.
        for p in range(n_problems):
            for entry in range(last, first, -1):
                table[entry - 1, p] += table[entry, p]
            for entry in range(first, last):
                table[entry + 1, p] += table[entry, p]
    return table


@intrinsic
def _locate(_: Any, query: Any, tops: Any, offsets: Any, first: Any, places: Any) -> Any:
    """For the run from column `first`, write `offsets + min(query, tops)` into `places`.

    Return a bit for each column, set if that minimum is above zero.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(size), _RUN) for size in (8, 16))

        def address(argument: int, start: Any, kind: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            return builder.bitcast(builder.gep(array.data, [start]), kind.as_pointer())

        value, top, offset = (
            builder.load(address(argument, values[3], kind), align=1, typ=kind)
            for argument, kind in enumerate((narrow, narrow, wide))
        )
        least = builder.select(builder.icmp_unsigned("<", value, top), value, top)
        target = address(4, values[3].type(0), wide)
        builder.store(builder.add(offset, builder.zext(least, wide)), target, align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", least, narrow(None)), ir.IntType(_RUN))

    return types.uint64(query, tops, offsets, types.intp, places), lower


@intrinsic
def _lowest_bit(_: Any, bits: Any) -> Any:
    """Its position, or 64 if there is none."""
    return types.uint64(bits), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


@njit(cache=True, nogil=True)
def _sum_bytes(
    X: np.ndarray, tops: np.ndarray, offsets: np.ndarray, bases: np.ndarray, table: np.ndarray
) -> np.ndarray:
    n_runs, n_problems = len(tops) // _RUN, table.shape[1]
    result, flat, one = np.zeros((len(X), n_problems)), table.reshape(-1), np.uint64(1)
    # The last place stays 0, so a burst that runs out of bits adds the zero at the base.
    spare = np.zeros(2 * _RUN, np.uint16)
    places = spare[-np.int64(spare.ctypes.data) % CACHE_LINE // 2 :]
    for left in range(0, n_runs, _RUN_TILE):
        right = min(left + _RUN_TILE, n_runs)
        ahead = bases[min(right, n_runs - 1)] * n_problems
        end = bases[min(right + _RUN_TILE, n_runs - 1)] * n_problems
        for i in range(len(X)):
            query, even, odd = X[i], 0.0, 0.0
            for run in range(left, right):
                bits, base = _locate(query, tops, offsets, run * _RUN, places), np.uint64(bases[run])
                if len(X) >= _STREAM_FROM and ahead < end:
                    for _ in range(_BURST):
                        prefetch(flat, ahead)
                        ahead += CACHE_LINE // flat.itemsize
                while bits and n_problems == 1:
                    for _ in range(_BURST):
                        even += flat[base + places[_lowest_bit(bits)]]
                        bits &= bits - one
                        odd += flat[base + places[_lowest_bit(bits)]]
                        bits &= bits - one
                while bits:
                    entry = base + places[_lowest_bit(bits)]
                    bits &= bits - one
                    for p in range(n_problems):
                        result[i, p] += table[entry, p]
            result[i, 0] += even + odd
    for i in range(len(X)):
        for c in range(n_runs * _RUN, len(tops)):
            value = min(X[i, c], tops[c])
            for p in range(n_problems):
                result[i, p] += table[bases[-1] + (offsets[c] + value) * (value > 0), p]
    return result


@njit(cache=True, nogil=True)
def _knot_tables(
    ranked: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    densities: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's distinct values then infinity, the line that ends at each, and buckets' first knots."""
    n_problems = coefficients.shape[1]
    knots = np.full(starts[-1], np.inf)
    lines = np.zeros((starts[-1], n_problems, 2))
    buckets = np.zeros(_BUCKETS * starts[-1], np.uint32)
    for c in range(len(ranked)):
        first, last = starts[c], starts[c + 1] - 1
        knot = first
        for t in range(ranked.shape[1]):
            knot += t > 0 and ranked[c, t] != ranked[c, t - 1]
            knots[knot] = ranked[c, t]
            for p in range(n_problems):
                factor = coefficients[order[c, t], p] * weights[c, p]
                lines[knot + 1, p, 0] += factor * ranked[c, t]
                lines[knot, p, 1] += factor
        for p in range(n_problems):
            for step in range(last - first):
                lines[first + step + 1, p, 0] += lines[first + step, p, 0]
                lines[last - step - 1, p, 1] += lines[last - step, p, 1]
        knot = first
        for bucket in range(_BUCKETS * (last + 1 - first)):
            while np.sqrt(knots[knot] * densities[c]) < bucket:
                knot += 1
            buckets[_BUCKETS * first + bucket] = knot
    return knots, lines, buckets


@njit(cache=True, nogil=True, fastmath={"contract"})
def _sum_lines(
    X: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    densities: np.ndarray,
    knots: np.ndarray,
    lines: np.ndarray,
    buckets: np.ndarray,
) -> np.ndarray:
    n_problems = lines.shape[1]
    result = np.zeros((len(X), n_problems))
    # Eight columns are copied at once, which reads each cache line of X once.
    tile, places = np.empty((8, _QUERY_TILE + 8)), np.empty(_QUERY_TILE, np.uint32)
    flat = lines.reshape(-1)
    for top in range(0, len(X), _QUERY_TILE):
        queries, sums = X[top : top + _QUERY_TILE], result[top:].reshape(-1)
        for c in range(len(columns)):
            if c % 8 == 0:
                group = columns[c : c + 8]
                for i in range(len(queries)):
                    for j in range(len(group)):
                        tile[j, i] = queries[i, np.uint64(group[j])]
            values, grid = tile[c % 8], buckets[_BUCKETS * starts[c] : _BUCKETS * starts[c + 1]]
            density, last = densities[c], len(grid) - 2.0
            for i in range(len(queries)):
                places[i] = np.int32(min(np.sqrt(values[i] * density), last))
            for i in range(len(queries)):
                x, low = values[i], np.uint64(grid[places[i]])
                low += np.uint64(knots[low] < x)
                low += np.uint64(knots[low] < x)
                if knots[low] < x:
                    high = np.uint64(grid[places[i] + 1])
                    while low < high:
                        middle = (low + high) >> np.uint64(1)
                        low, high = (middle + np.uint64(1), high) if knots[middle] < x else (low, middle)
                if n_problems == 1:
                    sums[i] += flat[low + low] + x * flat[low + low + np.uint64(1)]
                else:
                    line, total = lines[low], result[top + i]
                    for p in range(n_problems):
                        total[p] += line[p, 0] + x * line[p, 1]
    return result
