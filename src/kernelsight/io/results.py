"""The files of a run folder, and its record."""

import json
from pathlib import Path
from typing import Any

from kernelsight.errors import InputError

FORMAT_VERSION = 1
DETECTIONS_FILE, FRAMES_FILE, RUN_FILE = "detections.csv", "frames.csv", "run.json"
TRACKS_FILE, WITHHELD_FILE = "tracks.csv", "below_min_score.csv"
COUNTS_FILE, FLOWS_FILE, COUNTING_FILE = "counts.csv", "flows.csv", "counting.json"
CROSSINGS_FILE = "crossings.csv"
REPORT_FILE, PICTURES_FILE = "report.html", "pictures.zip"
MOT_FILE, VIDEO_FILE = "mot.txt", "annotated.mp4"
CHECKPOINT_FILE = "checkpoint.safetensors"
GEOJSON_FILES = ("detections.geojson", "tracks.geojson")


def read_run(out: str | Path) -> dict[str, Any]:
    """The run.json of a run folder."""
    path = Path(out) / RUN_FILE
    fix = "Give a folder that `kernelsight detect` wrote"
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}). {fix}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error}). {fix}.") from error
    match record:
        case {"format_version": int(version), "kernelsight_version": _} if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has run format {version}, newer than this kernelsight reads ({FORMAT_VERSION}). "
                "Upgrade kernelsight."
            )
        case {"size": None | [int(), int()]}:  # all that a folder made by hand must state
            record = {"scene": "traffic", "inputs": [], "model": {}, "options": {}, "finished": True} | record
            if isinstance(record["options"], dict):
                return record
    raise InputError(f'{path} is not the record of a run, with its "size": [width, height]. {fix}.')
