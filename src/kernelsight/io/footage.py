"""The footage that a run was made from, found again."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from kernelsight.errors import InputError, InputWarning
from kernelsight.frame import Frame, Header
from kernelsight.io.frames import Recording, read_frames
from kernelsight.io.urls import hide_secrets, is_url


def find_footage(folder: Path, record: dict[str, Any], inputs: Sequence[str | Path] = ()) -> Recording:
    """The `inputs`, or else those of the run's `record`.

    Relative paths in the record are tried from each folder above the run, and then from the current one.
    """
    if not inputs:
        recorded = [str(path) for path in record["inputs"]]
        if url := next(filter(is_url, recorded), None):
            raise InputError(
                f"The footage of {folder} came from {hide_secrets(url)} and was not kept. "
                "If that is a video file, name it or a copy with --input."
            )
        places = ([base / path for path in recorded] for base in (*folder.resolve().parents, Path()))
        inputs = next((paths for paths in places if all(path.exists() for path in paths)), [])
        if not inputs:
            raise InputError(
                f"The footage of {folder} ({', '.join(recorded) or 'not recorded'}) cannot be found. "
                "Name it with --input, once for each file or folder, in playing order."
            )
    footage = read_frames(*inputs, fps=record["options"].get("fps"))
    if footage.live:
        raise InputError(f"{footage.inputs[0]} is live, so it no longer shows the footage of {folder}.")
    size = footage_size(footage)
    if record["size"] and size != tuple(record["size"]):
        width, height = record["size"]
        raise InputError(
            f"{', '.join(footage.inputs)} is not the footage of {folder}, whose frames are "
            f"{width} x {height}. Name the right footage with --input."
        )
    return footage


def first_header(frames: Iterable[Frame]) -> Header | None:
    """That of the first frame that can be read."""
    for frame in frames:
        with suppress(InputError):
            return frame.header()
    return None


def footage_size(frames: Iterable[Frame]) -> tuple[int, int] | None:
    header = first_header(frames)
    return header.size if header else None


def only(frames: Iterable[Frame], indices: Collection[int]) -> Iterator[Frame]:
    """The frames with these indices. Nothing is decoded after the last of them."""
    wanted = set(indices)
    for frame in frames if wanted else ():
        if frame.index in wanted:
            yield frame
            wanted.remove(frame.index)
            if not wanted:
                return
    if wanted:
        warnings.warn(f"The footage ends before frame {min(wanted)}.", InputWarning, stacklevel=2)


def readable(frames: Iterable[Frame]) -> Iterator[tuple[Frame, np.ndarray]]:
    """Frames with their RGB pixels. One that cannot be read is left out with an `InputWarning`."""
    for frame in frames:
        try:
            yield frame, frame.read()
        except InputError as error:
            warnings.warn(str(error), InputWarning, stacklevel=2)
