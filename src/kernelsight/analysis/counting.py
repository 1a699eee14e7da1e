"""Vehicles by line, direction, class and interval, from a finished run."""

import json
import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime, time
from itertools import permutations
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from kernelsight.analysis.crossings import Line, find_crossings
from kernelsight.analysis.duplicates import covered_boxes, duplicate_tracks
from kernelsight.analysis.intervals import Intervals, parse_interval, parse_start
from kernelsight.analysis.paths import Paths, centres, known_frames
from kernelsight.analysis.speeds import Ground, Speeds
from kernelsight.detections import Detections
from kernelsight.errors import InputError
from kernelsight.io import results
from kernelsight.io.atomic import replacing
from kernelsight.io.run import Run
from kernelsight.io.table import to_csv
from kernelsight.io.tracks import track_table

_DEFAULT_INTERVAL = 900.0
_OUTAGE_SECONDS, _OUTAGES_NAMED = 3.0, 10
_MOST_ROWS = 5_000_000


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
    notes = [*_notes_on_run(run)]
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
    crossings = _cross(paths, parsed, times, run.transforms, run.size, from_side)
    if ground:
        speeds = Speeds(
            paths, times, run.transforms, run.size, ground, from_side and ground_points is not None
        )
        ids = paths.boxes.tracker_id[paths.starts]
        tracks["speed_kmh"] = tracks["track_id"].map(pd.Series(speeds.means().round(2), ids))
        position = np.searchsorted(ids, crossings["track_id"])
        crossings["speed_kmh"] = speeds.at(position, crossings["time"].to_numpy()).round(2)

    labels = sorted(set(tracks["label"])) or ["vehicle"]
    ways = [(line.name, direction) for line in parsed for direction in line.directions]
    counts = _tally(crossings, ["line", "direction"], ways, labels, intervals)
    flows = _tally_flows(crossings, parsed, labels, intervals)
    if intervals and len(outages := _outages(run, times)):
        counts, flows = (_emptied(table, intervals, outages) for table in (counts, flows))
        notes.append(_note_on_outages(outages, intervals))
    notes += _notes_on_lines(parsed, crossings, run.size)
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


def _cross(
    paths: Paths,
    lines: list[Line],
    times: np.ndarray,
    transforms: np.ndarray,
    size: tuple[int, int],
    from_side: bool,
) -> pd.DataFrame:
    parts, covered = [], covered_boxes(paths) if from_side else None
    for line in lines:
        found = find_crossings(paths, line, transforms, size)
        if covered is not None:
            found = found[~duplicate_tracks(paths, covered, line)[found["row"]]]
        direction = np.array(line.directions)[found["forward"].to_numpy(int)]
        parts.append(found.assign(line=line.name, direction=direction))
    found = pd.concat(parts).sort_values("frame", kind="stable", ignore_index=True)
    boxes = paths.boxes[found["row"].to_numpy()]
    moment = np.interp(found["frame"], np.arange(len(times)), times) if len(found) else np.nan
    found = found.assign(time=moment, track_id=boxes.tracker_id, label=boxes.label, speed_kmh=np.nan)
    return found[["time", "frame", "line", "direction", "track_id", "label", "x", "y", "speed_kmh"]].copy()


def _tally_flows(
    crossings: pd.DataFrame, lines: list[Line], labels: list[str], intervals: Intervals | None
) -> pd.DataFrame:
    """Each vehicle that crosses more than once goes from its first line to its last."""
    several = crossings[crossings["track_id"].duplicated(keep=False)]
    trips = several.drop_duplicates("track_id").rename(columns={"line": "origin"})
    last = several.drop_duplicates("track_id", keep="last").set_index("track_id")["line"]
    trips = trips.assign(destination=last[trips["track_id"]].to_numpy())
    names, turned = (
        [line.name for line in lines],
        set(trips["origin"][trips["origin"] == trips["destination"]]),
    )
    pairs = [*permutations(names, 2), *((name, name) for name in names if name in turned)]
    return _tally(trips, ["origin", "destination"], pairs, labels, intervals)


def _tally(
    events: pd.DataFrame,
    keys: list[str],
    pairs: Sequence[tuple[str, ...]],
    labels: list[str],
    intervals: Intervals | None,
) -> pd.DataFrame:
    """The events in every interval, for every pair of keys and every label, zeros included."""
    edges = intervals.name(intervals.edges) if intervals else ["", ""]
    kinds = pd.DataFrame([(*pair, label) for pair in pairs for label in labels], columns=[*keys, "label"])
    if len(edges) * len(kinds) > _MOST_ROWS:
        raise InputError(f"That makes a table of over {_MOST_ROWS} rows. Give a longer --interval.")
    table = pd.DataFrame({"start": edges[:-1], "end": edges[1:]}).merge(kinds, how="cross")
    kind = pd.MultiIndex.from_frame(kinds).get_indexer(pd.MultiIndex.from_frame(events[kinds.columns]))
    slot = intervals.index(events["time"].to_numpy()) if intervals else 0
    return table.assign(count=np.bincount(slot * len(kinds) + kind, minlength=len(table)))


