"""Many cameras, each into a run folder of its own: one after another, or at once on a cluster."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from kernelsight.analysis.detector import Detector
from kernelsight.cluster import connect, submit
from kernelsight.detections import WORKING_POINT
from kernelsight.errors import InputError
from kernelsight.io.frames import read_frames
from kernelsight.io.results import CHECKPOINT_FILE, read_run
from kernelsight.io.urls import is_url
from kernelsight.jobs.camera import detect_into
from kernelsight.jobs.identity import job_digest


@dataclass(frozen=True)
class Camera:
    """What became of one camera of a batch: the `record` in its run.json, or the `error` that stopped it."""

    out: Path
    record: dict[str, Any] | None = None
    error: str | None = None


def detect_batch(
    out: str | Path,
    make_detector: Callable[[], Detector],
    inputs: Sequence[str | Path],
    *,
    fps: float | None = None,
    min_score: float = WORKING_POINT,
    video: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
    stop: Event | None = None,
) -> Iterator[Camera]:
    """Run each input into a folder of its name within `out`, and yield the cameras as they end.

    A camera that fails does not stop the others. On a second try, finished cameras stay as they are,
    and unfinished ones resume. The workers of a `scheduler` must see the inputs and `out` at the same paths.
    """
    if any(is_url(str(name)) for name in inputs):
        raise InputError("A batch is of files. Give each stream a `kernelsight detect` command of its own.")
    paths = [Path(name).absolute() for name in inputs]
    folders = [Path(out).absolute() / name for name in _names(paths)]
    run = partial(_run, make_detector, fps=fps, min_score=min_score, video=video, overwrite=overwrite)
    stop = stop or Event()
    if scheduler is None:
        yield from (run(*job, stop=stop) for job in zip(paths, folders, strict=True) if not stop.is_set())
        return
    with connect(scheduler) as client:
        jobs = zip(paths, folders, strict=True)
        waiting = {submit(client, partial(run, path, folder)): folder for path, folder in jobs}
        while waiting and not stop.wait(0.1):
            for task in [task for task in waiting if task.done()]:
                folder, failure = waiting.pop(task), task.exception()
                yield Camera(folder, error=repr(failure)) if failure else task.result()


def _names(paths: Sequence[Path]) -> list[Path]:
    """Each input's name, under as many of its folders as it takes to tell it from the others."""
    places = [Path(os.path.normpath(path)) for path in paths]
    parts = [(path if path.is_dir() else path.with_suffix("")).parts[1:] for path in places]
    depths = [1] * len(parts)
    for _ in range(max(map(len, parts), default=0) + 1):
        names = ["-".join(each[-depth:]) for each, depth in zip(parts, depths, strict=True)]
        repeated = [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]
        if not repeated:
            return [Path(name) for name in names]
        depths = [depth + (name.casefold() in repeated) for name, depth in zip(names, depths, strict=True)]
    raise InputError(f"Two cameras would both be named {repeated[0]}. Give each once, or rename one.")


def _run(
    make_detector: Callable[[], Detector], path: Path, out: Path, fps: float | None, **options: Any
) -> Camera:
    try:
        footage, detector = read_frames(path, fps=fps), make_detector()
        digest = job_digest(detector, footage, options["min_score"], detector.source)
        if options["overwrite"] or not _is_done(out, digest):
            detect_into(out, detector, footage, **options)
        return Camera(out, read_run(out))
    except InputError as error:
        return Camera(out, error=str(error))


def _is_done(out: Path, digest: str) -> bool:
    with suppress(InputError):
        record = read_run(out)
        return record["finished"] and record.get("job") == digest and not (out / CHECKPOINT_FILE).exists()
    return False
