"""report.html: what a run saw and counted, on one page."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from kernelsight.analysis.paths import centres
from kernelsight.detections import WORKING_POINT, Detections
from kernelsight.io import results
from kernelsight.io.boxes import read_boxes
from kernelsight.io.run import Run
from kernelsight.io.tracks import track_table
from kernelsight.parallel import worker_threads
from kernelsight.report import volumes
from kernelsight.report.adaptation import weight_figures
from kernelsight.report.album import Album
from kernelsight.report.charts import colour
from kernelsight.report.page import image_uri, write_page
from kernelsight.report.scene import Backdrop, density_map, trails
from kernelsight.report.timeline import Timeline

_EXCERPTS, _EXCERPT_BYTES = 24, 2**19
_NOT_COUNTED: dict[str, Any] = {"lines": [], "notes": []} | dict.fromkeys(
    ("interval", "start_time", "recorded", "fps", "ground_resolution", "ground_points")
)


def write_report(out: str | Path) -> Path:
    """Write report.html into the run folder `out`, from that folder alone, and return its path."""
    run = Run.open(out)
    counting, album = _NOT_COUNTED | (run.counting() or {}), Album.load(run.folder)
    timeline = Timeline.of(run.times, counting["start_time"])
    with worker_threads() as pool:  # the pictures are joined while the tables are read
        backdrop = run.size and pool.submit(Backdrop.of, album.frames, run.size, run.transforms)
        tracks, counted = _tracks(run), _counted(run, counting, timeline)
        boxes, excerpts = _boxes_to_draw(run)
        drawn = trails(boxes, run.transforms, tracks)
    moving = tracks[tracks["direction"] != ""]
    pictured = (label for picture in album.frames for label, *_ in picture.boxes)
    labels = list(dict.fromkeys([*tracks["label"].value_counts().index, *pictured]))
    write_page(
        run.folder / results.REPORT_FILE,
        "run.html",
        script="line_tool.js" if run.size else None,
        inputs=[Path(str(path)).name or path for path in run.record["inputs"] or [run.folder.resolve()]],
        record=run.record,
        frames=len(run.times),
        counting=counting,
        timeline=timeline,
        colour=colour,
        labels=labels,
        tracks=len(tracks),
        moving=moving["label"].value_counts().to_dict(),
        arrivals=volumes.arrivals_chart(moving, labels, timeline) if len(moving) else None,
        counted=counted,
        speeds=volumes.speed_figures(moving, labels),
        scene=backdrop and _scene(run, backdrop.result(), boxes, counting),
        trails=drawn,
        excerpts=excerpts,
        album=album,
        weights=weight_figures(album),
        left_out=list(run.problems.items()),
    )
    return run.folder / results.REPORT_FILE


def _counted(run: Run, counting: dict[str, Any], timeline: Timeline) -> dict[str, Any] | None:
    counts, crossings, flows = run.counts(), run.crossings(), run.flows()
    if counts is None or crossings is None or flows is None or counts.empty:
        return None
    length, lines = counting["interval"], list(counts["line"].unique())
    return {
        "lines": counts.groupby("line", sort=False)["count"].sum().astype(int).to_dict(),
        "table": volumes.count_table(counts, crossings, timeline),
        "intervals": length and volumes.interval_table(counts, timeline, length),
        "charts": volumes.line_charts(counts, crossings, timeline, length),
        "flows": volumes.flow_matrix(flows, lines),
    }


def _tracks(run: Run) -> pd.DataFrame:
    tracks = run.tracks()
    if tracks is not None and len(tracks):
        return tracks
    boxes = run.confirmed  # boxes from elsewhere may lack track ids
    return track_table(boxes, centres(boxes, run.transforms), run.times[boxes.frame])


def _scene(run: Run, backdrop: Backdrop, boxes: Detections, counting: dict[str, Any]) -> dict[str, Any]:
    lines = [{"name": name, "ends": ends} for name, ends in run.lines().items()]
    tool = {"box": backdrop.box, "folder": str(run.folder.resolve()), "lines": lines}
    return {
        "box": backdrop.box,
        "picture": image_uri(backdrop.jpeg),
        "density": image_uri(density_map(backdrop, boxes, run.transforms)) if len(boxes) else None,
        "tool": tool | {"options": _count_options(counting)},
    }


def _boxes_to_draw(run: Run) -> tuple[Detections, int]:
    """The confirmed boxes and 0 or, of a long run, those of some stretches and the number of those."""
    path = run.folder / results.DETECTIONS_FILE
    if path.stat().st_size <= _EXCERPTS * _EXCERPT_BYTES:
        return run.confirmed, 0
    with path.open("rb") as whole, TemporaryDirectory() as folder:
        excerpts = Path(folder) / path.name
        with excerpts.open("wb") as file:
            for number in range(_EXCERPTS):
                whole.seek(number * path.stat().st_size // _EXCERPTS)
                text = whole.read(_EXCERPT_BYTES)
                file.write(text[text.find(b"\n") + 1 if number else 0 : text.rfind(b"\n") + 1])
        boxes = read_boxes(excerpts)
    return boxes[(boxes.confidence >= WORKING_POINT) & (boxes.frame < len(run.times))], _EXCERPTS


def _count_options(counting: dict[str, Any]) -> list[str]:
    """The last count's options, which the next one keeps."""
    words = []
    if seconds := counting["interval"]:
        words += ["--interval", f"{seconds:.12g}s" if seconds % 60 else f"{seconds // 60:.0f}m"]
    for name in ("start_time", "fps", "ground_resolution"):
        if counting[name] is not None:
            words += [f"--{name.replace('_', '-')}", str(counting[name])]
    for point in counting["ground_points"] or []:
        words += ["--ground-point", "{:.12g},{:.12g}:{:.12g},{:.12g}".format(*point)]
    return words
