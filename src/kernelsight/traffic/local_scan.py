"""A copy of the cheap stage that goes on learning from the scene."""

import numpy as np

from kernelsight.features.channels import WINDOW_VALUES, mirrored, without_motion
from kernelsight.learning.perceptron import Perceptron, Trainer
from kernelsight.state import State
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.lessons import Lesson
from kernelsight.traffic.proposer import (
    CORRECTION,
    Proposals,
    Proposer,
    refiner_targets,
    scanner_targets,
    windows_near,
)
from kernelsight.traffic.proposer_training import STEP, as_bytes
from kernelsight.traffic.scenes import Scene

_BATCH = 128
_RATE = 3e-4
_PULL_TO_GLOBAL = 5.0
_STANDING_SHARE = 0.25
_MIRRORED_SHARE = 0.3
_ENOUGH = 200


class _Student:
    """A network with a bounded memory of windows, from which it draws its batches."""

    def __init__(self, start: Perceptron, n_logistic: int, capacity: int) -> None:
        self.trainer = Trainer(start.copy(), n_logistic, anchor=start)
        self._windows = np.zeros((capacity, WINDOW_VALUES), np.int8)
        self._targets = np.zeros((capacity, start.sizes[-1]), np.float32)
        self._count = 0

    def remember(self, windows: np.ndarray, targets: np.ndarray, random: np.random.Generator) -> None:
        # Or it would learn that only what moves is a vehicle, and lose the queues.
        still = (random.random(len(windows)) < _STANDING_SHARE) & (targets[:, 0] > 0)
        windows[still] = without_motion(windows[still])
        slots = self._count + np.arange(len(windows))
        slots = np.where(
            slots < len(self._windows), slots, random.integers(len(self._windows), size=len(slots))
        )
        self._windows[slots], self._targets[slots] = as_bytes(windows), targets
        self._count = min(self._count + len(windows), len(self._windows))

    def practise(self, rate: float, random: np.random.Generator) -> None:
        if (self._targets[: self._count, 0] > 0.5).sum() >= _ENOUGH / 10 and self._count >= _ENOUGH:
            rows = random.integers(self._count, size=_BATCH)
            self.trainer.step(self._windows[rows] * STEP, self._targets[rows], rate, _PULL_TO_GLOBAL)

    def get_state(self) -> State:
        held = slice(self._count)
        memory = {"windows": self._windows[held].copy(), "targets": self._targets[held].copy()}
        return memory | {"trainer": self.trainer.get_state()}

    def set_state(self, state: State) -> None:
        self._count = len(state["windows"])
        self._windows[: self._count], self._targets[: self._count] = state["windows"], state["targets"]
        self.trainer.set_state(state["trainer"])


class LocalScan:
    def __init__(self, start: Proposer) -> None:
        self._scanner = _Student(start.scanner, start.scanner.sizes[-1], capacity=4000)
        self._refiner = _Student(start.refiner, 2, capacity=12000)
        self.proposer = Proposer(self._scanner.trainer.network, self._refiner.trainer.network)

    def remember(
        self, scene: Scene, proposals: Proposals, lesson: Lesson, random: np.random.Generator
    ) -> None:
        count = 6 * lesson.weight
        vehicles = random.permutation(lesson.vehicles)[:count]
        squares, boxes = windows_near(vehicles, round(3 * lesson.weight**0.5), random)
        peaks, *rounds = proposals.tried
        squares = np.vstack([squares, random.permutation(peaks)[: 2 * count]])
        boxes = np.vstack(
            [boxes, *(random.permutation(tried)[: 2 * count] for tried in (*rounds, proposals.boxes))]
        )
        for student, windows, targets in (
            (self._scanner, squares, scanner_targets),
            (self._refiner, boxes, refiner_targets),
        ):
            known = windows[
                lesson.is_clear(windows) | (xyxy.best_overlap(windows, lesson.vehicles)[1] > 0.45)
            ]
            values, goals = scene.pyramid.windows(known), targets(known, lesson.vehicles)
            flipped = random.random(len(known)) < _MIRRORED_SHARE
            values[flipped] = mirrored(values[flipped])
            if student is self._refiner:
                goals[flipped, CORRECTION.start] *= -1
            student.remember(values, goals, random)

    def practise(self, random: np.random.Generator) -> None:
        self._scanner.practise(2 * _RATE, random)
        self._refiner.practise(_RATE, random)

    def get_state(self) -> State:
        return {"scanner": self._scanner.get_state(), "refiner": self._refiner.get_state()}

    def set_state(self, state: State) -> None:
        self._scanner.set_state(state["scanner"])
        self._refiner.set_state(state["refiner"])
