"""Charts as inline SVG. The plot stretches with the page, and its text keeps its size."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from kernelsight.report.page import render

PALETTE = ("#2f7ed8", "#f28e2b", "#2ca58d", "#e0527a", "#8e6bd1", "#d4b106", "#35b6d9", "#9c6b4e", "#7f8c9a")
_MOST_TICKS = 5

Range = tuple[float, float]


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def line_chart(
    series: Mapping[str, tuple[ArrayLike, ArrayLike]],
    x_label: str,
    y_label: str,
    *,
    x_range: Range | None = None,
    y_range: Range | None = None,
    legend: bool = True,
) -> Markup:
    """A line for each name's x and y. By default the axes span the data, and y starts at 0."""
    curves = [np.column_stack([np.asarray(x, float), np.asarray(y, float)]) for x, y in series.values()]
    curves = [curve[np.isfinite(curve).all(1)] for curve in curves]
    points = np.vstack([np.empty((0, 2)), *curves])
    x_range = x_range or ((points[:, 0].min(), points[:, 0].max()) if len(points) else (0, 1))
    y_range = y_range or (points[:, 1].min(initial=0), _round_up(points[:, 1].max(initial=0)))
    across, up = _percent(x_range), _percent(y_range)
    lines = [" ".join(f"{across(x):.2f},{100 - up(y):.2f}" for x, y in curve.tolist()) for curve in curves]
    marks = {"lines": lines, "bars": [], "legend": legend and len(series) > 1, "colour": colour}
    return _chart(list(series), _ticks(x_range), _ticks(y_range), x_label, y_label, **marks)


def bar_chart(
    names: Sequence[str],
    series: Mapping[str, ArrayLike],
    x_label: str,
    y_label: str,
    *,
    y_top: float | None = None,
    colours: Sequence[str] = (),
) -> Markup:
    """A bar for each of `names`, stacked from the series. Of many bars, only a few are named on the axis."""
    values = np.array([np.asarray(each) for each in series.values()]).reshape(len(series), len(names))
    tops = values.cumsum(0)
    whole = values.dtype.kind in "iu"
    y_range = (0, _round_up(y_top or tops.max(initial=0), whole))
    up, slot = _percent(y_range), 100 / max(len(names), 1)
    width = min(0.84 * slot, 16)
    labels = list(series)
    bars = [
        {
            "series": row,
            "box": ((at + 0.5) * slot - width / 2, 100 - up(tops[row, at]), width, up(values[row, at])),
            "tip": f"{names[at]}, {labels[row]}: {values[row, at]:g}",
        }
        for row, at in np.argwhere(values > 0).tolist()
    ]
    every = max(math.ceil(len(names) / _MOST_TICKS), 1)
    x_ticks = [((at + 0.5) * slot, names[at]) for at in range(0, len(names), every)]
    marks = {
        "lines": [],
        "bars": bars,
        "legend": len(series) > 1,
        "colour": colours.__getitem__ if colours else colour,
    }
    return _chart(labels, x_ticks, _ticks(y_range, whole), x_label, y_label, **marks)


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= least * (1 - 1e-9))


def _chart(
    names: list[str], x_ticks: list, y_ticks: list, x_label: str, y_label: str, **marks: Any
) -> Markup:
    axes = {"x_ticks": x_ticks, "y_ticks": y_ticks, "x_label": x_label, "y_label": y_label}
    return render("chart.html", names=names, **axes, **marks)


def _percent(span: Range) -> Callable[[float], float]:
    return lambda value: 100 * (value - span[0]) / (span[1] - span[0] or 1)


def _step(span: Range, whole: bool) -> float:
    return max(round_step((span[1] - span[0] or 1) / _MOST_TICKS), whole)


def _round_up(top: float, whole: bool = False) -> float:
    step = _step((0, top), whole)
    return max(math.ceil(top / step - 1e-9), 1) * step


def _ticks(span: Range, whole: bool = False) -> list[tuple[float, str]]:
    step, place = _step(span, whole), _percent(span)
    multiples = range(math.ceil(span[0] / step - 1e-9), math.floor(span[1] / step + 1e-9) + 1)
    return [(place(each * step), f"{each * step:,.10g}") for each in multiples]
