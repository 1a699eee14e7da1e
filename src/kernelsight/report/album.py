"""The few pictures that a run keeps, so that its report can be made again without the footage."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np

from kernelsight.detections import WORKING_POINT, FrameResult
from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.io.atomic import replacing
from kernelsight.io.jpeg import from_jpeg, to_jpeg
from kernelsight.io.results import PICTURES_FILE
from kernelsight.parallel import worker_threads
from kernelsight.report.page import image_uri
from kernelsight.state import State

if TYPE_CHECKING:
    from kernelsight.traffic.journal import Journal

_INDEX = "index.json"
_MOST_FRAMES = 6
_LARGE_FRAMES_A_PICTURE = 40  # decoding one again in colour can take as long as searching it
_SCENE_PX, _SAMPLE_PX = 1920, 1280


@dataclass(frozen=True)
class Picture:
    """A JPEG of a frame, or of a labelled patch from it.

    Attributes
    ----------
    size : width and height before reducing.
    boxes : label, left, top, right and bottom of each confirmed detection.
    """

    frame: int
    jpeg: bytes
    size: tuple[int, int]
    label: str = ""
    boxes: list[list] = field(default_factory=list)

    @classmethod
    def of(cls, frame: Frame, longest: int = _SAMPLE_PX, label: str = "") -> "Picture":
        return cls(frame.index, to_jpeg(frame.reduced(longest)), frame.header().size, label)

    @property
    def uri(self) -> str:
        return image_uri(self.jpeg)

    def pixels(self) -> np.ndarray:
        return from_jpeg(self.jpeg)


@dataclass
class Album:
    """The contents of pictures.zip.

    Attributes
    ----------
    frames : the first frame that could be read, and a few more spread over the run.
    patches, weights : from the journal of adaptation. `kernels` names the weights.
    """

    frames: list[Picture] = field(default_factory=list)
    patches: list[Picture] = field(default_factory=list)
    weights: list[dict] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)

    def add_journal(self, journal: "Journal") -> None:
        from kernelsight.traffic.samples import KERNEL_NAMES

        self.weights, self.kernels = journal.weights, KERNEL_NAMES
        self.patches = [
            Picture.of(Frame.from_array(pixels, entry["frame"]), label=label)
            for entry in journal.patches
            for label, pixels in zip(entry["labels"], entry["pixels"], strict=True)
        ]

    def save(self, out: Path) -> None:
        index: dict[str, Any] = {"weights": self.weights, "kernels": self.kernels}
        with replacing(out / PICTURES_FILE) as draft, ZipFile(draft, "w") as archive:
            for kind, pictures in (("frames", self.frames), ("patches", self.patches)):
                index[kind] = [{k: v for k, v in vars(each).items() if k != "jpeg"} for each in pictures]
                for number, picture in enumerate(pictures):
                    archive.writestr(ZipInfo(f"{kind}/{number}.jpg"), picture.jpeg)  # undated, so runs repeat
            archive.writestr(ZipInfo(_INDEX), json.dumps(index))

    @classmethod
    def load(cls, out: Path) -> "Album":
        """An empty album if the run kept none."""
        path = out / PICTURES_FILE
        if not path.exists():
            return cls()
        try:
            with ZipFile(path) as archive:
                index = json.loads(archive.read(_INDEX))
                frames, patches = (
                    [
                        Picture(jpeg=archive.read(f"{kind}/{number}.jpg"), **entry)
                        for number, entry in enumerate(index[kind])
                    ]
                    for kind in ("frames", "patches")
                )
            return cls(frames, patches, index["weights"], index["kernels"])
        except (OSError, BadZipFile, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} cannot be read ({error}). Copy it again, or delete it for a report without pictures."
            ) from error


class Photographer:
    """Chooses an album's frames while a detector runs: the first, and others evenly spread however long
    the recording turns out to be. Some may be dropped again, so they are read as late as possible.

    `see` may be called by a thread that reads ahead of the one that calls `note` and `album`.
    """

    def __init__(self, frame_count: int | None) -> None:
        self._count = frame_count or 0
        self._scene: list[Picture] = []
        self._kept: dict[int, Frame | Picture | None] = {}
        self._boxes: dict[int, list[list]] = {}
        self._stride = max(self._count // (_MOST_FRAMES - 1), 1)

    def see(self, frame: Frame) -> None:
        if not self._scene:
            self._scene = list(filter(None, [_picture(frame, _SCENE_PX)]))
            if any(max(each.size) > _SCENE_PX for each in self._scene):
                self._stride = max(self._stride, min(self._count - 1, _LARGE_FRAMES_A_PICTURE))
        elif frame.index % self._stride == 0:
            self._kept[frame.index] = frame
        if len(self._kept) == 2 * _MOST_FRAMES:
            self._kept, self._stride = dict(list(self._kept.items())[1::2]), 2 * self._stride

    def note(self, result: FrameResult) -> None:
        wanted = [*self._kept, *(picture.frame for picture in self._scene)]
        if not result.problem and result.index in wanted:
            found = result.detections[result.detections.confidence >= WORKING_POINT]
            rows = zip(found.label.tolist(), found.xyxy.round(1).tolist(), strict=True)
            self._boxes[result.index] = [[label, *box] for label, box in rows]
            self._boxes = {index: boxes for index, boxes in self._boxes.items() if index in wanted}

    def album(self) -> Album:
        searched = [frame for index, frame in list(self._kept.items()) if index in self._boxes]
        parts = np.array_split(np.arange(len(searched)), _MOST_FRAMES - 1)
        samples = _pictures([searched[part[-1]] for part in parts if len(part)])
        return Album([replace(each, boxes=self._boxes.get(each.frame, [])) for each in self._scene + samples])

    def get_state(self) -> State:
        kept = _pictures(self._kept.values())
        self._kept |= {picture.frame: picture for picture in kept}
        pictures = [vars(each) | {"jpeg": np.frombuffer(each.jpeg, np.uint8)} for each in self._scene + kept]
        boxes = list(self._boxes.items())
        return {"pictures": pictures, "kept": list(self._kept), "boxes": boxes, "stride": self._stride}

    def set_state(self, state: State) -> None:
        pictures = [Picture(**each | {"jpeg": each["jpeg"].tobytes()}) for each in state["pictures"]]
        self._scene, self._boxes, self._stride = pictures[:1], dict(state["boxes"]), state["stride"]
        self._kept = dict.fromkeys(state["kept"]) | {picture.frame: picture for picture in pictures[1:]}


def _pictures(frames: Iterable[Frame | Picture | None]) -> list[Picture]:
    with worker_threads() as pool:
        return list(filter(None, pool.map(_picture, frames)))


def _picture(frame: Frame | Picture | None, longest: int = _SAMPLE_PX) -> Picture | None:
    if not isinstance(frame, Frame):
        return frame
    with suppress(InputError):  # the detector reports it
        return Picture.of(frame, longest)
    return None
