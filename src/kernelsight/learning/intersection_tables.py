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

# Queries taken together, so that one column's table is read from memory once for them all.
_QUERY_TILE = 4096
# Columns that are tested at once, one for each bit of a word.
_RUN = 64
# Columns listed between branches, since how many a run has cannot be predicted.
_BURST = 12


class ByteTables:
    """For uint8 points and queries: one entry for each value up to the column's largest."""

    def __init__(self, points: np.ndarray, weights: np.ndarray, coefficients: np.ndarray) -> None:
        self._tops = points.max(axis=1, initial=0) * weights.any(axis=1)
        self._starts = np.r_[0, np.cumsum(self._tops, dtype=np.int64)]
        self._table = _byte_table(points, self._starts, weights, np.ascontiguousarray(coefficients.T))

    def look_up(self, X: np.ndarray) -> np.ndarray:
        return _sum_bytes(np.ascontiguousarray(X), self._tops, self._starts, self._table)


# With this many for each knot, a bucket seldom holds more than two.
_BUCKETS = 4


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
    points: np.ndarray, starts: np.ndarray, weights: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Entry `starts[c] + v - 1` is column c's share of the decision at value v."""
    n_problems = coefficients.shape[1]
    table = np.zeros((starts[-1], n_problems))
    holders = np.zeros(points.shape[1] + 1, np.int64)
    for c in range(len(points)):
        first, last = starts[c], starts[c + 1] - 1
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
def _nonzero_bits(_: Any, row: Any, first: Any) -> Any:
    """A bit for each of `_RUN` consecutive bytes, set if it is not zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        run = ir.VectorType(ir.IntType(8), _RUN)
        start = builder.gep(context.make_array(row)(context, builder, values[0]).data, [values[1]])
        loaded = builder.load(builder.bitcast(start, run.as_pointer()), align=1, typ=run)
        return builder.bitcast(builder.icmp_unsigned("!=", loaded, run(None)), ir.IntType(_RUN))

    return types.uint64(row, types.intp), lower


@intrinsic
def _lowest_bit(_: Any, bits: Any) -> Any:
    return types.uint64(bits), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def _bit_count(_: Any, bits: Any) -> Any:
    return types.uint64(bits), lambda _, builder, __, values: builder.ctpop(values[0])


@njit(cache=True, nogil=True, fastmath=True)
def _sum_bytes(X: np.ndarray, tops: np.ndarray, starts: np.ndarray, table: np.ndarray) -> np.ndarray:
    result = np.zeros((len(X), table.shape[1]))
    entries = np.empty(len(tops) + _BURST, np.uint64)
    whole, one = len(tops) - len(tops) % _RUN, np.uint64(1)
    for i in range(len(X)):
        # Listed first and read afterwards, so that the cache misses overlap.
        query, count = X[i], np.uint64(0)
        for first in range(0, whole, _RUN):
            bits = _nonzero_bits(query, first) & _nonzero_bits(tops, first)
            place, count = count, count + _bit_count(bits)
            while bits:
                for _ in range(_BURST):
                    entries[place] = np.uint64(first) + _lowest_bit(bits)
                    bits &= bits - one
                    place += one
        for c in range(whole, len(tops)):
            entries[count] = c
            count += np.uint64(min(query[c], tops[c]) > 0)
        for e in range(count):
            column = entries[e]
            entries[e] = starts[column] + min(query[column], tops[column]) - 1
        for p in range(table.shape[1]):
            total = 0.0
            for e in range(count):
                total += table[entries[e], p]
            result[i, p] = total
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
