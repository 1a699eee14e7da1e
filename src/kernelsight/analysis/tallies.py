"""Crossings added up by interval, into the tables of counts and flows."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pandas as pd

from kernelsight.analysis.crossings import Line
from kernelsight.analysis.intervals import Intervals
from kernelsight.errors import InputError

_MOST_ROWS = 5_000_000


def tally_flows(
    crossings: pd.DataFrame, lines: list[Line], labels: list[str], intervals: Intervals | None
) -> pd.DataFrame:
    """Each vehicle that crosses more than once goes from its first line to its last."""
    several = crossings[crossings["track_id"].duplicated(keep=False)]
    trips = several.drop_duplicates("track_id").rename(columns={"line": "origin"})
    last = several.drop_duplicates("track_id", keep="last").set_index("track_id")["line"]
    trips = trips.assign(destination=last[trips["track_id"]].to_numpy())
    names = [line.name for line in lines]
    turned = set(trips["origin"][trips["origin"] == trips["destination"]])
    pairs = [*permutations(names, 2), *((name, name) for name in names if name in turned)]
    return tally(trips, ["origin", "destination"], pairs, labels, intervals)


def tally(
    events: pd.DataFrame,
    keys: list[str],
    pairs: Sequence[tuple[str, ...]],
    labels: list[str],
    intervals: Intervals | None,
) -> pd.DataFrame:
    """The events in every interval, for every pair of keys and every label, zeros included."""
    edges = intervals.name(intervals.edges) if intervals else ["", ""]
    kinds = [(*pair, label) for pair in pairs for label in labels]
    if len(edges) * len(kinds) > _MOST_ROWS:
        raise InputError(f"That makes a table of over {_MOST_ROWS} rows. Give a longer --interval.")
    names, number_of = [*keys, "label"], {kind: number for number, kind in enumerate(kinds)}
    kind = np.array([number_of[row] for row in zip(*(events[n].tolist() for n in names), strict=True)], int)
    slot = intervals.index(events["time"].to_numpy()) if intervals else 0
    spans = {"start": edges[:-1], "end": edges[1:]}
    table = {name: np.array(times, object).repeat(len(kinds)) for name, times in spans.items()}
    table |= zip(
        names, np.tile(np.array(kinds, object).reshape(-1, len(names)).T, len(edges) - 1), strict=True
    )
    counts = np.bincount(slot * len(kinds) + kind, minlength=(len(edges) - 1) * len(kinds))
    return pd.DataFrame(table | {"count": counts})


def emptied(table: pd.DataFrame, intervals: Intervals, outages: np.ndarray) -> pd.DataFrame:
    """No count, instead of 0, for the intervals that lie wholly in an outage."""
    edges = intervals.edges.clip(intervals.first, intervals.last)
    begun = np.searchsorted(outages[:, 0], edges[:-1], "right") - 1
    unseen = (begun >= 0) & (edges[1:] <= outages[begun, 1]) & (edges[:-1] < outages[begun, 1])
    unseen = unseen.repeat(len(table) // len(unseen)) & (table["count"] == 0)
    return table.assign(count=table["count"].astype("Int64").mask(unseen)) if unseen.any() else table
