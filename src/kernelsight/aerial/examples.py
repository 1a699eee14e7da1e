"""Labelled scenes to train on, as filmed and as other cameras might have filmed them."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

import cv2
import numpy as np

from kernelsight.aerial.background import Scene, still_scene
from kernelsight.aerial.candidates import find_candidates
from kernelsight.aerial.labels import labelled_poses
from kernelsight.aerial.poses import ANGLE, LENGTH, X, bounding_boxes, offsets, rescale
from kernelsight.aerial.view import View, load_view, working_scale
from kernelsight.aerial.window import Neighbourhood, SlidingWindow
from kernelsight.detections import UNKNOWN, Detections
from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.io.clips import Clip
from kernelsight.io.footage import only

MIN_EXAMPLES = 10
SMALL_PX = 9


@dataclass(frozen=True)
class Camera:
    """A change to the footage.

    `car_pixels` lowers the resolution until a car is that long; `misjudged` is the factor by which the
    vehicle length that the detector assumes is off. `blur` is in pixels and `noise` in grey levels. The
    camera takes one frame in `every`, so that vehicles go further between them. `fade` is the share
    of their contrast with the road that moving vehicles lose.
    """

    gamma: float = 1.0
    mirrored: bool = False
    car_pixels: float = np.inf
    misjudged: float = 1.0
    blur: float = 0.0
    noise: float = 0.0
    every: int = 1
    fade: float = 0.0


AS_FILMED = Camera()
CAMERAS = (
    AS_FILMED,
    Camera(gamma=0.5, mirrored=True, misjudged=1.15),
    Camera(gamma=1.6, mirrored=True, misjudged=0.87),
    Camera(gamma=0.7, car_pixels=11, misjudged=0.95),
    Camera(gamma=1.2, mirrored=True, car_pixels=6, misjudged=1.05),
)
# Wide-area cameras are soft and noisy, and take about a frame a second.
WIDE_AREA_CAMERAS = (
    Camera(1.0, False, 5.0, 1.0, blur=0.4, noise=1.5, fade=0.3),
    Camera(0.7, True, 7.5, 1.0, blur=0.6, noise=2.0, every=2, fade=0.6),
    Camera(1.3, False, 6.0, 0.85, blur=0.9, noise=1.5, every=2, fade=0.5),
    Camera(0.8, True, 4.5, 1.1, blur=0.6, noise=3.0, every=2),
    Camera(1.0, False, 5.5, 1.15, blur=1.0, noise=2.5, every=3),
    Camera(1.5, True, 5.0, 0.9, blur=0.7, noise=2.0, every=3, fade=0.6),
    Camera(0.6, False, 4.2, 1.2, blur=0.5, noise=1.0, every=3, fade=0.5),
    Camera(1.1, True, 7.0, 0.9, blur=1.1, noise=4.0, every=3),
    Camera(0.9, False, 5.0, 1.0, blur=0.8, noise=3.5, every=2, fade=0.3),
    Camera(1.2, True, 5.5, 1.0, blur=0.8, noise=1.5, every=4, fade=0.3),
)


@dataclass(frozen=True)
class Example:
    """A scene with its candidates and its vehicles' poses, in the scene's pixels."""

    clip: str
    index: int
    camera: Camera
    scene: Scene
    candidates: np.ndarray
    vehicles: np.ndarray
    moving: np.ndarray
    is_still: bool = False
    ignored: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))

    def nearest(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pose's nearest vehicle, and its distance: 1 on that vehicle's outline, 0 at its centre."""
        distances = 2 * np.abs(offsets(self.vehicles[None], poses[:, None])).max(-1)
        return distances.argmin(1), distances.min(1)

    def is_aligned(self, poses: np.ndarray, vehicle: np.ndarray, degrees: float) -> np.ndarray:
        turn = poses[:, ANGLE] - self.vehicles[vehicle, ANGLE]
        return np.abs(np.cos(turn)) > np.cos(np.radians(degrees))

    def away_from_edge(self, poses: np.ndarray) -> np.ndarray:
        """Vehicles at the edge or in an `ignored` box go unlabelled, so nothing there is a negative."""
        margin = 0.7 * self.scene.vehicle_length
        size = np.array(self.scene.image.shape[::-1])
        centres = poses[:, None, :2]
        depth = np.minimum(centres - self.ignored[:, :2], self.ignored[:, 2:] - centres).min(2)
        ignored = depth.max(1, initial=0) > 0
        return ((poses[:, :2] > margin) & (poses[:, :2] < size - margin)).all(1) & ~ignored


def require(count: int, what: str, fix: str) -> None:
    if count < MIN_EXAMPLES:
        raise InputError(
            f"With a part left out for validation there are {count} {what}, and training needs "
            f"{MIN_EXAMPLES}. {fix}."
        )


def labelled_length(clip: Clip) -> float:
    """The length in pixels of the clip's typical vehicle."""
    lengths = []
    labelled = set(clip.truth.frame.tolist())
    for frame in islice((frame for frame in clip.frames if frame.index in labelled), 5):
        try:
            lengths.append(labelled_poses(frame.read(grey=True), _truth_of(clip, frame))[:, LENGTH])
        except InputError:
            continue  # reported when the scenes are cut
    if not lengths:
        raise InputError(
            f"{clip.name} has no readable frame with a labelled vehicle. Label some, or omit it."
        )
    return float(np.median(np.concatenate(lengths)))


