"""Other detectors as teachers, and when to ask them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from kernelsight.detections import Detections
from kernelsight.errors import InputError
from kernelsight.io.boxes import read_boxes
from kernelsight.io.labels.label_set import IGNORE
from kernelsight.state import Plain

# Takes an RGB frame, and returns its vehicles in that frame's pixels.
LiveTeacher = Callable[[np.ndarray], Detections]
Teacher = LiveTeacher | Detections | str | Path

BURST_CALLS = 25
FRAMES_A_CALL = 50

_GAP_FRAMES = (8, 500)
_AGREEMENT = 0.75
_ROAD_VEHICLES = {"car", "bus", "truck", "van", "motorcycle", "motorbike"}
# What general detectors see along a road. Any other label in a table is taken for a kind of vehicle.
_NOT_VEHICLES = {
    *("person", "pedestrian", "bicycle", "train", "boat", "airplane", "traffic light", "traffic sign"),
    *("stop sign", "fire hydrant", "parking meter", "bench", "bird", "dog", "cat", "horse", "cow", "sheep"),
    *("backpack", "umbrella", "handbag", "suitcase", "skateboard", "kite", "chair", "potted plant", "clock"),
    *("background", "undefined", IGNORE),
}


class Budget(Plain):
    """A live teacher is asked at most `BURST_CALLS` times, plus once for every `FRAMES_A_CALL` frames.

    The gap between calls doubles while the student agrees with it, and halves while it does not.
    """

    def __init__(self) -> None:
        self.calls = 0
        self._credit = float(BURST_CALLS)
        self._gap, self._wait = _GAP_FRAMES[0], 0

    def is_due(self) -> bool:
        """Call once a frame."""
        self._credit, self._wait = min(self._credit + 1 / FRAMES_A_CALL, BURST_CALLS), self._wait - 1
        if self._wait > 0 or self._credit < 1:
            return False
        self._credit, self._wait, self.calls = self._credit - 1, self._gap, self.calls + 1
        return True

    def note_agreement(self, share: float) -> None:
        self._gap = self._wait = int(np.clip(self._gap * (2 if share >= _AGREEMENT else 0.5), *_GAP_FRAMES))

    def note_new_scene(self) -> None:
        self._gap, self._wait = _GAP_FRAMES[0], 0


def open_teacher(teacher: Teacher) -> LiveTeacher | Detections:
    """A table of boxes, or something to call: a name or a folder is a Hugging Face object detector."""
    if not isinstance(teacher, str | Path):
        return teacher
    path = Path(teacher)
    if path.is_file() or path.suffix.lower() in (".csv", ".tsv", ".txt"):
        boxes = read_boxes(path)
        if not len(vehicles_among(boxes)):
            raise InputError(f"{path} has no box of a vehicle. Give a teacher that has seen some.")
        if boxes.size.max() <= 1:
            raise InputError(f"{path} has no box over 1 px. Give pixels, not shares of the frame.")
        return boxes
    return _hugging_face_teacher(str(teacher))


def vehicles_among(boxes: Detections) -> Detections:
    boxes = boxes.replace(class_names=[name.strip().lower() for name in boxes.class_names])
    return boxes[~np.isin(boxes.label, list(_NOT_VEHICLES))]


def _hugging_face_teacher(name: str) -> LiveTeacher:
    try:
        import torch  # noqa: F401
        from PIL import Image
        from transformers import pipeline

        detect = pipeline("object-detection", model=name, device="cpu", trust_remote_code=False)
    except ImportError as error:
        raise InputError(
            f"The teacher {name} needs more packages. In your clone, run: pip install '.[teacher]'"
        ) from error
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"The teacher {name} cannot be loaded: {str(error).splitlines()[0]} Give a CSV file, or the "
            "name or folder of a Hugging Face object detector, such as facebook/detr-resnet-50."
        ) from error
    # A general detector has many classes that are no vehicles.
    known = {label.lower() for label in detect.model.config.id2label.values()}
    names = sorted(known & _ROAD_VEHICLES if "person" in known and len(known) > 20 else known)

    def teach(pixels: np.ndarray) -> Detections:
        found = [
            box for box in detect(Image.fromarray(pixels), threshold=0.05) if box["label"].lower() in names
        ]
        return Detections(
            [[box["box"][side] for side in ("xmin", "ymin", "xmax", "ymax")] for box in found],
            confidence=[box["score"] for box in found],
            class_id=[names.index(box["label"].lower()) for box in found],
            class_names=names,
        )

    return teach
