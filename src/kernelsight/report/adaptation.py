"""What the traffic detector taught itself, as the report shows it."""

from typing import Any

import pandas as pd

from kernelsight.report.album import Album
from kernelsight.report.charts import line_chart

_FAMILIES = {
    "PHOG-180": "Edges (PHOG-180)",
    "PHOG-360": "Signed edges (PHOG-360)",
    "PHOW-Gray": "Grey texture (PHOW)",
    "PHOW-Color": "Colour texture (PHOW)",
    "GB": "Shape (geometric blur)",
    "Scan": "The scan's features",
}


def weight_figures(album: Album) -> dict[str, Any] | None:
    """A chart for each class, with a family's pyramid levels summed, and every kernel's last weight."""
    by_class: dict[str, dict[int, list[float]]] = {}
    for entry in album.weights:
        for label, weights in entry["by_class"].items():
            by_class.setdefault(label, {})[entry["frame"]] = weights
    if not by_class:
        return None
    families = pd.Series([_FAMILIES.get(name.split()[0], name) for name in album.kernels])
    sums = {
        label: pd.DataFrame(history).groupby(families, sort=False).sum()
        for label, history in by_class.items()
    }
    frames = (0, album.weights[-1]["frame"])
    charts = {}
    for label, table in sums.items():
        series = {family: (table.columns, weights) for family, weights in table.iterrows()}
        charts[label] = line_chart(series, "Frame", "Weight", x_range=frames, y_range=(0, 1), legend=False)
    last = [history[max(history)] for history in by_class.values()]
    rows = list(zip(album.kernels, *last, strict=True))
    return {"charts": charts, "families": list(families.unique()), "last": rows}
