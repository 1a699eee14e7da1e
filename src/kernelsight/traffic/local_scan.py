"""A copy of the cheap stage that goes on learning from the scene."""

import numpy as np

from kernelsight.features.channels import WINDOW_VALUES, mirrored, without_motion
from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.perceptron_training import Trainer
from kernelsight.state import State
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.lessons import Lesson
from kernelsight.traffic.proposer import (
    Proposals,
    Proposer,
    refiner_targets,
    scanner_targets,
    windows_near,
)
from kernelsight.traffic.proposer_training import STEP, as_bytes
from kernelsight.traffic.refinement import MIRRORED_OUTPUTS
from kernelsight.traffic.scenes import Scene

_BATCH = 128
# Without a teacher, and with one: the detector's own labels are the noisier.
_RATES = (1.5e-4, 3e-4)
_PULL_TO_GLOBAL = 5.0
_STANDING_SHARE = 0.25
_MIRRORED_SHARE = 0.3
_ENOUGH = 200
_FROM_BYTES = np.zeros(WINDOW_VALUES, np.float32), np.full(WINDOW_VALUES, STEP)


class _Student:
    """A network with a bounded memory of windows, from which it draws its batches."""

    def __init__(self, start: Perceptron, n_logistic: int, capacity: int) -> None:
        self.trainer = Trainer(start.copy(), n_logistic, anchor=start)
        self._windows = np.zeros((capacity, WINDOW_VALUES), np.int8)
        self._targets = np.zeros((capacity, start.sizes[-1]), np.float32)
        self.count = 0

    def remember(self, windows: np.ndarray, targets: np.ndarray, random: np.random.Generator) -> None:
        # Or it would learn that only what moves is a vehicle, and lose the queues.
        still = (random.random(len(windows)) < _STANDING_SHARE) & (targets[:, 0] > 0)
        windows[still] = without_motion(windows[still])
        slots = self.count + np.arange(len(windows))
        slots = np.where(
            slots < len(self._windows), slots, random.integers(len(self._windows), size=len(slots))
        )
        self._windows[slots], self._targets[slots] = as_bytes(windows), targets
        self.count = min(self.count + len(windows), len(self._windows))

    def practise(self, steps: int, rate: float, random: np.random.Generator) -> None:
        if (self._targets[: self.count, 0] > 0.5).sum() >= _ENOUGH / 10 and self.count >= _ENOUGH:
            batches, rates = random.integers(self.count, size=(steps, _BATCH)), np.full(steps, rate)
            self.trainer.step(self._windows, self._targets, batches, rates, _PULL_TO_GLOBAL, *_FROM_BYTES)

    def get_state(self) -> State:
        held = slice(self.count)
        memory = {"windows": self._windows[held].copy(), "targets": self._targets[held].copy()}
        return memory | {"trainer": self.trainer.get_state()}

    def set_state(self, state: State) -> None:
        self.count = len(state["windows"])
        self._windows[: self.count], self._targets[: self.count] = state["windows"], state["targets"]
        self.trainer.set_state(state["trainer"])


class LocalScan:
    def __init__(self, start: Proposer) -> None:
        self._scanner = _Student(start.scanner, start.scanner.sizes[-1], capacity=4000)
        self._refiner = _Student(start.refiner, 2, capacity=12000)
        self._publish()

    @property
    def has_learned(self) -> bool:
        return self._refiner.count > 0

    def learn(
        self, examples: list[list[np.ndarray]], steps: int, has_teacher: bool, random: np.random.Generator
    ) -> None:
        """Remember what `scan_examples` gave, if anything, and practise."""
        for student, (windows, targets) in zip((self._scanner, self._refiner), examples, strict=False):
            student.remember(windows.copy(), targets, random)
        if steps:
            self._scanner.practise(steps, 2 * _RATES[has_teacher], random)
            self._refiner.practise(steps, _RATES[has_teacher], random)
            self._publish()

    def get_state(self) -> State:
        return {"scanner": self._scanner.get_state(), "refiner": self._refiner.get_state()}

    def set_state(self, state: State) -> None:
        self._scanner.set_state(state["scanner"])
        self._refiner.set_state(state["refiner"])
        self._publish()

    def _publish(self) -> None:
        self.proposer = Proposer(self._scanner.trainer.network, self._refiner.trainer.network)


def scan_examples(
    scene: Scene, proposals: Proposals, lesson: Lesson, random: np.random.Generator
) -> list[list[np.ndarray]]:
    """Windows and their targets, for the scanner and for the refiner."""
    count = 6 * lesson.weight
    vehicles = _some(lesson.vehicles, count, random)
    squares, boxes = windows_near(vehicles, round(3 * lesson.weight**0.5), random)
    peaks, *rounds = proposals.tried
    squares = np.vstack([squares, _some(peaks, 2 * count, random)])
    boxes = np.vstack([boxes, *(_some(tried, 2 * count, random) for tried in (*rounds, proposals.boxes))])
    both = np.vstack([squares, boxes])
    known = lesson.is_clear(both) | (xyxy.best_overlap(both, lesson.vehicles)[1] > 0.45)
    examples = []
    for windows, targets in (
        (squares[known[: len(squares)]], scanner_targets),
        (boxes[known[len(squares) :]], refiner_targets),
    ):
        values, goals = scene.pyramid.windows(windows), targets(windows, lesson.vehicles)
        flipped = random.random(len(windows)) < _MIRRORED_SHARE
        values[flipped] = mirrored(values[flipped])
        if targets is refiner_targets:
            goals[flipped] *= MIRRORED_OUTPUTS
        examples.append([values, goals])
    return examples


def _some(boxes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    return boxes[random.permutation(len(boxes))[:count]]