def cut_examples(
    clip: Clip, vehicle_length: float, wanted: set[int], problems: list[str], pool: Executor
) -> Iterator[Example]:
    """The `wanted` frames under each camera. The reasons for any left out are added to `problems`."""
    cameras = [camera for camera in CAMERAS if not vehicle_length <= camera.car_pixels < np.inf]
    are_stills = clip.stills and (clip.truth.moving == UNKNOWN).all().item()
    windows = {camera: SlidingWindow() for camera in (*cameras, *(() if are_stills else WIDE_AREA_CAMERAS))}
    poses: dict[int, np.ndarray] = {}

    def assumed_length(camera: Camera) -> float:
        return min(vehicle_length, camera.car_pixels) * camera.misjudged

    def example(camera: Camera, view: View, scene: Scene, shape: tuple[int, ...]) -> Example:
        assert view.size is not None
        zoom = np.diag([view.size[0] / shape[1], view.size[1] / shape[0], 1])
        regions = clip.ignored[clip.ignored.frame == view.index]
        upright = np.column_stack([regions.centre, np.zeros(len(regions)), regions.size])
        placed = np.vstack([poses[view.index], upright])
        if camera.mirrored:
            placed[:, X], placed[:, ANGLE] = shape[1] - placed[:, X], -placed[:, ANGLE]
        placed = rescale(placed, np.linalg.inv(view.to_source) @ zoom)
        vehicles, ignored = np.split(placed, [len(poses[view.index])])
        moving = clip.truth.moving[clip.truth.frame == view.index] != 0
        candidates = vehicles[:0] if are_stills else find_candidates(scene)
        about = (vehicles, moving, are_stills, bounding_boxes(ignored))
        return Example(clip.name, view.index, camera, scene, candidates, *about)

    def examples(camera: Camera, finished: list[Neighbourhood], shape: tuple[int, ...]) -> Iterator[Example]:
        for neighbourhood in finished:
            view = neighbourhood.view
            if view.problem and camera == AS_FILMED:
                problems.append(view.problem)
            if not view.problem and view.size is not None and view.index in wanted:
                yield example(camera, view, neighbourhood.scene(assumed_length(camera)), shape)

    def film(
        frame: Frame, image: np.ndarray, shape: tuple[int, ...], number: int, camera: Camera
    ) -> list[Example]:
        if (frame.index + number) % camera.every:
            return []
        random = np.random.default_rng([frame.index, number])
        pixels = _film(_faded(image, _truth_of(clip, frame), camera.fade), camera, vehicle_length, random)
        filmed = Frame.from_array(pixels, frame.index, frame.time, frame.name)
        view = load_view(filmed, working_scale(assumed_length(camera)))
        if are_stills and view.image is not None:
            length = assumed_length(camera) / view.to_source[0, 0]
            return [example(camera, view, still_scene(view.image, length), image.shape)]
        return list(examples(camera, windows[camera].push(view), shape))

    shape: tuple[int, ...] = ()
    for frame in only(clip.frames, wanted) if are_stills else clip.frames:
        try:
            image = frame.read(grey=True)
        except InputError as error:
            problems.append(str(error))
            continue
        if frame.index in wanted:
            poses[frame.index] = labelled_poses(image, _truth_of(clip, frame))
        yield from chain(*pool.map(partial(film, frame, image, shape), range(len(windows)), windows))
        shape = image.shape
    yield from chain(
        *pool.map(lambda camera: list(examples(camera, windows[camera].finish(), shape)), windows)
    )


def _truth_of(clip: Clip, frame: Frame) -> Detections:
    return clip.truth[clip.truth.frame == frame.index]


def _faded(image: np.ndarray, truth: Detections, fade: float) -> np.ndarray:
    if not fade:
        return image
    image = image.copy()
    for left, top, right, bottom in np.rint(truth.xyxy[truth.moving != 0]).astype(int).clip(0):
        box = image[top:bottom, left:right]
        if box.size:
            road = np.median(np.concatenate([box[0], box[-1], box[:, 0], box[:, -1]]))
            box[:] = np.rint(box + fade * (road - box))
    return image


def _film(
    image: np.ndarray, camera: Camera, vehicle_length: float, random: np.random.Generator
) -> np.ndarray:
    if camera.car_pixels < vehicle_length:
        scale = camera.car_pixels / vehicle_length
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    tones = np.rint(255 * np.linspace(0, 1, 256) ** camera.gamma).astype(np.uint8)
    image = cv2.LUT(cv2.flip(image, 1) if camera.mirrored else image, tones)
    if not camera.blur:
        return image
    soft = cv2.GaussianBlur(image.astype(np.float32), (0, 0), camera.blur)
    return np.clip(np.rint(soft + random.normal(0, camera.noise, soft.shape)), 0, 255).astype(np.uint8)
