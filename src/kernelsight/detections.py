"""Boxes as columns, for one frame or a whole recording."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from kernelsight.errors import InputError, InputWarning

if TYPE_CHECKING:
    import supervision

WORKING_POINT = 0.5
UNKNOWN = -1

_COLUMNS = ("xyxy", "frame", "confidence", "class_id", "tracker_id", "moving", "angle")


class Detections:
    """Detected or labelled boxes. A scalar given for a column applies to every box.

    Attributes
    ----------
    xyxy : (n, 4) left, top, right and bottom edges in source pixels. Pixel 0 spans 0 to 1.
    frame : (n,) frame index.
    confidence : (n,) score in 0..1.
    class_id : (n,) position in `class_names`.
    tracker_id : (n,) track, or -1 where unknown.
    moving : (n,) 1 or 0, or -1 where unknown.
    angle : (n,) degrees clockwise from +x, or NaN where unknown.
    """

    def __init__(
        self,
        xyxy: ArrayLike = (),
        *,
        frame: ArrayLike = 0,
        confidence: ArrayLike = 1.0,
        class_id: ArrayLike = 0,
        class_names: Sequence[str] = ("vehicle",),
        tracker_id: ArrayLike = UNKNOWN,
        moving: ArrayLike = UNKNOWN,
        angle: ArrayLike = np.nan,
    ) -> None:
        self.xyxy = np.asarray(xyxy, dtype=np.float64).reshape(-1, 4)
        count = len(self.xyxy)
        self.frame = _column(count, frame, np.int64)
        self.confidence = _column(count, confidence, np.float64)
        self.class_id = _column(count, class_id, np.int64)
        self.class_names = tuple(class_names)
        self.tracker_id = _column(count, tracker_id, np.int64)
        self.moving = _column(count, moving, np.int8)
        self.angle = _column(count, angle, np.float64)

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        if not parts:
            return cls()
        names = list(dict.fromkeys(name for part in parts for name in part.class_names))
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS}
        columns["class_id"] = np.concatenate(
            [np.array([names.index(name) for name in part.class_names], int)[part.class_id] for part in parts]
        )
        return cls(**columns, class_names=names)

    @classmethod
    def from_supervision(
        cls, boxes: "supervision.Detections", class_names: Sequence[str] | None = None
    ) -> "Detections":
        """Labels come from `data["class_name"]`, or from `class_names` by class id, or are "vehicle"."""
        columns = {name: getattr(boxes, name) for name in ("confidence", "class_id", "tracker_id")}
        columns |= {name: boxes.data.get(name) for name in ("frame", "moving", "angle")}
        names = list(class_names or boxes.metadata.get("class_names", ()))
        if "class_name" in boxes.data:
            labels = [str(label) for label in boxes.data["class_name"]]
            names = list(dict.fromkeys(names + labels))
            columns["class_id"] = [names.index(label) for label in labels]
        elif not names:
            columns["class_id"] = None
        elif boxes.class_id is not None and not np.isin(boxes.class_id, range(len(names))).all():
            raise InputError(f"Some class ids lie beyond the {len(names)} class names. Name them all.")
        known = {name: column for name, column in columns.items() if column is not None}
        return cls(np.array(boxes.xyxy), class_names=names or ("vehicle",), **known)

    def to_supervision(self) -> "supervision.Detections":
        """`frame`, `moving`, `angle` and `class_name` go into `data`, `class_names` into `metadata`."""
        try:
            import supervision
        except ImportError as error:
            raise ImportError("This needs supervision. Run: pip install supervision") from error
        own = self.replace(xyxy=self.xyxy.copy())
        return supervision.Detections(
            own.xyxy,
            confidence=own.confidence,
            class_id=own.class_id,
            tracker_id=own.tracker_id,
            data={"class_name": own.label, "frame": own.frame, "moving": own.moving, "angle": own.angle},
            metadata={"class_names": own.class_names},
        )

    def columns(self) -> dict[str, Any]:
        """The constructor's arguments, which are also the saved state."""
        return {name: getattr(self, name) for name in _COLUMNS} | {"class_names": list(self.class_names)}

    def replace(self, **columns: Any) -> "Detections":
        return Detections(**self.columns() | columns)

    @property
    def label(self) -> np.ndarray:
        return np.array(self.class_names, dtype=str)[self.class_id]

    @property
    def centre(self) -> np.ndarray:
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    @property
    def size(self) -> np.ndarray:
        """(n, 2) width and height."""
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: Any) -> "Detections":
        return self.replace(**{name: getattr(self, name)[rows] for name in _COLUMNS})

    def __repr__(self) -> str:
        return f"<Detections: {len(self)} boxes of {', '.join(self.class_names)}>"


def _column(count: int, values: ArrayLike, dtype: type) -> np.ndarray:
    """Three times as quick as `np.full`."""
    column: np.ndarray = np.empty(count, dtype)
    column[:] = values
    return column


@dataclass(frozen=True)
class FrameResult:
    """All that a detector has to say about one frame.

    Attributes
    ----------
    transform : (3, 3) homography from this frame's pixels to frame 0's, or None where unknown.
    size : width and height, or None if the frame could not be read.
    problem : why the frame was left out, naming the file and the fix; None if it was searched.
    """

    index: int
    time: float | None
    detections: Detections
    transform: np.ndarray | None = None
    size: tuple[int, int] | None = None
    problem: str | None = None


def gather(results: Iterable[FrameResult], min_score: float = WORKING_POINT) -> Detections:
    """The boxes of all results as one set, with an `InputWarning` for each frame that was left out."""
    parts = []
    for result in results:
        if result.problem:
            warnings.warn(result.problem, InputWarning, stacklevel=3)
        parts.append(result.detections[result.detections.confidence >= min_score])
    return Detections.concatenate(parts)


def shared_length(start: Any, end: Any, other_start: Any, other_end: Any) -> Any:
    """How far two spans overlap. It takes arrays or, once compiled, numbers."""
    return np.maximum(np.minimum(end, other_end) - np.maximum(start, other_start), 0.0)


def shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of `xyxy` boxes, broadcast over all but the last axis."""
    width, height = (
        shared_length(first[..., i], first[..., i + 2], second[..., i], second[..., i + 2]) for i in (0, 1)
    )
    return width * height


def box_area(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of `xyxy` boxes, broadcast over all but the last axis."""
    shared = shared_area(first, second)
    return shared / np.maximum(box_area(first) + box_area(second) - shared, 1e-12)
