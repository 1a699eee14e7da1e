"""Labelled clips: folders with frames or a video, and truth.csv."""

from dataclasses import dataclass
from pathlib import Path

from kernelsight.detections import Detections
from kernelsight.errors import InputError
from kernelsight.io.boxes import read_boxes
from kernelsight.io.frames import Recording, list_folder, read_frames

TRUTH_FILE = "truth.csv"


@dataclass(frozen=True)
class Clip:
    name: str
    frames: Recording
    truth: Detections


def find_clips(*paths: str | Path) -> list[Clip]:
    """Open each path as a labelled clip, or as a folder of them in natural order."""
    folders = [folder for path in paths for folder in _clip_folders(Path(path))]
    # A clip that is named twice would end up on both sides of a validation split.
    return [_open_clip(folder) for folder in {folder.resolve(): folder for folder in folders}.values()]


def _clip_folders(path: Path) -> list[Path]:
    if (path / TRUTH_FILE).is_file():
        return [path]
    folders = (
        [entry for entry in list_folder(path) if (entry / TRUTH_FILE).is_file()] if path.is_dir() else []
    )
    if not folders:
        cause = "holds no labelled clip" if path.exists() else "does not exist"
        raise InputError(
            f"{path} {cause}. Give a folder with frames or a video and {TRUTH_FILE}, or a folder of those."
        )
    return folders


def _open_clip(folder: Path) -> Clip:
    frames, truth = read_frames(folder), read_boxes(folder / TRUTH_FILE)
    last = truth.frame.max(initial=0)
    if frames.frame_count is not None and last >= frames.frame_count:
        raise InputError(
            f"{folder / TRUTH_FILE} has boxes in frame {last}, but the clip ends at frame "
            f"{frames.frame_count - 1}. Number the frames from 0 in playing order, or add the missing ones."
        )
    return Clip(folder.resolve().name, frames, truth)
