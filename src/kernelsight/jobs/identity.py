"""Whether a run folder holds the same job, and may so be resumed."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress

from kernelsight.analysis.detector import Detector
from kernelsight.errors import InputError
from kernelsight.io.model_file import read_model_file
from kernelsight.io.results import CHECKPOINT_FILE, read_run
from kernelsight.io.run_writer import RunWriter
from kernelsight.io.urls import is_url
from kernelsight.jobs.player import Playable
from kernelsight.state import State

_IDENTIFYING_BYTES = 2**20


def job_digest(detector: Detector, footage: Playable, min_score: float, model: dict[str, str]) -> str:
    """Equal for jobs with equal results. It survives a move of the footage, and reads little of it.

    `model` is the `source` of the detector that began the job.
    """
    files = [(path.name, path.stat().st_size) for path in footage.files if path.exists()]
    urls = list(filter(is_url, footage.inputs))
    terms = [detector.scene, model.get("sha256"), detector.options, min_score, footage.given_fps]
    digest = hashlib.sha256(json.dumps([*terms, files or footage.inputs, urls], default=float).encode())
    for path in footage.files[:1]:
        with suppress(OSError), path.open("rb") as file:  # the detector reports an unreadable file
            digest.update(file.read(_IDENTIFYING_BYTES))
    return digest.hexdigest()


def checkpoint_of(writer: RunWriter, digest: Callable[[dict], str], overwrite: bool) -> State | None:
    """The job is also the same if --save-model has since put what it learned in the place of --model."""
    if not (path := writer.out / CHECKPOINT_FILE).exists():
        return None
    try:
        record = read_run(writer.out)
        if record.get("job") == digest(record["model"]):
            state = read_model_file(path, "checkpoint", "kernelsight detect")
            same_models = record["model"].get("sha256"), *state["made"]["models"]
            if writer.about["model"].get("sha256") in same_models:
                writer.check(state["writer"])
                writer.about |= {"model": record["model"], "job": record["job"]}
                return state
    except InputError as error:
        if not overwrite:
            raise InputError(f"{error} Or start the run again with --overwrite.") from error
    return None
