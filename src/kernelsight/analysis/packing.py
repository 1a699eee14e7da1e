"""The choice among hypotheses: the best set in which no two share a box or a track."""

import math

import numpy as np
from numba import njit

_TEMPERATURES = (8.0, 4.0, 2.0, 1.0, 0.5)  # each is half the last
_SWEEPS = 8
_BEAM = 8.0  # log odds behind the best, beyond which a hypothesis is dropped
_MAX_PER_TRACK = 16


@njit(cache=True, nogil=True)
def weigh(paths: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each path's share in the linear relaxation, by annealed iterative scaling.

    `paths` are sorted by track, and `counts` has the boxes in each frame of the window. Also returns
    what the paths claim: path i has `claims[starts[i] : starts[i + 1]]`, its track first.
    """
    claims = np.empty(len(paths) * (len(counts) + 1), np.int64)
    starts, share = np.zeros(len(paths) + 1, np.int64), np.empty(len(paths))
    track, end = counts.sum() - 1, 0
    for at, path in enumerate(paths):
        track += at == 0 or path.track != paths[at - 1].track
        claims[end] = track
        end, offset, score = end + 1, 0, 0.0
        for age, count in enumerate(counts):
            if path.box[age] >= 0:
                claims[end] = offset + path.box[age]
                end, score = end + 1, score + path.gain[age]
            offset += count
        starts[at + 1], share[at] = end, math.exp(score / _TEMPERATURES[0])

    # The claimants of each item, as linked lists. A list that repeats its track's adds no constraint.
    head, following = np.full(track + 1, -1), np.empty(end, np.int64)
    owner = np.empty(end, np.int64)
    for at in range(len(paths)):
        for claim in range(starts[at], starts[at + 1]):
            owner[claim], following[claim], head[claims[claim]] = at, head[claims[claim]], claim
    members, bounds, items = np.empty(end, np.uint32), np.zeros(track + 2, np.int64), 0
    for item in range(track, -1, -1):
        claim, filled = head[item], bounds[items]
        while claim >= 0:
            members[filled] = owner[claim]
            claim, filled = following[claim], filled + 1
        if filled > bounds[items]:
            first, last = claims[starts[members[bounds[items]]]], claims[starts[members[filled - 1]]]
            if first != last or item == first:
                items += 1
                bounds[items] = filled

    discount = np.ones(items)
    for stage in range(len(_TEMPERATURES)):
        if stage:
            for at in range(len(share)):
                share[at] = max(share[at] ** 2, 1e-100)
            for item in range(items):
                discount[item] = max(discount[item] ** 2, 1e-200)
        for _ in range(_SWEEPS):
            for item in range(items):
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
        kept[at] = free or newborn or (share[at] > least and kept_of[track] < _MAX_PER_TRACK)
        kept_of[track] += kept[at]
    return chosen, kept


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
