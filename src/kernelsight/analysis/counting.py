"""Vehicles by line, direction, class and interval, from a finished run."""

import json
import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernelsight.analysis.caveats import (
    find_outages,
    note_on_outages,
    notes_on_lines,
    notes_on_run,
)
from kernelsight.analysis.crossings import Line, find_crossings
from kernelsight.analysis.duplicates import covered_boxes, duplicate_tracks
from kernelsight.analysis.intervals import Intervals, parse_interval, parse_start
from kernelsight.analysis.paths import Paths, centres
from kernelsight.analysis.speeds import Ground, Speeds
from kernelsight.analysis.tallies import emptied, tally, tally_flows
from kernelsight.detections import Detections
from kernelsight.errors import InputError
from kernelsight.io import results
from kernelsight.io.atomic import replacing
from kernelsight.io.run import Run
from kernelsight.io.table import to_csv
from kernelsight.io.tracks import track_table

_DEFAULT_INTERVAL = 900.0


@dataclass(frozen=True)
class Counts:
    """The tables that `count` wrote, and `notes` on whatever may make them mislead."""

    counts: pd.DataFrame
    flows: pd.DataFrame
    crossings: pd.DataFrame
    tracks: pd.DataFrame
    notes: list[str]


def count(
    out: str | Path,
    lines: Sequence[Line | str] | Line | str,
    *,
    interval: str | float | None = None,
    start_time: str | datetime | time | None = None,
    fps: float | None = None,
    ground_resolution: float | None = None,
    ground_points: Sequence[Sequence[float]] | np.ndarray | None = None,
) -> Counts:
    """Count the vehicles that cross lines, and write the tables into the run folder `out`.

    Parameters
    ----------
    lines : each a `Line` or "NAME:X1,Y1,X2,Y2", in frame 0's pixels.
    interval : seconds, or text such as "15m", the default. A run without times gives totals.
    start_time : the clock time of the first frame, such as "2026-05-04 07:30" or "07:30".
    fps : frames a second, in place of the run's times.
    ground_resolution : metres in a pixel, for speeds in a view from above. By default the georeference's.
    ground_points : four rows of x, y in pixels and x, y in metres, for speeds in any view.
    """
    parsed = _parse_lines(lines)
    length = _DEFAULT_INTERVAL if interval is None else parse_interval(interval)
    start = None if start_time is None else parse_start(start_time)
    ground = _choose_ground(ground_resolution, ground_points)
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"The frame rate is {fps}. Give --fps a number above 0.")

    run = Run(out, fps)
    if run.size is None:
        raise InputError(f"No frame of the run in {out} could be read. Check its input, and detect again.")
    if fps and run.record.get("live"):
        raise InputError(
            f"{out} is a run of a stream, which skips frames. Leave out --fps: its times are true."
        )
    times = _fill_times(run)
    intervals = Intervals(length, times[0], times[-1], start) if np.isfinite(times).any() else None
    if not intervals and (interval is not None or start is not None or ground):
        raise InputError(
            f"The frames in {out} have no times, which intervals, a start time and speeds need. "
            "Give --fps, or leave those options out to get totals."
        )
    notes = notes_on_run(run)
    if intervals and not ground and (ground_resolution := run.record.get("metres_per_pixel")):
        ground = _georeferenced_ground(run, run.size)
        if not ground:
            ground = Ground.from_resolution(ground_resolution)
            notes.append(
                f"The georeference cannot be read, so speeds take square pixels of {ground_resolution} m."
            )

    boxes = _with_one_class_a_track(run.confirmed)
    paths = Paths.of(boxes, run.transforms)
    tracks = track_table(boxes, centres(boxes, run.transforms), times[boxes.frame])
    from_side = run.record["scene"] != "aerial"
    crossings = _cross(paths, parsed, times, run, from_side)
    if ground:
        speeds = Speeds(
            paths, times, run.transforms, run.sizes, ground, from_side and ground_points is not None
        )
        ids = paths.boxes.tracker_id[paths.starts]
        tracks["speed_kmh"] = tracks["track_id"].map(pd.Series(speeds.means().round(2), ids))
        position = np.searchsorted(ids, crossings["track_id"])
        crossings["speed_kmh"] = speeds.at(position, crossings["time"].to_numpy()).round(2)

    labels = sorted(set(tracks["label"])) or ["vehicle"]
    ways = [(line.name, direction) for line in parsed for direction in line.directions]
    counts = tally(crossings, ["line", "direction"], ways, labels, intervals)
    flows = tally_flows(crossings, parsed, labels, intervals)
    if intervals and len(outages := find_outages(run, times)):
        counts, flows = (emptied(table, intervals, outages) for table in (counts, flows))
        notes.append(note_on_outages(outages, intervals))
    notes += notes_on_lines(parsed, crossings, run.size)
    settings = {
        "lines": [vars(line) for line in parsed],
        "interval": length if intervals else None,
        "start_time": None if start is None else str(start),
        "recorded": intervals and intervals.name(times[[0, -1]]),
        "fps": fps,
        "ground_resolution": ground_resolution,
        "ground_points": None if ground_points is None else np.array(ground_points, float),
        "notes": notes,
    }
    counted = Counts(counts, flows, crossings.round({"time": 3, "frame": 2, "x": 1, "y": 1}), tracks, notes)
    _write(run.folder, counted, settings)
    return counted


