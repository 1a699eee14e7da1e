"""A simulated flight over a suburb, with exact boxes and camera motion."""

from functools import cached_property

import cv2
import numpy as np

from kernelsight.detections import Detections
from kernelsight.features.registration import translation
from kernelsight.frame import Window, crop
from kernelsight.homography import project
from kernelsight.simulation.cars import Body, draw_body, paint_car
from kernelsight.simulation.footage import Footage
from kernelsight.simulation.ground import draw_ground
from kernelsight.simulation.roads import Cars, Traffic, lay_out_roads

_BODIES = 64
_SHADOW_LENGTH = 0.11  # car lengths
_BLUR = 0.6  # px
_SENSOR_NOISE = 1.6  # grey levels
_FLICKER = 0.025
# The camera sways, so that it stays over one piece of ground however long it flies. Each of x and y
# (in frame sides), turn (radians), zoom and the two tilts has a reach and a period in seconds.
_SWAY_REACH = np.array([0.09, 0.09, 0.07, 0.015, 0.012, 0.012])
_SWAY_PERIOD = np.array([37, 29, 47, 23, 19, 17])
_SHAKE = 0.02  # of the reach, from frame to frame


class Flight(Footage):
    """Colour footage from an aircraft that drifts and turns over roads with moving and parked cars.

    The same arguments give the same pixels. Frames are drawn when they are read, in any order.

    Parameters
    ----------
    frames : how many. A longer flight begins like a shorter one.
    size : width and height in pixels.
    vehicle_length : of an average car, in pixels.
    """

    def __init__(
        self,
        seed: int = 0,
        frames: int = 24,
        size: tuple[int, int] = (960, 640),
        vehicle_length: float = 36,
        fps: float = 2,
    ) -> None:
        if min(frames, *size, vehicle_length, fps) <= 0:
            raise ValueError("frames, size, vehicle_length and fps must be above 0.")
        self.seed, self.frame_count, self.size = seed, frames, size
        self.vehicle_length, self.fps = vehicle_length, fps
        rng = np.random.default_rng(seed)
        margin = 0.06 * max(size) + np.multiply(size, 0.11)
        self._ground_size = np.ceil(size + 2 * margin).astype(int)
        self._roads = lay_out_roads(rng, np.divide(size, vehicle_length))
        self._traffic = Traffic(rng, self._roads, np.hypot(*self._ground_size) / vehicle_length / 2 + 1)
        self._bodies = [draw_body(rng, vehicle_length) for _ in range(_BODIES)]
        self._phases = rng.uniform(0, 2 * np.pi, len(_SWAY_REACH))
        sun = rng.uniform(0, 2 * np.pi)
        self._sun = np.array([np.cos(sun), np.sin(sun)])
        width, height = self._ground_size.tolist()
        self._ground = draw_ground(rng, self._roads, (width, height), vehicle_length, self._sun)

    @cached_property
    def transforms(self) -> np.ndarray:
        """(frames, 3, 3) homographies from each frame to frame 0. Pixel 0 spans 0 to 1."""
        transforms = self._camera(0) @ np.linalg.inv([self._camera(i) for i in range(self.frame_count)])
        return transforms / transforms[:, 2:, 2:]

    @cached_property
    def truth(self) -> Detections:
        """Every car whose centre is in view, its box cut to the frame."""
        return Detections.concatenate([self._boxes(index) for index in range(self.frame_count)])

    def _camera(self, index: int) -> np.ndarray:
        """The homography from ground pixels, counted from the scene's centre, to the frame."""
        shake = np.random.default_rng([self.seed, index, 1]).uniform(-_SHAKE, _SHAKE, len(_SWAY_REACH))
        sway = _SWAY_REACH * (np.sin(2 * np.pi * index / self.fps / _SWAY_PERIOD + self._phases) + shake)
        cos, sin = (1 + sway[3]) * np.cos(sway[2]), (1 + sway[3]) * np.sin(sway[2])
        view = np.array([[cos, -sin, 0], [sin, cos, 0], [*sway[4:] / max(self.size), 1]])
        return translation(np.divide(self.size, 2)) @ view @ translation(sway[:2] * self.size)

    def _cars(self, index: int) -> tuple[Cars, list[Body], np.ndarray]:
        """The cars in or near the frame, their bodies, and their (n, 2, 3) poses in it."""
        cars, camera = self._traffic.at(index / self.fps), self._camera(index)
        near = (np.abs(cars.position) * self.vehicle_length < self._ground_size / 2).all(axis=1)
        cars = Cars(*(column[near] for column in cars))
        position, cos, sin = cars.position * self.vehicle_length, np.cos(cars.angle), np.sin(cars.angle)
        centre = project(camera, position)
        ahead = project(camera, position + np.column_stack([cos, sin])) - centre
        aside = project(camera, position + np.column_stack([-sin, cos])) - centre
        return (
            cars,
            [self._bodies[body % _BODIES] for body in cars.body],
            np.stack([ahead, aside, centre], -1),
        )

    def _boxes(self, index: int) -> Detections:
        cars, bodies, poses = self._cars(index)
        sizes = np.reshape([body.size for body in bodies], (-1, 2, 1))
        centre, half = poses[..., 2], (np.abs(poses[..., :2]) @ sizes)[..., 0] / 2
        boxes = Detections(
            np.clip(np.hstack([centre - half, centre + half]), 0, np.tile(self.size, 2)),
            frame=index,
            tracker_id=cars.track,
            moving=cars.moving,
            angle=np.degrees(np.arctan2(poses[:, 1, 0], poses[:, 0, 0])) % 360,
        )
        return boxes[((centre >= 0) & (centre < self.size)).all(axis=1)]

    def _render(self, index: int, window: Window | None, grey: bool) -> np.ndarray:
        # OpenCV has a pixel's centre at whole coordinates, half a pixel before ours.
        warp = translation(np.full(2, -0.5)) @ self._camera(index) @ translation(0.5 - self._ground_size / 2)
        image = cv2.warpPerspective(self._ground, warp, self.size, borderMode=cv2.BORDER_REFLECT)
        image = image.astype(np.float32)
        _, bodies, poses = self._cars(index)
        for body, pose in zip(bodies, poses, strict=True):
            paint_car(image, body, pose, self._sun * _SHADOW_LENGTH * self.vehicle_length)
        rng = np.random.default_rng([self.seed, index, 2])
        noise = cv2.cvtColor(rng.standard_normal(image.shape[:2], np.float32), cv2.COLOR_GRAY2RGB)
        image, exposure = cv2.GaussianBlur(image, (3, 3), _BLUR), rng.normal(1, _FLICKER)
        return crop(cv2.addWeighted(image, exposure, noise, _SENSOR_NOISE, 0, dtype=cv2.CV_8U), window)
