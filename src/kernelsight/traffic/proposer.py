"""The cheap stage: a linear scan over positions, scales and shapes, then a perceptron that refines boxes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelsight.features.channels import BOX_PX, Pyramid
from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.rounded_perceptron import RoundedPerceptron
from kernelsight.state import State
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.layout import NO_SIZES
from kernelsight.traffic.refinement import CORRECTION, FITS, NEAR, refine

MOST_BOXES = 55
HIDDEN = (128, 64)
ASPECTS = np.array([0.7, 1.05, 1.7])

_STRETCHES = ASPECTS[:, None] ** (0.5, -0.5)
_PEAKS = 700


@dataclass(frozen=True)
class Proposals:
    """Boxes, best first, with the refiner's score for each; `tried` has the boxes of all earlier rounds."""

    boxes: np.ndarray
    scores: np.ndarray
    tried: list[np.ndarray]


@dataclass(frozen=True)
class Proposer:
    scanner: Perceptron
    refiner: Perceptron

    @cached_property
    def rounded(self) -> RoundedPerceptron:
        return RoundedPerceptron(self.refiner.sizes, self.refiner.parameters)

    def peaks(self, pyramid: Pyramid, count: int, least_odds: float) -> tuple[np.ndarray, np.ndarray]:
        """The scan's square windows, and the boxes that they stand for."""
        weights, biases = self.scanner.layers[0]
        squares, responses = pyramid.scan(weights.T, count, least_odds - float(biases[0]))
        stretch = _STRETCHES[(responses + biases)[:, 1:].argmax(1)]
        return squares, xyxy.around(xyxy.centres(squares), xyxy.sides(squares) * stretch)

    def propose(
        self,
        pyramid: Pyramid,
        shape: tuple[int, ...],
        most: int,
        expected: np.ndarray | None = None,
        sizes: np.ndarray = NO_SIZES,
        least_odds: float = -np.inf,
    ) -> Proposals:
        """`expected` are further boxes to start from, such as where tracks should be. A box
        far from the usual `sizes` gives way to others. The scan's weaker peaks must pass `least_odds`."""
        area = shape[0] * shape[1] / (640 * 480)
        squares, boxes = self.peaks(pyramid, round(_PEAKS * max(area, 0.3)), least_odds)
        boxes = boxes if expected is None else np.vstack([boxes, xyxy.clipped(expected, shape)])
        arrays = pyramid.cells, pyramid.layout, pyramid.steps
        (*tried, boxes), scores = refine(arrays, self.rounded.terms, boxes, sizes, shape[:2], most)
        return Proposals(boxes[:most], scores[:most], [squares, *tried])

    def get_state(self) -> State:
        return {"scanner": self.scanner.get_state(), "refiner": self.refiner.get_state()}

    @classmethod
    def from_state(cls, state: State) -> "Proposer":
        return cls(Perceptron.from_state(state["scanner"]), Perceptron.from_state(state["refiner"]))


def fade_small(boxes: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Lower the log odds of boxes under the smallest size searched: they are guessed, and often misplaced."""
    return odds - 10 * np.maximum(np.log(BOX_PX / xyxy.extent(boxes)), 0)


def scanner_targets(squares: np.ndarray, vehicles: np.ndarray) -> np.ndarray:
    """Whether a square window sits on a vehicle and, if so, which of the shapes that has."""
    targets = np.full((len(squares), 1 + len(ASPECTS)), np.nan, np.float32)
    targets[:, 0] = 0
    if len(vehicles):
        squared = xyxy.around(xyxy.centres(vehicles), xyxy.extent(vehicles)[:, None].repeat(2, axis=1))
        nearest, iou = xyxy.best_overlap(squares, squared)
        width, height = xyxy.sides(vehicles).T
        shape = np.abs(np.log(width / height)[:, None] - np.log(ASPECTS)).argmin(1)
        targets[iou > 0.35] = np.nan
        targets[iou > 0.55, 0] = 1
        targets[iou > 0.45, 1:] = np.eye(len(ASPECTS))[shape[nearest[iou > 0.45]]]
    return targets


def refiner_targets(boxes: np.ndarray, vehicles: np.ndarray) -> np.ndarray:
    nearest, iou = xyxy.best_overlap(boxes, vehicles)
    targets = np.full((len(boxes), 6), np.nan, np.float32)
    targets[:, NEAR], targets[:, FITS] = np.clip((iou - 0.2) / 0.25, 0, 1), np.clip((iou - 0.35) / 0.4, 0, 1)
    targets[iou > 0.25, CORRECTION] = xyxy.corrections(boxes[iou > 0.25], vehicles[nearest[iou > 0.25]])
    return targets


def windows_near(
    vehicles: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each vehicle, a square as the scan would put on it, and `count` boxes from close to far off."""
    squares = xyxy.jittered(vehicles, 0.06, random)
    squares = xyxy.around(xyxy.centres(squares), xyxy.extent(squares)[:, None].repeat(2, axis=1))
    spread = random.choice([0.04, 0.1, 0.2, 0.3], (count * len(vehicles), 1))
    return squares, xyxy.jittered(vehicles.repeat(count, axis=0), spread, random)
