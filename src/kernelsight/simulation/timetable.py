"""Who drives where at the junction, and when. Traffic keeps right. Lengths are in metres."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelsight.simulation.vehicles import LABELS, Model, build_vehicle

LANE = 3.4
STOP_LINE = 10.0
_CYCLE, _GREEN = 30.0, 18.0  # seconds: the lights' round, and the main road's share of it
_HEAD_START = 14.0  # so that a short clip holds a whole red light
_CYCLES = 5  # before the timetable repeats
_ACCELERATION = 2.5
_TURN_RADIUS = 6.0
_TOWN_SPEED = 7.5  # of all routes that merge, so that nobody catches up
_FLEET = {"car": 24, "bus": 3, "truck": 3}
_PARKING = ((-8.2, 14.0), (-8.2, 25.0))
_HEADINGS = {"north": np.pi / 2, "south": -np.pi / 2, "east": 0.0, "west": np.pi}


@dataclass(frozen=True)
class Trip:
    """One vehicle's way through the scene.

    Attributes
    ----------
    route : where it comes from and goes to, as in "south-east", or "parked". The camera looks north.
    speed : metres a second, except while it brakes for, waits at or leaves a red light.
    offset : of its lane, to the right of the road's middle.
    passing : when it passes the junction's centre or, if it queues, comes to rest.
    queue : how far before the centre it waits and when it moves off, or None.
    """

    model: Model
    route: str
    speed: float
    offset: float
    passing: float
    queue: tuple[float, float] | None = None

    def progress(self, time: float) -> tuple[float, float]:
        """Metres past the junction's centre, and speed."""
        if self.queue is None:
            return self.speed * (time - self.passing), self.speed
        setback, leaving = self.queue
        since = max(self.passing - time, time - leaving, 0)
        speed = min(_ACCELERATION * since, self.speed)
        distance = speed * since - speed**2 / (2 * _ACCELERATION)
        return (distance if time > leaving else -distance) - setback, speed

    def pose(self, along: float) -> tuple[complex, float]:
        """Position as x + iy, and heading in radians."""
        origin, goal = self.route.split("-")
        heading = _HEADINGS[origin] + np.pi
        place, turned = complex(along, -self.offset), 0.0
        if np.cos(heading - _HEADINGS[goal]) < 0.5:  # a right turn, into the lane by the kerb
            start = -_TURN_RADIUS - LANE * (0.5 if goal == "east" else 1.5)
            arc = np.clip(along - start, 0, _TURN_RADIUS * np.pi / 2)
            turned = -arc / _TURN_RADIUS
            pivot = complex(start, -self.offset - _TURN_RADIUS)
            place = pivot + (1j * _TURN_RADIUS + along - start - arc) * np.exp(1j * turned)
        return place * np.exp(1j * heading), heading + turned


class Vehicle(NamedTuple):
    """A vehicle at one moment: its centre's x and y, its heading in radians, and metres a second."""

    track: int
    model: Model
    x: float
    y: float
    heading: float
    speed: float


def is_green(time: float) -> bool:
    """Whether the main road may go."""
    return (time + _HEAD_START) % _CYCLE < _GREEN


class Timetable:
    """Repeats, so that any moment can be looked up. Headways and the lights keep vehicles apart."""

    def __init__(self, rng: np.random.Generator, traffic: bool, parked: bool) -> None:
        self._rng = rng
        self._fleet = {label: [build_vehicle(rng, label) for _ in range(_FLEET[label])] for label in LABELS}
        cars = self._fleet["car"]
        self._parked = [
            Vehicle(i, cars[i], *spot, -np.pi / 2, 0) for i, spot in enumerate(_PARKING) if parked
        ]
        self._trips: list[Trip] = []
        speeds = rng.uniform((11, 9, 11), (13, 10.5, 14)).tolist()
        for green in np.arange(_CYCLES * traffic) * _CYCLE - _HEAD_START:
            for lane in 0, 1:
                clear = self._queue(green, lane, speeds[lane])
                self._stream(["north-south"], lane, speeds[lane], clear, green + 17)
            self._stream(["south-north"], 0, speeds[2], green + 2, green + 17)
            self._stream(["south-north", "south-east"], 1, _TOWN_SPEED, green + 2, green + 17)
            self._stream(["west-east"], 0, _TOWN_SPEED, green + 20.5, green + 28)
            self._stream(["east-west", "east-north"], 0, _TOWN_SPEED, green + 20.5, green + 28)

    def at(self, time: float) -> list[Vehicle]:
        vehicles, period = list(self._parked), _CYCLES * _CYCLE
        for number, trip in enumerate(self._trips):
            lap = round((time - trip.passing) / period)
            along, speed = trip.progress(time - lap * period)
            if abs(along) < 100:
                place, heading = trip.pose(along)
                track = len(self._parked) + (lap + 1) * len(self._trips) + number
                vehicles.append(Vehicle(track, trip.model, place.real, place.imag, heading, speed))
        return vehicles

    def trip(self, track: int) -> Trip:
        if track < len(self._parked):
            return Trip(self._parked[track].model, "parked", 0, 0, 0)
        return self._trips[(track - len(self._parked)) % len(self._trips)]

    def _pick(self, heavy: float) -> Model:
        models = self._fleet[self._rng.choice(LABELS, p=[1 - heavy, heavy / 2, heavy / 2])]
        return models[self._rng.integers(len(models))]

    def _queue(self, green: float, lane: int, speed: float) -> float:
        """Line vehicles up for this green light. Return when the next one may pass without braking."""
        tail = STOP_LINE + 0.6
        for place in range(self._rng.integers(2, 4)):
            model = self._pick(0.3 if place else 0)
            rest, leaving = green - 8 + 2 * place + self._rng.random(), green + 1.2 * place + 0.4 * lane
            queue = (tail + model.length / 2, leaving)
            self._trips.append(Trip(model, "north-south", speed, (lane + 0.5) * LANE, rest, queue))
            tail += model.length + self._rng.uniform(2.2, 3.2)
        return leaving + speed / (2 * _ACCELERATION) + tail / speed + 0.5

    def _stream(self, routes: list[str], lane: int, speed: float, start: float, end: float) -> None:
        while True:
            route = str(self._rng.choice(routes))
            model = self._pick(0.22 if route in ("north-south", "south-north") else 0)
            start += self._rng.uniform(0.2, 3) + model.length / speed
            if start > end:
                return
            offset = (lane + 0.5) * LANE + self._rng.uniform(-0.2, 0.2)
            self._trips.append(Trip(model, route, speed, offset, start - model.length / speed / 2))
            start += 0.9
