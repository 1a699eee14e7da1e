"""The choice among hypotheses: the best set in which no two share a box or a track."""

import math

import numpy as np
from numba import njit

_TEMPERATURES = (8.0, 4.0, 2.0, 1.0, 0.5)  # each is half the last
_SWEEPS = 8
_BEAM = 5.0  # log odds behind the best, beyond which a hypothesis is dropped
_MAX_PER_TRACK = 16


@njit(cache=True, nogil=True)
def weigh(paths: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each path's share in the linear relaxation, by annealed iterative scaling.

    `paths` are sorted by track, and `counts` has the boxes in each frame of the window. Also returns
    what the paths claim: path i has `claims[starts[i] : starts[i + 1]]`, its track first.
    """
    claims = np.empty(len(paths) * (len(counts) + 1), np.int64)
    starts, share = np.zeros(len(paths) + 1, np.int64), np.zeros(len(paths))
    # Each box starts at the price of its best link, which is close to the answer.
    price, bounds = np.zeros(counts.sum() + len(paths)), np.zeros(counts.sum() + len(paths) + 1, np.int64)
    items, end = counts.sum(), 0
    for at, path in enumerate(paths):
        items += at == 0 or path.track != paths[at - 1].track
        claims[end] = items - 1
        end, offset = end + 1, 0
        for age, count in enumerate(counts):
            if path.box[age] >= 0:
                claims[end] = item = offset + path.box[age]
                price[item] = max(price[item], path.gain[age])
                share[at] += path.gain[age]
                end += 1
            offset += count
        starts[at + 1] = end

    # Item i is claimed by members[bounds[i] : bounds[i + 1]].
    for claim in range(end):
        bounds[claims[claim]] += 1
    for item in range(items):
        bounds[item + 1] += bounds[item]
    members = np.empty(end, np.uint32)
    for at in range(len(paths)):
        for claim in range(starts[at], starts[at + 1]):
            bounds[claims[claim]] -= 1
            members[bounds[claims[claim]]] = at
            share[at] -= price[claims[claim]]
        share[at] = math.exp(share[at] / _TEMPERATURES[0])

    discount = np.exp(price[:items] / -_TEMPERATURES[0])
    for stage in range(len(_TEMPERATURES)):
        if stage:
            for at in range(len(share)):
                share[at] = max(share[at] ** 2, 1e-100)
            for item in range(items):
                discount[item] = max(discount[item] ** 2, 1e-200)
        for _ in range(_SWEEPS):
            for item in range(items - 1, -1, -1):
                total = 1e-200
                for member in range(bounds[item], bounds[item + 1]):
                    total += share[members[member]]
                factor = 1 / max(total, discount[item])
                discount[item] *= factor
                for member in range(bounds[item], bounds[item + 1]):
                    share[members[member]] *= factor
    return share, claims[:end], starts


@njit(cache=True, nogil=True)
def choose(
    paths: np.ndarray, order: np.ndarray, share: np.ndarray, claims: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take paths in `order` of falling share. Returns which are chosen, and which are worth keeping."""
    items = claims.max() + 1 if len(claims) else 0
    taken, kept_of = np.zeros(items, np.bool_), np.zeros(items, np.int64)
    chosen, kept = np.zeros(len(paths), np.bool_), np.zeros(len(paths), np.bool_)
    least = math.exp(-_BEAM / _TEMPERATURES[-1])
    for at in order:
        free = True
        for claim in range(starts[at], starts[at + 1]):
            free &= not taken[claims[claim]]
        if free:
            for claim in range(starts[at], starts[at + 1]):
                taken[claims[claim]] = True
        track = claims[starts[at]]
        newborn = paths[at].hits == 1 and paths[at].misses == 0
        chosen[at] = free
        close = share[at] > least and kept_of[track] < _MAX_PER_TRACK
        kept[at] = free or newborn or (close and not _is_repeat(paths, kept, at))
        kept_of[track] += kept[at]
    return chosen, kept


@njit(cache=True, nogil=True)
def _is_repeat(paths: np.ndarray, kept: np.ndarray, at: int) -> bool:
    """Whether another first guess at the velocity has led to the same boxes, and is already kept."""
    if not 1 < paths[at].hits <= len(paths[at].box):
        return False
    for step in -1, 1:
        other = at + step
        while 0 <= other < len(paths) and paths[other].track == paths[at].track:
            same = kept[other]
            for age in range(len(paths[at].box)):
                same = same and paths[other].box[age] == paths[at].box[age]
            if same:
                return True
            other += step
    return False


@njit(cache=True, nogil=True)
def agreeing(paths: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Which paths agree with the chosen ones about the oldest frame, which is thereby settled."""
    agrees = np.empty(len(paths), np.bool_)
    first = 0
    while first < len(paths):
        end, settled = first, -1
        while end < len(paths) and paths[end].track == paths[first].track:
            if chosen[end]:
                settled = paths[end].box[0]
            end += 1
        for at in range(first, end):
            agrees[at] = paths[at].box[0] == settled
        first = end
    return agrees
