"""The few pictures that a run keeps, so that its report can be made again without the footage."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile, ZipInfo

import cv2
import numpy as np

from kernelsight.detections import WORKING_POINT, Detections, FrameResult
from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.io.atomic import replacing
from kernelsight.io.results import PICTURES_FILE
from kernelsight.report.page import data_uri, to_jpeg

if TYPE_CHECKING:
    from kernelsight.analysis.detector import Detector
    from kernelsight.traffic.journal import Journal

_INDEX = "index.json"
_MOST_FRAMES = 6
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
    def of(cls, pixels: np.ndarray, frame: int, longest: int = _SAMPLE_PX, label: str = "") -> "Picture":
        size = (pixels.shape[1], pixels.shape[0])
        if max(size) > longest:
            reduced = [max(round(side * longest / max(size)), 1) for side in size]
            pixels = cv2.resize(pixels, reduced, interpolation=cv2.INTER_AREA)
        return cls(frame, to_jpeg(pixels), size, label)

    @property
    def uri(self) -> str:
        return data_uri(self.jpeg, "image/jpeg")

    def with_boxes(self, found: Detections) -> "Picture":
        found = found[found.confidence >= WORKING_POINT]
        rows = zip(found.label.tolist(), found.xyxy.round(1).tolist(), strict=True)
        return replace(self, boxes=[[label, *box] for label, box in rows])

    def pixels(self) -> np.ndarray:
        bgr = cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR)
        return np.asarray(bgr)[..., ::-1].copy()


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
            Picture.of(pixels, entry["frame"], label=label)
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


def run_keeping_pictures(detector: "Detector", frames: Iterable[Frame], out: Path) -> Iterator[FrameResult]:
    """`detector.run` for `write_run`, which also leaves an album in the run folder `out`."""
    album = Album()
    kept: list[Frame] = []
    found: dict[int, Detections] = {}

    def watched() -> Iterator[Frame]:
        stride = 1  # it doubles, so that the kept frames are evenly spread however long the recording is
        for number, frame in enumerate(frames):
            if not album.frames:
                album.frames += _pictures([frame], _SCENE_PX)
            elif number % stride == 0:
                kept.append(frame)
            if len(kept) == 2 * _MOST_FRAMES:
                kept[:], stride = kept[1::2], 2 * stride
            yield frame

    for number, result in enumerate(detector.run(watched())):
        if album.frames and result.index == album.frames[0].frame:
            album.frames[0] = album.frames[0].with_boxes(result.detections)
        elif not result.problem and any(frame.index == result.index for frame in kept):
            found[result.index] = result.detections
        yield result
        if number == 0:  # the folder is now this run's, and an interrupted run keeps its scene
            album.save(out)
    searched = [frame for frame in kept if frame.index in found]
    parts = np.array_split(np.arange(len(searched)), _MOST_FRAMES - 1)
    samples = _pictures([searched[part[-1]] for part in parts if len(part)], _SAMPLE_PX)
    album.frames += [picture.with_boxes(found[picture.frame]) for picture in samples]
    if journal := getattr(detector, "journal", None):
        album.add_journal(journal)
    if album.frames:
        album.save(out)


def _pictures(frames: list[Frame], longest: int) -> list[Picture]:
    pictures = []
    for frame in frames:
        with suppress(InputError):  # the detector reports it
            pictures.append(Picture.of(frame.read(), frame.index, longest))
    return pictures
