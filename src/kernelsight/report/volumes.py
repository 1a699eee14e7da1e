"""The report's figures on traffic: counts, flows, vehicles over time and speeds."""

from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from kernelsight.analysis.intervals import Intervals
from kernelsight.report.charts import bar_chart, colour, round_step
from kernelsight.report.timeline import Timeline

_WAYS = ["line", "direction"]
_DIRECTIONS = ["up", "down", "left", "right"]
_HOUR = 3600
_LEAST_FOR_RATE = 300  # seconds
_CHARTED_INTERVALS = range(6, 101)
_MOST_LISTED_INTERVALS = 200
_SPEED_BARS = 24


def count_table(counts: pd.DataFrame, crossings: pd.DataFrame, timeline: Timeline) -> dict[str, Any]:
    """Each line and direction by class, with its hourly rate and spot speeds where they are known."""
    ways = pd.MultiIndex.from_frame(counts[_WAYS].drop_duplicates())
    table = counts.groupby([*_WAYS, "label"])["count"].sum().astype(int).unstack(fill_value=0).reindex(ways)
    table = table[table.sum().sort_values(ascending=False, kind="stable").index]
    more = pd.DataFrame(index=ways)
    if timeline.timed and timeline.duration >= _LEAST_FOR_RATE:
        more["Per hour"] = table.sum(axis=1) * _HOUR / timeline.duration
    if crossings["speed_kmh"].notna().any():
        speeds = crossings.groupby(_WAYS)["speed_kmh"]
        more["Median km/h"], more["85% km/h"] = speeds.median(), speeds.quantile(0.85)
    cells = [["" if np.isnan(value) else f"{value:,.0f}" for value in row] for row in more.to_numpy()]
    return {
        "labels": list(table.columns),
        "more": list(more.columns),
        "rows": list(zip(ways, table.to_numpy().tolist(), cells, strict=True)),
        "totals": table.sum().tolist(),
    }


def interval_table(counts: pd.DataFrame, timeline: Timeline, length: float) -> dict[str, Any] | None:
    """counts.csv by interval, with the busiest hour or interval. None if there is only one."""
    intervals = timeline.split(length)
    edges, table = intervals.edges, _by_interval(counts)
    if len(table) < 2 or len(table) != len(edges) - 1:
        return None
    names = timeline.names(intervals)
    span = round(_HOUR / length) if _HOUR % length == 0 and timeline.duration >= _HOUR else 1
    sums = table.sum(axis=1).rolling(min(span, len(table))).sum().dropna().to_numpy()
    first, last = int(sums.argmax()), min(int(sums.argmax()) + span, len(table))
    partial = (edges[:-1] < timeline.moments[0] - 1e-3) | (
        edges[1:] > timeline.moments[0] + timeline.duration + 0.01 * length
    )
    seen = counts.groupby("start", sort=False)["count"].count() > 0
    numbers = [row if is_seen else None for row, is_seen in zip(table.to_numpy().tolist(), seen, strict=True)]
    rows = list(zip(names, names[1:], partial, numbers, strict=False))
    return {
        "length": timeline.length(length),
        "ways": list(table.columns),
        "rows": rows if len(rows) <= _MOST_LISTED_INTERVALS else [],
        "partial": partial.any(),
        "peak": (sums.max(), timeline.length(span * length), names[first], names[last]),
    }


def line_charts(
    counts: pd.DataFrame, crossings: pd.DataFrame, timeline: Timeline, length: float | None
) -> dict[str, Markup]:
    """Each line's crossings over time, on one scale: by the count's interval if that makes a fair chart."""
    table, lines = _by_interval(counts), counts["line"].unique()
    if length and len(table) in _CHARTED_INTERVALS and len(table) == len(timeline.split(length).edges) - 1:
        intervals = timeline.split(length)
    else:
        intervals = timeline.split_for(len(crossings) // len(lines))
        frames = {way: rows["frame"] for way, rows in crossings.groupby(_WAYS)}
        bars = {way: _histogram(frames.get(way, ()), timeline, intervals) for way in table.columns}
        table = pd.DataFrame(bars)
    top = max(table[line].sum(axis=1).max() for line in lines)
    return {
        line: _over_time(dict(table[line].items()), timeline, intervals, "Vehicles", _DIRECTIONS, top)
        for line in lines
    }


def flow_matrix(flows: pd.DataFrame, lines: list[str]) -> list[tuple[str, list[int]]]:
    """For each origin, the vehicles to each of the lines. Empty if there are none at all."""
    totals = flows.groupby(["origin", "destination"])["count"].sum().astype(int)
    if not totals.sum():
        return []
    return [(origin, [totals.get((origin, destination), 0) for destination in lines]) for origin in lines]


def arrivals_chart(tracks: pd.DataFrame, labels: list[str], timeline: Timeline) -> Markup:
    intervals = timeline.split_for(len(tracks))
    series = {
        label: _histogram(rows["first_frame"], timeline, intervals) for label, rows in tracks.groupby("label")
    }
    return _over_time(series, timeline, intervals, "New tracks", labels)


def speed_figures(tracks: pd.DataFrame, labels: list[str]) -> dict[str, Any] | None:
    tracks = tracks[tracks["speed_kmh"].notna()]
    if tracks.empty:
        return None
    step = round_step(max(tracks["speed_kmh"].quantile(0.99) / _SPEED_BARS, 1))
    bars = int(min(tracks["speed_kmh"].max() // step, _SPEED_BARS)) + 1
    names = [f"{bar * step:g}\N{EN DASH}{(bar + 1) * step:g}" for bar in range(bars)]
    if bars > _SPEED_BARS:
        names[-1] = f"{_SPEED_BARS * step:g}+"
    by_label = dict(list(tracks.groupby("label")["speed_kmh"]))
    series = {
        label: np.bincount((speeds // step).clip(0, bars - 1).astype(int), minlength=bars)
        for label, speeds in by_label.items()
    }
    groups = [*by_label.items(), ("All", tracks["speed_kmh"])][len(by_label) == 1 :]
    return {
        "chart": bar_chart(names, series, "km/h", "Vehicles", colours=_colours(series, labels)),
        "rows": [(name, len(each), each.mean(), *each.quantile([0.5, 0.85])) for name, each in groups],
        "median": tracks["speed_kmh"].median(),
    }


def _by_interval(counts: pd.DataFrame) -> pd.DataFrame:
    slot = pd.factorize(counts["start"], use_na_sentinel=False)[0]
    table = counts.groupby([slot, *_WAYS])["count"].sum().astype(int).unstack(_WAYS, fill_value=0)
    return table[pd.MultiIndex.from_frame(counts[_WAYS].drop_duplicates())]


def _histogram(frames: Any, timeline: Timeline, intervals: Intervals) -> np.ndarray:
    slots = intervals.index(timeline.at(np.asarray(frames, float)))
    return np.bincount(slots, minlength=len(intervals.edges) - 1)


def _colours(series: dict, order: list[str]) -> list[str]:
    """A class or a direction has one colour all through the page."""
    return [colour(order.index(name)) for name in series]


def _over_time(
    series: dict, timeline: Timeline, intervals: Intervals, what: str, order: list[str], top: int = 0
) -> Markup:
    names, y_label = timeline.names(intervals)[:-1], f"{what} in {timeline.length(intervals.length)}"
    return bar_chart(names, series, timeline.axis, y_label, y_top=top, colours=_colours(series, order))
