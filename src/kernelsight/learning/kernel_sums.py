"""The loops of kernel evaluation that BLAS cannot do: mostly sums over columns, for all queries and points.

Points come transposed, (n_features, capacity), so that the inner loops run along contiguous memory and
a query's zeros can be skipped.
"""

import numpy as np
from numba import njit

MINIMUM, CHI2, SQUARED_DISTANCE = range(3)
# This many bytes sum within 16 bits, and this many columns of one tile of points stay in the L2 cache.
_COLUMN_CHUNK = 256
_BYTE_TILE = 2048
_FLOAT_TILE = 512


def column_sums(
    term: int, queries: np.ndarray, points: np.ndarray, columns: np.ndarray, n: int
) -> np.ndarray:
    """The sum of `term` over `columns`, against the first `n` points: float64 of shape (n_queries, n)."""
    sums = np.zeros((len(queries), n))
    points = np.ascontiguousarray(points)
    if term == MINIMUM and queries.dtype == points.dtype == np.uint8:
        _add_byte_minima(np.ascontiguousarray(queries), points, columns, sums)
    else:
        _add_terms(
            term, np.ascontiguousarray(queries.take(columns, axis=1), np.float64), points, columns, sums
        )
    return sums


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"})
def _add_terms(
    term: int, values: np.ndarray, points: np.ndarray, columns: np.ndarray, sums: np.ndarray
) -> None:
    for start in range(0, sums.shape[1], _FLOAT_TILE):
        for first in range(0, len(columns), _COLUMN_CHUNK):
            for i in range(len(values)):
                total = sums[i, start : start + _FLOAT_TILE]
                for c in range(first, min(first + _COLUMN_CHUNK, len(columns))):
                    a, b = values[i, c], points[columns[c], start:]
                    if term == SQUARED_DISTANCE:
                        for t in range(len(total)):
                            total[t] += (a - b[t]) ** 2
                    elif term == CHI2:
                        for t in range(len(total)):
                            total[t] += (a - b[t]) ** 2 / max(a + b[t], 1e-300)
                    elif a > 0:
                        for t in range(len(total)):
                            total[t] += min(a, np.float64(b[t]))


@njit(cache=True, nogil=True)
def _add_byte_minima(queries: np.ndarray, points: np.ndarray, columns: np.ndarray, sums: np.ndarray) -> None:
    # Padded with zero values, so that columns can be taken four at a time.
    where = np.zeros(_COLUMN_CHUNK + 4, np.int64)
    value = np.zeros(_COLUMN_CHUNK + 4, np.uint8)
    partial = np.zeros(_BYTE_TILE, np.uint16)
    for start in range(0, sums.shape[1], _BYTE_TILE):
        for first in range(0, len(columns), _COLUMN_CHUNK):
            chunk = columns[first : first + _COLUMN_CHUNK]
            for i in range(len(queries)):
                query, count = queries[i], 0
                for column in chunk:
                    where[count], value[count] = column, query[np.uint64(column)]
                    count += value[count] > 0
                value[count : count + 4] = 0
                total = sums[i, start : start + _BYTE_TILE]
                for c in range(0, count, 4):
                    p, q = points[where[c], start:], points[where[c + 1], start:]
                    r, s = points[where[c + 2], start:], points[where[c + 3], start:]
                    a, b, d, e = value[c], value[c + 1], value[c + 2], value[c + 3]
                    for t in range(len(total)):
                        partial[t] += np.uint16(min(a, p[t]) + min(b, q[t]) + min(d, r[t]) + min(e, s[t]))
                if count:
                    for t in range(len(total)):
                        total[t] += partial[t]
                        partial[t] = 0


@njit(cache=True, nogil=True)
def raise_in_place(values: np.ndarray, gamma: float, coef0: float, degree: int) -> None:
    """`(gamma * values + coef0) ** degree` by repeated products, which are many times faster than `pow`."""
    base = np.empty(_FLOAT_TILE)
    for start in range(0, len(values), _FLOAT_TILE):
        power = values[start : start + _FLOAT_TILE]
        for t in range(len(power)):
            base[t] = power[t] = power[t] * gamma + coef0
        for _ in range(degree - 1):
            for t in range(len(power)):
                power[t] *= base[t]


@njit(cache=True, nogil=True)
def transposed(X: np.ndarray) -> np.ndarray:
    """`X.T` in C order, by tiles: NumPy's own copy misses the cache on every value of a wide table."""
    result = np.empty((X.shape[1], X.shape[0]), X.dtype)
    for top in range(0, X.shape[0], 64):
        rows = X[top : top + 64]
        for column in range(X.shape[1]):
            target = result[column, top : top + 64]
            for i in range(len(target)):
                target[i] = rows[i, column]
    return result
