"""A simulated traffic camera over a junction, by day and by night, with exact boxes and speeds."""

from functools import cached_property
from typing import Literal

import cv2
import numpy as np

from kernelsight.detections import Detections
from kernelsight.frame import Window, crop
from kernelsight.simulation.footage import Footage
from kernelsight.simulation.pinhole import EYE, SUN, ZOOM, Pinhole
from kernelsight.simulation.street import SIGNALS, Street, lamplight
from kernelsight.simulation.timetable import LANE, Timetable, Trip, Vehicle, is_green
from kernelsight.simulation.vehicles import LABELS

_LEAST_VISIBLE = 0.4
_BLUR = 0.6  # px
_NOISE_BY_DAY, _NOISE_AT_NIGHT = 1.8, 4.0  # grey levels
_NOISE_SPARE = 64  # px by which the noise is larger than a frame, so that each can take its own part
_GLOW_SHRINK = 4
_SUNSET = np.array([0.9, 1, 1.1])  # blue fades first
_BEAM = np.array([(0, -0.7, 0), (7, -1.5, 0), (9, 0, 0), (7, 1.5, 0), (0, 0.7, 0)])
_FOOTPRINT = np.array([(-0.5, -0.5, 0), (0.5, -0.5, 0), (0.5, 0.5, 0), (-0.5, 0.5, 0)])


