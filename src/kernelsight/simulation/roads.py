"""Straight roads and their traffic. Lengths are in car lengths, from the centre of the scene."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

LANE_WIDTH = 0.8
PARKING_WIDTH = 0.6
PAVEMENT_WIDTH = 0.5
_CARS_PER_LENGTH = 0.13
_SPEEDS = (1.9, 2.9)  # car lengths a second: 30 to 47 km/h
_CLEARANCE = 1.6


@dataclass(frozen=True)
class Road:
    """`lanes` each way, and a parking strip on both sides where there is only one."""

    origin: np.ndarray
    angle: float
    lanes: int

    @property
    def along(self) -> np.ndarray:
        return np.array([np.cos(self.angle), np.sin(self.angle)])

    @property
    def across(self) -> np.ndarray:
        return np.array([-np.sin(self.angle), np.cos(self.angle)])

    @property
    def half_width(self) -> float:
        return self.lanes * LANE_WIDTH + (PARKING_WIDTH if self.lanes == 1 else 0.15)

    def point(self, along: float, across: float) -> np.ndarray:
        return self.origin + along * self.along + across * self.across

    def clearance(self, point: np.ndarray) -> float:
        """Distance from the kerb, negative on the road."""
        return abs((point - self.origin) @ self.across) - self.half_width


class Cars(NamedTuple):
    """Cars at one moment. `body` is the same for one car whenever it comes by; `track` is not."""

    position: np.ndarray
    angle: np.ndarray
    body: np.ndarray
    track: np.ndarray
    moving: np.ndarray


def lay_out_roads(rng: np.random.Generator, view: np.ndarray) -> list[Road]:
    """A main road and two that cross it; and more of both in a `view` that has room for them."""
    tilt = rng.choice([-1, 1]) * rng.uniform(0.12, 0.4)
    mains, streets = max(1, round(view[1] / 16)), max(2, round(view[0] / 14))
    roads = []
    for place in (np.arange(mains) + rng.uniform(0.4, 0.6, mains)) / mains - 0.5:
        roads.append(Road(view * (0, place), tilt + rng.uniform(-0.05, 0.05), lanes=2))
    for number, place in enumerate((np.arange(streets) + rng.uniform(0.4, 0.6, streets)) / streets - 0.5):
        lean = (-1) ** number * rng.uniform(0.1, 0.35)
        roads.append(Road(view * (place, 0), np.pi / 2 + tilt / 2 + lean, lanes=1))
    return roads


class Traffic:
    """A timetable that repeats, in which no two cars come close, so that any moment can be looked up."""

    def __init__(self, rng: np.random.Generator, roads: list[Road], reach: float) -> None:
        # Long enough for the slowest car to be out of `reach` when it starts over.
        self.period = max(60.0, 4 * reach / _SPEEDS[0])
        rows = np.concatenate([_schedule(rng, roads, self.period), _park(rng, roads, reach)])
        self.origin, self.velocity, self.angle, self.passing = (
            rows[:, :2],
            rows[:, 2:4],
            rows[:, 4],
            rows[:, 5],
        )

    def at(self, time: float) -> Cars:
        lap, since = np.divmod(time - self.passing + self.period / 2, self.period)
        position = self.origin + self.velocity * (since - self.period / 2)[:, None]
        moving, body = np.hypot(*self.velocity.T) > 0, np.arange(len(position))
        return Cars(position, self.angle, body, body + len(body) * lap.astype(int) * moving, moving)


def _schedule(rng: np.random.Generator, roads: list[Road], period: float) -> np.ndarray:
    """Rows of a point in a car's lane, its velocity, its heading, and the time when it passes the point."""
    cars = np.empty((0, 6))
    wishes = []
    for road in roads:
        for lane, side in product(range(road.lanes), (1, -1)):
            speed = rng.uniform(*_SPEEDS)
            for passing in rng.uniform(-0.5, 0.5, round(2 * _CARS_PER_LENGTH * speed * period)) * period:
                origin = road.point(0, side * (lane + 0.5) * LANE_WIDTH + rng.uniform(-0.05, 0.05))
                heading = road.angle + np.pi * (side < 0)
                wishes.append([*origin, *(side * speed * road.along), heading, passing])
    for car in rng.permutation(wishes):
        if _keeps_clear(car, cars, period):
            cars = np.vstack([cars, car])
    return cars


def _keeps_clear(car: np.ndarray, others: np.ndarray, period: float) -> bool:
    # Where the others are, on this lap and the ones next to it, as `car` passes its point.
    since = car[5] - others[:, 5] + period * np.array([[-1], [0], [1]])
    offset = others[:, :2] + others[:, 2:4] * since[..., None] - car[:2]
    closing = others[:, 2:4] - car[2:4]
    wait = -(offset * closing).sum(-1) / np.maximum((closing**2).sum(-1), 1e-12)
    nearest = np.linalg.norm(offset + closing * wait[..., None], axis=-1).min(axis=0)
    parallel = np.abs(np.sin(others[:, 4] - car[4])) < 1e-9
    other_lane = parallel & (np.linalg.norm(others[:, :2] - car[:2], axis=1) > LANE_WIDTH / 2)
    return bool((other_lane | (nearest > np.where(parallel, 1.5, 1) * _CLEARANCE)).all())


def _park(rng: np.random.Generator, roads: list[Road], reach: float) -> np.ndarray:
    """Rows like those of `_schedule`, for cars that stand by the kerb, away from the junctions."""
    cars = []
    for road, side in product([road for road in roads if road.lanes == 1], (1, -1)):
        for along in np.arange(-reach, reach, 1.4):
            point = road.point(along + rng.uniform(-0.1, 0.1), side * (LANE_WIDTH + PARKING_WIDTH / 2))
            if rng.random() < 0.25 and all(other is road or other.clearance(point) > 1.5 for other in roads):
                cars.append([*point, 0, 0, road.angle + np.pi * (side < 0) + rng.normal(0, 0.03), 0])
    return np.reshape(cars, (-1, 6))
