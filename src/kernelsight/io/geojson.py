"""The boxes and tracks of georeferenced footage, as GeoJSON in WGS 84 (RFC 7946)."""

import json
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from kernelsight.detections import UNKNOWN, Detections
from kernelsight.errors import InputError, InputWarning
from kernelsight.io.atomic import replacing
from kernelsight.io.frames import Recording
from kernelsight.io.georeference import Georeference
from kernelsight.io.images import ImageFile, ImageSequence
from kernelsight.io.results import GEOJSON_FILES
from kernelsight.io.run import Run
from kernelsight.io.still import MissingExtraError

_BOXES_AT_ONCE = 20_000
_DECIMALS = 8  # a millimetre
_CORNERS = [0, 1, 0, 3, 2, 3, 2, 1, 0, 1]  # of xyxy, as a closed ring


def write_geojson(out: Path, footage: Recording) -> list[Path]:
    """Write `GEOJSON_FILES` into the run folder `out` and return them, if its footage is georeferenced."""
    try:
        if first_georeference(footage) is None:
            return []
    except MissingExtraError as error:
        warnings.warn(f"No GeoJSON was written. {error}", InputWarning, stacklevel=2)
        return []
    run = Run.open(out)
    return write_features(Path(out), run, footage, run.detections)


def first_georeference(footage: Recording) -> tuple[int, Georeference] | None:
    """The index and georeference of the first frame that can be opened, if it has one."""
    for index, file in enumerate(_files(footage)):
        try:
            georeference = file and file.georeference()
        except MissingExtraError:
            raise
        except InputError:
            continue
        return (index, georeference) if georeference else None
    return None


def write_features(folder: Path, run: Run, footage: Recording, boxes: Detections) -> list[Path]:
    """Write these `boxes` and the run's tracks. Raises `InputError` without a georeference."""
    tracked = run.confirmed
    places = _georeferences(
        run, footage, {*np.unique(boxes.frame).tolist(), *np.unique(tracked.frame).tolist()}
    )
    paths = [folder / name for name in GEOJSON_FILES]
    _write(paths[0], _box_features(boxes, places, run.times))
    _write(paths[1], _track_features(tracked, places, run.times))
    if lost := sorted(set(np.unique(boxes.frame).tolist()) - set(places)):
        message = f"{len(lost)} frames, from frame {lost[0]} on, have neither a georeference nor a transform"
        warnings.warn(
            f"{message}, so their boxes have no geometry in {paths[0]}.", InputWarning, stacklevel=3
        )
    return paths


def _files(footage: Recording) -> Iterator[ImageFile | None]:
    """Each frame's file, up to the first video, for which there is one None."""
    for source in footage.sources:
        if not isinstance(source, ImageSequence):
            yield None
            return
        yield from map(source.file, range(source.frame_count))


def _georeferences(run: Run, footage: Recording, frames: set[int]) -> dict[int, Georeference]:
    """Each frame's own, or else the first frame's through the run's transforms."""
    if (first := first_georeference(footage)) is None:
        raise InputError(
            f"{footage.inputs[0]} has no georeference, which GeoJSON needs. "
            "Detect in GeoTIFF, JPEG 2000 or NITF frames that hold one."
        )
    found = {}
    for index, file in enumerate(islice(_files(footage), len(run.times))):
        with suppress(InputError):
            if index in frames and file and (own := file.georeference()):
                found[index] = own
    transforms, (anchor, georeference) = run.transforms, first
    if run.record["scene"] != "aerial" and np.isnan(transforms).all():  # a fixed camera
        transforms = np.broadcast_to(np.eye(3), transforms.shape)
    for index in frames - set(found):
        if np.isfinite(transforms[[anchor, index]]).all():
            found[index] = georeference.after(np.linalg.solve(transforms[anchor], transforms[index]))
    return found


def _degrees(points: np.ndarray, frame: np.ndarray, places: dict[int, Georeference]) -> np.ndarray:
    """For (boxes, ..., 2) points in the pixels of each box's frame. NaN where its place is unknown."""
    degrees = np.full(points.shape, np.nan)
    order = np.argsort(frame, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(frame[order])) + 1):
        if len(rows) and (place := places.get(frame[rows[0]])):
            for part in np.array_split(rows, len(rows) // _BOXES_AT_ONCE + 1):
                degrees[part] = place.degrees(points[part].reshape(-1, 2)).reshape(-1, *points.shape[1:])
    return degrees


def _continuous(lines: np.ndarray) -> np.ndarray:
    """Rounded, and with longitudes that run on past 180 degrees instead of around the Earth."""
    lines[..., 0] += 360 * np.round((lines[..., :1, 0] - lines[..., 0]) / 360)
    return lines.round(_DECIMALS)


def _box_features(boxes: Detections, places: dict[int, Georeference], times: np.ndarray) -> Iterator[str]:
    for start in range(0, len(boxes), _BOXES_AT_ONCE):
        part = boxes[start : start + _BOXES_AT_ONCE]
        rings = _continuous(_degrees(part.xyxy[:, _CORNERS].reshape(-1, 5, 2), part.frame, places))
        first, second = rings[:, 1] - rings[:, 0], rings[:, 2] - rings[:, 1]
        clockwise = first[:, 0] * second[:, 1] < first[:, 1] * second[:, 0]
        rings[clockwise] = rings[clockwise, ::-1]
        columns = (part.frame, times[part.frame], part.label, part.confidence, part.tracker_id, part.moving)
        rows = zip(*(c.tolist() for c in (rings, np.isfinite(rings).all((1, 2)), *columns)), strict=True)
        for ring, placed, frame, time, label, score, track, moving in rows:
            yield _feature(
                {"type": "Polygon", "coordinates": [ring]} if placed else None,
                frame=frame,
                time=_seconds(time),
                label=label,
                score=score,
                track_id=None if track == UNKNOWN else track,
                moving=None if moving == UNKNOWN else moving,
            )


def _track_features(boxes: Detections, places: dict[int, Georeference], times: np.ndarray) -> Iterator[str]:
    centres = _degrees(boxes.centre, boxes.frame, places)
    order = np.lexsort((boxes.frame, boxes.tracker_id))
    order = order[np.isfinite(centres).all(1)[order]]
    for rows in np.split(order, np.flatnonzero(np.diff(boxes.tracker_id[order])) + 1):
        if len(rows) > 1:
            first, last = boxes.frame[rows[[0, -1]]].tolist()
            yield _feature(
                {"type": "LineString", "coordinates": _continuous(centres[rows]).tolist()},
                track_id=int(boxes.tracker_id[rows[0]]),
                label=boxes.class_names[boxes.class_id[rows[0]]],
                first_frame=first,
                last_frame=last,
                first_time=_seconds(times[first].item()),
                last_time=_seconds(times[last].item()),
                boxes=len(rows),
            )


def _seconds(time: float) -> float | None:
    return None if math.isnan(time) else round(time, 3)


def _feature(geometry: dict[str, Any] | None, **properties: Any) -> str:
    return json.dumps({"type": "Feature", "geometry": geometry, "properties": properties})


def _write(path: Path, features: Iterable[str]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        file.writelines(f"{',' if number else ''}\n{text}" for number, text in enumerate(features))
        file.write("\n]}\n")