class Junction(Footage):
    """Colour footage from a pole, looking north along a main road to the lights at a cross street.

    The same arguments give the same pixels. Frames are drawn when they are read, in any order.

    Parameters
    ----------
    size : width and height in pixels.
    light : "fade" from day to night over the clip, "day", "night", or the number of frames in a
        cycle from day through night to day.
    traffic, parked : whether there are vehicles that drive, and two that never do.

    Attributes
    ----------
    image_points, ground_points : (4, 2) corners of a stretch of the main road, in pixels and in metres.
    """

    def __init__(
        self,
        seed: int = 0,
        frames: int = 300,
        size: tuple[int, int] = (640, 480),
        fps: float = 5,
        light: Literal["fade", "day", "night"] | int = "fade",
        traffic: bool = True,
        parked: bool = True,
    ) -> None:
        if min(frames, *size, fps) <= 0:
            raise ValueError("frames, size and fps must be above 0.")
        if light not in ("fade", "day", "night") and (isinstance(light, str) or light <= 0):
            raise ValueError(f"light is 'fade', 'day', 'night' or a number of frames above 0; got {light!r}.")
        self.seed, self.frame_count, self.size, self.fps, self.light = seed, frames, size, fps, light
        self._camera = Pinhole(size)
        self._timetable = Timetable(np.random.default_rng(seed), traffic, parked)
        rng = np.random.default_rng([seed, 1])
        self._street = Street(rng, self._camera)
        noise = rng.normal(128, 24, np.add(size[::-1], _NOISE_SPARE))
        self._noise = cv2.cvtColor(cv2.convertScaleAbs(noise), cv2.COLOR_GRAY2RGB)
        self.ground_points = np.array([(-2 * LANE, -8), (2 * LANE, -8), (2 * LANE, 30), (-2 * LANE, 30)])
        self.image_points = self._camera.project(np.pad(self.ground_points, ((0, 0), (0, 1))))

    @cached_property
    def truth(self) -> Detections:
        """`truth_at` for all frames."""
        return Detections.concatenate([self.truth_at(index) for index in range(self.frame_count)])

    def truth_at(self, index: int) -> Detections:
        """Each vehicle that is at least 40% visible. Boxes hold hidden parts, but are cut to the frame."""
        covered, boxes, seen = np.zeros(self.size[::-1], np.uint8), [], []
        for vehicle in reversed(self.vehicles_at(index)):
            pixels = self._camera.project(_place(vehicle, vehicle.model.faces.reshape(-1, 3)))
            outline, before = cv2.convexHull(pixels.astype(np.float32))[:, 0], cv2.countNonZero(covered)
            cv2.fillConvexPoly(covered, outline.astype(np.int32), 1)
            if cv2.countNonZero(covered) - before >= _LEAST_VISIBLE * cv2.contourArea(outline):
                boxes.append([*outline.min(axis=0), *outline.max(axis=0)])
                seen.append(vehicle)
        return Detections(
            np.clip(np.reshape(boxes, (-1, 4)), 0, np.tile(self.size, 2)),
            frame=index,
            class_id=[LABELS.index(vehicle.model.label) for vehicle in seen],
            class_names=LABELS,
            tracker_id=[vehicle.track for vehicle in seen],
            moving=[vehicle.speed > 0 for vehicle in seen],
        )

    def vehicles_at(self, index: int) -> list[Vehicle]:
        """The true place and speed of each vehicle in or near the frame, from far to near."""
        vehicles = self._timetable.at(index / self.fps)
        centres = np.reshape([(vehicle.x, vehicle.y, 1) for vehicle in vehicles], (-1, 3))
        off_centre = np.abs(self._camera.project(centres) - np.divide(self.size, 2))
        near = (off_centre < np.divide(self.size, 2) + 0.7 * self.size[1]).all(axis=1)
        return _far_to_near([vehicle for vehicle, keep in zip(vehicles, near, strict=True) if keep])

    def trip(self, tracker_id: int) -> Trip:
        """A track's `route` and cruising `speed`."""
        return self._timetable.trip(tracker_id)

    def daylight(self, index: int) -> float:
        """1 by day, 0 at night."""
        if isinstance(self.light, str):
            phase = {"day": 0, "night": 1, "fade": index / max(self.frame_count - 1, 1)}[self.light]
        else:
            phase = 2 * index / self.light
        return float(np.clip(0.5 + 0.65 * np.cos(np.pi * phase), 0, 1))

    def _render(self, index: int, window: Window | None, grey: bool) -> np.ndarray:
        day, vehicles = self.daylight(index), self.vehicles_at(index)
        sunlight = day**_SUNSET
        image = cv2.transform(self._street.day, np.diag(sunlight)) if 0 < day < 1 else self._street.day
        image = cv2.addWeighted(image, float(day > 0), self._street.night, 1 - day, 0)
        lamps = min(1.0, 1.6 * (1 - day))
        for vehicle in vehicles:
            self._light_road(image, vehicle, day, lamps * self._is_driven(vehicle))
        canvas = cv2.resize(image, None, fx=ZOOM, fy=ZOOM, interpolation=cv2.INTER_NEAREST_EXACT)
        glow = np.zeros((*-(-np.array(self.size[::-1]) // _GLOW_SHRINK), 3), np.uint8)
        self._paint_signals(canvas, glow, is_green(index / self.fps))
        for vehicle in vehicles:
            self._paint_vehicle(canvas, glow, vehicle, day, lamps * self._is_driven(vehicle))
        image = cv2.resize(canvas, self.size, interpolation=cv2.INTER_AREA)
        if lamps:
            glow = cv2.addWeighted(cv2.blur(glow, (2, 2)), 0.3, cv2.GaussianBlur(glow, (0, 0), 2), 1.5, 0)
            image = cv2.add(image, cv2.resize(cv2.convertScaleAbs(glow, alpha=lamps), self.size))
        x, y = np.random.default_rng([self.seed, index, 2]).integers(_NOISE_SPARE, size=2).tolist()
        noise = crop(self._noise, Window(x, y, *self.size))
        gain = (_NOISE_AT_NIGHT + day * (_NOISE_BY_DAY - _NOISE_AT_NIGHT)) / 24
        return crop(
            cv2.addWeighted(cv2.GaussianBlur(image, (3, 3), _BLUR), 1, noise, gain, -128 * gain), window
        )

    def _is_driven(self, vehicle: Vehicle) -> bool:
        return self.trip(vehicle.track).route != "parked"

    def _light_road(self, image: np.ndarray, vehicle: Vehicle, day: float, lamps: float) -> None:
        """The vehicle's shadow, and the pool of its headlamps."""
        model = vehicle.model
        under = _place(vehicle, _FOOTPRINT * (model.length + 0.1, model.width, 0))
        cast = under - 0.7 * day * model.faces[..., 2].max() * SUN * (1, 1, 0)
        self._scale_patch(image, np.vstack([under, cast]), 0.22, -0.68)
        if lamps:
            beam = _place(vehicle, _BEAM + np.array([model.length / 2 + 1, 0, 0]))
            self._scale_patch(image, beam, 1.2, 0.9 * lamps * (1 - day))

    def _scale_patch(self, image: np.ndarray, points: np.ndarray, softness: float, change: float) -> None:
        """Change the brightness of the ground among `points`, with an edge `softness` metres wide."""
        pixels, blur = self._camera.project(points), int(softness * self._camera.scale(points[0]) / 2) + 1
        low = np.maximum(pixels.min(axis=0) - 2 * blur, 0).astype(int)
        high = np.minimum(pixels.max(axis=0) + 2 * blur, self.size).astype(int)
        if (high > low).all():
            patch = image[low[1] : high[1], low[0] : high[0]]
            gain = np.full(patch.shape[:2], 100, np.uint8)
            cv2.fillConvexPoly(gain, cv2.convexHull((pixels - low).astype(np.int32)), 100 * (1 + change))
            soft = cv2.blur(gain, (2 * blur + 1,) * 2)
            patch[:] = cv2.multiply(patch, cv2.cvtColor(soft, cv2.COLOR_GRAY2RGB), scale=0.01)

    def _paint_signals(self, canvas: np.ndarray, glow: np.ndarray, green: bool) -> None:
        lenses = [0.24 * _FOOTPRINT[:, [0, 2, 1]] + (*spot, 2.72 if green else 3.38) for spot in SIGNALS]
        for layer in canvas, glow:
            self._camera.fill(layer, lenses, [(60, 240, 160) if green else (255, 56, 40)] * len(lenses))

    def _paint_vehicle(
        self, canvas: np.ndarray, glow: np.ndarray, vehicle: Vehicle, day: float, lamps: float
    ) -> None:
        model, turn = vehicle.model, _rotation(vehicle)
        eye = turn @ (EYE - (vehicle.x, vehicle.y, 0))
        shown = np.einsum("ij,ij->i", model.normals, eye - model.faces[:, 0]) > 0
        normals, glows, sun = model.normals[shown], model.glows[shown], turn @ SUN
        shade = 0.58 + 0.14 * normals[:, 2:] + 0.34 * np.maximum(normals @ sun, 0)[:, None]
        halfway = sun + eye / np.linalg.norm(eye)
        gloss = 34 * np.maximum(normals @ halfway / np.linalg.norm(halfway), 0)[:, None] ** 6
        light = day**_SUNSET + (1 - day) * lamplight(np.array(vehicle.x), np.array(vehicle.y))
        faces = _place(vehicle, model.faces[shown])
        self._camera.fill(canvas, faces, (model.colours[shown] * shade + gloss) * light + lamps * glows)
        if day < 1:  # the body hides the lamps behind it
            body = cv2.convexHull(
                (self._camera.project(faces[:, ::3]).reshape(-1, 2) / _GLOW_SHRINK).astype(np.int32)
            )
            cv2.fillConvexPoly(glow, body, (0, 0, 0))
            lit = glows[:, 0] > 0
            self._camera.fill(glow, faces[lit], glows[lit] * (lamps > 0))


def _far_to_near(vehicles: list[Vehicle]) -> list[Vehicle]:
    """Sight lines run north and east, so a vehicle can hide only one that reaches further both ways.

    Sorting by distance would paint a bus over a nearer one in the next lane.
    """
    plans = np.reshape(
        [_place(v, _FOOTPRINT * (v.model.length, v.model.width, 0)) for v in vehicles], (-1, 4, 3)
    )
    hides = (plans.min(axis=1)[:, None, :2] < plans.max(axis=1)[:, :2]).all(axis=2)
    left, order = list(range(len(vehicles))), []
    while left:
        order.append(left.pop(hides[left][:, left].sum(axis=1).argmin()))
    return [vehicles[index] for index in order]


def _rotation(vehicle: Vehicle) -> np.ndarray:
    """From the world's axes to the vehicle's."""
    cos, sin = np.cos(vehicle.heading), np.sin(vehicle.heading)
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def _place(vehicle: Vehicle, points: np.ndarray) -> np.ndarray:
    return (points.reshape(-1, 3) @ _rotation(vehicle) + (vehicle.x, vehicle.y, 0)).reshape(points.shape)
