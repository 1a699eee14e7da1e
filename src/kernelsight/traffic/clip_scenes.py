"""Training scenes from labelled clips."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from kernelsight.errors import InputError, InputWarning
from kernelsight.io.clips import Clip
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.background import Background
from kernelsight.traffic.montage import HEIGHT, WIDTH
from kernelsight.traffic.scenes import LabelledScene, Scene, clock, to_working_size

_SMALLEST_PX = 18


@dataclass(frozen=True)
class Shot:
    """A labelled frame at the working size."""

    image: np.ndarray
    background: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))


def read_shots(clip: Clip, most: int) -> list[Shot]:
    """Up to `most` of the labelled frames, evenly spaced, each with the background as it was then."""
    labelled = np.unique(clip.truth.frame)
    wanted = set(labelled[:: -(-len(labelled) // most) or 1].tolist())
    background, shots = Background(), []
    for frame in clip.frames:
        try:
            image, scale = to_working_size(frame.read())
        except InputError as error:
            warnings.warn(str(error), InputWarning, stacklevel=2)
            continue
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        behind = background.behind(grey)
        background.update(grey, np.empty((0, 4)), clock(frame))
        if frame.index in wanted:
            truth = clip.truth[clip.truth.frame == frame.index]
            ignored = clip.ignored.xyxy[clip.ignored.frame == frame.index] * np.tile(scale, 2)
            boxes, labels = truth.xyxy * np.tile(scale, 2), np.char.lower(truth.label)
            shots.append(Shot(image, grey if behind is None else behind, boxes, labels, ignored))
    return shots


def draw_from(shots: Sequence[Shot], random: np.random.Generator) -> LabelledScene:
    """A part of one shot, mostly around a vehicle, as another camera might have filmed it."""
    shot = shots[int(random.integers(len(shots)))]
    size = np.array(shot.image.shape[1::-1])
    zoom = np.exp(random.uniform(-0.3, 0.4) + random.normal(0, 0.08, 2))
    span = np.minimum(np.rint((WIDTH, HEIGHT) / zoom), size).astype(int)
    middle = random.choice(xyxy.centres(shot.boxes)) if random.random() < 0.85 else size * random.random(2)
    left, top = corner = np.clip(middle - span * random.uniform(0.15, 0.85, 2), 0, size - span).astype(int)
    mirror = random.choice([-1, 1])
    tones = np.clip(
        255 * random.uniform(0.8, 1.3) * np.linspace(0, 1, 256) ** np.exp(random.normal(0, 0.3)), 0, 255
    )
    blur = random.choice([0.1, 0.1, 0.7, 1.2])

    def film(picture: np.ndarray) -> np.ndarray:
        part = cv2.resize(picture[top : top + span[1], left : left + span[0]][:, ::mirror], (WIDTH, HEIGHT))
        return cv2.GaussianBlur(cv2.LUT(part, tones.astype(np.uint8)), (5, 5), blur)

    saturation = random.choice([0, 1, 1, 1.7])
    colours = np.full((3, 3), (1 - saturation) / 3) + saturation * np.eye(3)[random.permutation(3)]
    scene = Scene(
        cv2.transform(film(shot.image), colours), film(shot.background) if random.random() < 0.6 else None
    )
    whole = (np.vstack([shot.boxes, shot.ignored]) - np.tile(corner, 2)) * np.tile((WIDTH, HEIGHT) / span, 2)
    if mirror < 0:
        whole[:, [0, 2]] = WIDTH - whole[:, [2, 0]]
    boxes = xyxy.clipped(whole, scene.shape)
    visible = xyxy.sides(boxes).prod(1) / xyxy.sides(whole).prod(1)
    clear = (visible > 0.5) & (xyxy.extent(boxes) >= _SMALLEST_PX)
    clear[len(shot.boxes) :] = False
    labels = shot.labels[clear[: len(shot.boxes)]].tolist()
    return LabelledScene(scene, boxes[clear], labels, boxes[~clear & (visible > 0.15)])