def _parse_lines(lines: Sequence[Line | str] | Line | str) -> list[Line]:
    given = [lines] if isinstance(lines, Line | str) else lines
    parsed = [Line.parse(line) if isinstance(line, str) else line for line in given]
    names = [line.name for line in parsed]
    if not names:
        raise InputError("There is no line to count on. Give one, such as --line north:0,280,320,280.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two lines are named {twice[0]!r}. Give each its own name.")
    return parsed


def _choose_ground(
    resolution: float | None, points: Sequence[Sequence[float]] | np.ndarray | None
) -> Ground | None:
    if points is None:
        return None if resolution is None else Ground.from_resolution(resolution)
    if resolution is not None:
        raise InputError("Give either --ground-resolution or --ground-point, not both.")
    return Ground.from_points(points)


def _georeferenced_ground(run: Run, size: tuple[int, int]) -> Ground | None:
    """Better than one resolution, since pixels in degrees or of an oblique view are not square."""
    from kernelsight.io.footage import find_footage
    from kernelsight.io.geojson import first_georeference

    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
    with suppress(InputError):
        if first := first_georeference(find_footage(run.folder, run.record)):
            return Ground.from_points(np.hstack([corners, first[1].metres(corners)]))
    return None


def _fill_times(run: Run) -> np.ndarray:
    """Each frame's time. Frames without one lie evenly between their neighbours."""
    timed = np.flatnonzero(np.isfinite(run.times))
    if not len(timed):
        return run.times
    if (back := np.diff(run.times[timed]) < 0).any():
        raise InputError(
            f"{run.folder / results.FRAMES_FILE}: time runs backwards at frame {timed[back.argmax() + 1]}. "
            "Correct it, or give --fps."
        )
    return np.interp(np.arange(len(run.times)), timed, run.times[timed])


def _with_one_class_a_track(boxes: Detections) -> Detections:
    """In order of frame. Boxes from another tracker may change class on the way: their scores vote."""
    if (np.diff(boxes.frame) < 0).any():
        boxes = boxes[np.argsort(boxes.frame, kind="stable")]
    track, ids = pd.factorize(boxes.tracker_id)
    classes = len(boxes.class_names)
    votes = np.bincount(track * classes + boxes.class_id, boxes.confidence, len(ids) * classes)
    return boxes.replace(class_id=votes.reshape(-1, classes).argmax(1)[track])


def _cross(paths: Paths, lines: list[Line], times: np.ndarray, run: Run, from_side: bool) -> pd.DataFrame:
    parts, covered = [], covered_boxes(paths) if from_side else None
    for line in lines:
        found = find_crossings(paths, line, run.transforms, run.sizes)
        if covered is not None:
            found = found[~duplicate_tracks(paths, covered, line)[found["row"]]]
        direction = np.array(line.directions)[found["forward"].to_numpy(int)]
        parts.append(found.assign(line=line.name, direction=direction))
    found = pd.concat(parts).sort_values("frame", kind="stable", ignore_index=True)
    boxes = paths.boxes[found["row"].to_numpy()]
    moment = np.interp(found["frame"], np.arange(len(times)), times) if len(found) else np.nan
    found = found.assign(time=moment, track_id=boxes.tracker_id, label=boxes.label, speed_kmh=np.nan)
    return found[["time", "frame", "line", "direction", "track_id", "label", "x", "y", "speed_kmh"]].copy()


def _write(folder: Path, counted: Counts, settings: dict[str, Any]) -> None:
    texts = {
        results.COUNTS_FILE: to_csv(counted.counts),
        results.FLOWS_FILE: to_csv(counted.flows),
        results.CROSSINGS_FILE: to_csv(counted.crossings),
        results.TRACKS_FILE: to_csv(counted.tracks),
        results.COUNTING_FILE: json.dumps(settings, indent=2, default=lambda value: value.tolist()) + "\n",
    }
    # No file is replaced until all are written. Another count soon makes them again, so none need be durable.
    with ExitStack() as drafts:
        for name, text in texts.items():
            drafts.enter_context(replacing(folder / name, durable=False)).write_bytes(text.encode())
