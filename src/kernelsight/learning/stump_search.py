"""Rounds of Gentle AdaBoost: find the stump with the least weighted squared error, and reweight.

With `P` and `N` the weights of the two classes on one side of a threshold, that side's best output is
`(P - N) / (P + N)`, and it lowers the error by `(P - N)**2 / (P + N)`. The sum for both sides is the gain.
"""

from collections.abc import Iterator

import numpy as np
from numba import njit

from kernelsight.lanes import CACHE_LINE, prefetch
from kernelsight.learning.stump_columns import BLOCK, N_BINS, BinnedColumns
from kernelsight.learning.stumps import Stump

_TOTAL_WEIGHT = 2**30
_TRIM = 0.5
_MIN_DRAWS = 1000


def boost(columns: BinnedColumns, positive: np.ndarray) -> Iterator[tuple[Stump, np.ndarray]]:
    """Yield each new stump with the samples' summed scores, until no feature splits them."""
    sign = np.where(positive, 1.0, -1.0)
    prior = np.where(positive, 1 / positive.sum(), 1 / (~positive).sum())
    scores = np.zeros(len(positive))
    random = np.random.default_rng(0)
    while True:
        margins = sign * scores
        weights = prior * np.exp(margins.min() - margins)
        weights /= weights.sum()
        feature = best_feature(columns, positive, trim(weights, random.random()))
        values = columns.values(feature)
        order = np.argsort(values)
        gain, threshold, below, above = _best_split(values[order], (sign * weights)[order])
        if gain < 0:
            return
        scores = scores + np.where(values > np.float64(threshold), above, below)
        yield Stump(feature, threshold, below, above), scores


def trim(weights: np.ndarray, offset: float) -> np.ndarray:
    """Zero most light weights, and raise the others to stand for them.

    Dropping them outright would bias the search, which can then repeat one useless stump for ever.
    Systematic sampling has no bias, and adds at most `_TRIM` times the variance that the weights have.
    """
    # A few very heavy samples must not reduce all the rest to a handful.
    floor = min(_TRIM * np.square(weights).sum(), 1 / _MIN_DRAWS)
    light = weights < floor
    drawn = np.diff(np.floor(offset + np.cumsum(weights * light) / floor), prepend=0)
    return np.where(light, drawn * floor, weights)


def best_feature(columns: BinnedColumns, positive: np.ndarray, weights: np.ndarray) -> int:
    """The feature with the highest gain at any edge of its bins."""
    # Integer sums are faster, and exact in any order.
    counts = (weights * (_TOTAL_WEIGHT / weights.sum())).astype(np.int32)
    classes = [np.flatnonzero(side & (counts > 0)).astype(np.uint32) for side in (positive, ~positive)]
    gains = np.empty((len(columns.bins), columns.bins.shape[2]), np.float32)
    columns.for_blocks(
        lambda blocks: _gains(columns.bins[blocks], classes[0], classes[1], counts, gains[blocks])
    )
    return int(gains.ravel()[: columns.n_features].argmax())


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"nnan", "ninf", "nsz"})
def _gains(
    bins: np.ndarray, positives: np.ndarray, negatives: np.ndarray, counts: np.ndarray, gains: np.ndarray
) -> None:
    lanes = bins.shape[2]
    p_below, n_below = np.empty((N_BINS, BLOCK), np.int32), np.empty((N_BINS, BLOCK), np.int32)
    # Trimming leaves gaps that the processor can't predict, and each miss costs ten rows' work. So the
    # next block streams into the cache, `pace` bytes for each row of this one.
    pace = len(counts) * BLOCK // (len(positives) + len(negatives))
    for block in range(len(bins)):
        ahead = bins[block].size * (block + 1 < len(bins))
        p_total = _accumulate(bins[block], positives, counts, p_below, ahead, pace)
        ahead += len(positives) * pace
        n_total = _accumulate(bins[block], negatives, counts, n_below, ahead, pace)
        best = gains[block]
        best[:] = -1
        for edge in range(N_BINS - 1):
            for j in range(lanes):
                p, n = p_below[edge, j], n_below[edge, j]
                net, size = np.int32(p - n), np.int32(p + n)
                net_below, size_below = np.float32(net), np.float32(size)
                net_above = np.float32(np.int32(p_total - n_total - net))
                size_above = np.float32(np.int32(p_total + n_total - size))
                product = size_below * size_above
                gain = (net_below * net_below * size_above + net_above * net_above * size_below) / max(
                    product, np.float32(1)
                )
                best[j] = max(best[j], gain if product > 0 else np.float32(-1))


@njit(cache=True, nogil=True)
def _accumulate(
    bins: np.ndarray, rows: np.ndarray, counts: np.ndarray, below: np.ndarray, ahead: int, pace: int
) -> int:
    """Fill `below[edge, feature]` with the weight of the rows up to that bin, and return their total."""
    flat, flat_bins = below.reshape(-1), bins.reshape(-1)
    flat[:] = 0
    end = ahead
    for row in rows:
        end += pace
        while ahead < end:
            prefetch(flat_bins, ahead)
            ahead += CACHE_LINE
        count, start = counts[row], np.uint64(row) * np.uint64(BLOCK)
        for j in range(np.uint64(BLOCK)):
            flat[np.uint64(flat_bins[start + j]) * np.uint64(BLOCK) + j] += count
    for i in range((N_BINS - 1) * BLOCK):
        flat[i + BLOCK] += flat[i]
    return flat[-1]


@njit(cache=True, nogil=True)
def _best_split(values: np.ndarray, signed_weights: np.ndarray) -> tuple[float, float, float, float]:
    """Gain, threshold and the two outputs for sorted values; a negative gain if they are all equal."""
    net, size = signed_weights.sum(), np.abs(signed_weights).sum()
    net_below = size_below = 0.0
    best = (-1.0, 0.0, 0.0, 0.0)
    for i in range(len(values) - 1):
        net_below += signed_weights[i]
        size_below += abs(signed_weights[i])
        if values[i] < values[i + 1]:
            # The small term keeps a side of almost no weight from amplifying rounding errors.
            below = net_below / (size_below + 1e-12)
            above = (net - net_below) / (abs(size - size_below) + 1e-12)
            gain = below * net_below + above * (net - net_below)
            if gain > best[0]:
                best = (gain, (np.float64(values[i]) + values[i + 1]) / 2, below, above)
    return best
