"""A finished run as a MOT file, a COCO or YOLO data set, GeoJSON, or an annotated video."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelsight.detections import WORKING_POINT, Detections
from kernelsight.errors import InputError, InputWarning
from kernelsight.frame import Frame
from kernelsight.io import exports, results
from kernelsight.io.atomic import check_target
from kernelsight.io.footage import find_footage, only
from kernelsight.io.frames import Recording, list_folder
from kernelsight.io.geojson import GEOJSON_FILES, write_features
from kernelsight.io.run import Run
from kernelsight.progress import Progress, silent
from kernelsight.report.video import write_annotated_video

DEFAULT_NAMES = {
    "mot": results.MOT_FILE,
    "coco": "coco",
    "yolo": "yolo",
    "geojson": "",
    "video": results.VIDEO_FILE,
}

_DATASET_WRITERS = {"coco": exports.write_coco, "yolo": exports.write_yolo}
_UNTIMED_FPS = 5
_RUN_FILES = (results.RUN_FILE, results.DETECTIONS_FILE, results.FRAMES_FILE)


def export_run(
    out: str | Path,
    format: str,
    target: str | Path | None = None,
    *,
    inputs: Sequence[str | Path] = (),
    min_score: float | None = None,
    frame_step: int = 1,
    images: bool = True,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Path:
    """Write the run in the folder `out` as "mot", "coco", "yolo", "geojson" or "video", and return where.

    Parameters
    ----------
    target : a file, or a folder for a data set or GeoJSON. By default it goes into `out`.
    inputs : the footage, if it is no longer where the run found it.
    min_score : by default 0.5, or the run's own minimum if that is higher.
    frame_step, images : a data set takes one frame in this many, with or without their pictures.
    """
    if format not in DEFAULT_NAMES:
        raise InputError(f"The format is {format!r}. Choose from {', '.join(DEFAULT_NAMES)}.")
    is_dataset = format in _DATASET_WRITERS
    if frame_step < 1:
        raise InputError(f"The frame step is {frame_step}. Give 1 or more.")
    if not is_dataset and (frame_step > 1 or not images):
        raise InputError(f"--frame-step and --no-images are for coco and yolo. Leave them out for {format}.")
    run = Run.open(out)
    if not run.record["finished"]:
        warnings.warn(f"{out} is an unfinished run, so the export ends early.", InputWarning, stacklevel=2)
    target = Path(target or run.folder / DEFAULT_NAMES[format])
    if format == "geojson" and (target.is_file() or target.suffix.lower() in (".geojson", ".json")):
        raise InputError(f"{target} names a file. Give -o a folder for {' and '.join(GEOJSON_FILES)}.")
    if is_dataset:
        _check_folder(target, overwrite)
    else:
        for path in [target / name for name in GEOJSON_FILES] if format == "geojson" else [target]:
            check_target(path, overwrite)
    footage = find_footage(run.folder, run.record, inputs) if images and format != "mot" else None
    if format != "geojson":  # whose own files may lie beside any others
        _protect_sources(target / "images" if is_dataset else target, run, footage)
    boxes = _boxes(run, min_score)

    if is_dataset:
        if run.size is None:
            raise InputError(f"No frame of {out} could be read, so there is nothing to export.")
        # A frame that was not searched would pass for an empty road.
        frames = np.setdiff1d(np.arange(0, len(run.times), frame_step), list(run.problems)).tolist()
        with exports.replacing_dataset(target) as draft:
            if footage:
                frames = exports.write_images(draft, _followed(only(footage, frames), run, progress))
            _DATASET_WRITERS[format](draft, boxes, frames, run.sizes)
    elif footage and format == "geojson":
        write_features(target, run, footage, boxes)
    elif footage:
        _write_video(target, run, footage, boxes, progress)
    else:
        exports.write_mot(target, boxes)
    return target


def _boxes(run: Run, min_score: float | None) -> Detections:
    if min_score is None:
        min_score = max(WORKING_POINT, run.record["options"].get("min_score", 0))
    doubtful = run.detections[run.detections.confidence < WORKING_POINT]
    boxes = Detections.concatenate([run.confirmed, doubtful])
    return boxes[boxes.confidence >= min_score]


def _write_video(path: Path, run: Run, footage: Recording, boxes: Detections, progress: Progress) -> None:
    fps = run.fps or footage.fps
    frames = _followed(only(footage, range(len(run.times))), run, progress)
    if run.fps:
        frames = (replace(frame, time=None) for frame in frames)
    if not fps:
        message = f"The frames have no times, so the video plays {_UNTIMED_FPS} a second. Detect with --fps."
        warnings.warn(message, InputWarning, stacklevel=3)
    write_annotated_video(
        path, frames, boxes, fps or _UNTIMED_FPS, lines=run.lines(), transforms=run.transforms
    )


def _followed(frames: Iterable[Frame], run: Run, progress: Progress) -> Iterator[Frame]:
    for frame in frames:
        progress("Writing frames", frame.index / len(run.times))
        yield frame


def _check_folder(folder: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give -o a folder for the data set.")
    if folder.exists() and list_folder(folder) and not overwrite:
        raise InputError(f"{folder} is not empty. Choose another folder, or write there with --overwrite.")


def _protect_sources(target: Path, run: Run, footage: Recording | None) -> None:
    sources = [run.folder / name for name in _RUN_FILES] + [Path(path) for path in run.record["inputs"]]
    if footage:
        sources += [Path(path) for path in footage.inputs]
        sources += footage.files
    if target.resolve() in {source.resolve() for source in sources}:
        raise InputError(f"{target} is what the export is made from. Give -o another path.")