def _outages(run: Run, times: np.ndarray) -> np.ndarray:
    """The start and end of each stretch of left-out frames that is too long to follow a vehicle through."""
    ends = np.flatnonzero(np.diff(known_frames(run.transforms), prepend=True, append=True)).reshape(-1, 2)
    spans = times[np.clip(ends - [1, 0], 0, len(times) - 1)]
    return spans[spans[:, 1] - spans[:, 0] > _OUTAGE_SECONDS]


def _emptied(table: pd.DataFrame, intervals: Intervals, outages: np.ndarray) -> pd.DataFrame:
    """No count, instead of 0, for the intervals that lie wholly in an outage."""
    edges = intervals.edges.clip(intervals.first, intervals.last)
    begun = np.searchsorted(outages[:, 0], edges[:-1], "right") - 1
    unseen = (begun >= 0) & (edges[1:] <= outages[begun, 1]) & (edges[:-1] < outages[begun, 1])
    unseen = unseen.repeat(len(table) // len(unseen)) & (table["count"] == 0)
    return table.assign(count=table["count"].astype("Int64").mask(unseen)) if unseen.any() else table


def _note_on_outages(outages: np.ndarray, intervals: Intervals) -> str:
    lengths = outages[:, 1] - outages[:, 0]
    longest = outages[np.sort(np.argsort(-lengths, kind="stable")[:_OUTAGES_NAMED])]
    named = "; ".join(" to ".join(intervals.name(span)) for span in longest)
    others = f"; and {len(outages) - len(longest)} shorter times" if len(outages) > len(longest) else ""
    return (
        f"Nothing was seen for {lengths.sum():.0f} s in all: {named}{others}. Intervals wholly within those "
        "times have no count, and those partly within are too low."
    )


def _notes_on_run(run: Run) -> list[str]:
    notes = []
    if not run.record["finished"]:
        notes.append(f"The run is not finished: only its first {len(run.times)} frames are counted.")
    if not np.isfinite(run.times).any():
        notes.append("The frames have no times, so these are totals. For intervals and speeds, give --fps.")
    elif len(untimed := np.flatnonzero(np.isnan(run.times) & known_frames(run.transforms))):
        notes.append(
            f"{len(untimed)} of {len(run.times)} frames, from frame {untimed[0]} to {untimed[-1]}, have no "
            "time, so their crossings may be in the wrong interval and their speeds wrong. Give --fps."
        )
    if run.record["scene"] == "aerial" and np.isnan(run.transforms).all():
        notes.append("No frame has a transform to frame 0, so the camera is taken to be fixed.")
    if cuts := run.record["options"].get("cuts"):
        notes.append(
            f"The view changed completely at frame {', '.join(map(str, cuts[:_OUTAGES_NAMED]))}. The lines "
            "stay where they were in the picture: if the camera moved, count each part as a run of its own."
        )
    if len(unknown := np.flatnonzero(~known_frames(run.transforms))):
        notes.append(
            f"{len(unknown)} of {len(run.times)} frames, from frame {unknown[0]} to {unknown[-1]}, "
            f"were left out or have no transform to frame 0 (see {results.FRAMES_FILE}). "
            "Vehicles that cross then are missed, unless they were followed from before to after."
        )
    return notes


def _notes_on_lines(lines: list[Line], crossings: pd.DataFrame, size: tuple[int, int]) -> list[str]:
    notes, crossed = [], set(crossings["line"])
    for line in lines:
        if line.name in crossed:
            continue
        ends = line.ends.clip(-(2**30), 2**30).astype(int).tolist()
        if cv2.clipLine((0, 0, size[0] + 1, size[1] + 1), *ends)[0]:
            notes.append(f"Nothing crosses the line {line.name!r}. Check that it lies across the road.")
        else:
            notes.append(
                f"The line {line.name!r} lies outside the frame, and nothing crosses it. "
                f"Give its ends in frame 0's pixels, within {size[0]} x {size[1]}."
            )
    return notes


def _write(folder: Path, counted: Counts, settings: dict[str, Any]) -> None:
    texts = {
        results.COUNTS_FILE: to_csv(counted.counts),
        results.FLOWS_FILE: to_csv(counted.flows),
        results.CROSSINGS_FILE: to_csv(counted.crossings),
        results.TRACKS_FILE: to_csv(counted.tracks),
        results.COUNTING_FILE: json.dumps(settings, indent=2, default=lambda value: value.tolist()) + "\n",
    }
    with ExitStack() as drafts:  # no file is replaced until all are written
        for name, text in texts.items():
            drafts.enter_context(replacing(folder / name)).write_bytes(text.encode())
