"""Training the cheap stage on labelled scenes, and on its own false alarms."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import TypeVar

import numpy as np

from kernelsight.features.channels import BOX_PX, WINDOW_VALUES
from kernelsight.learning.perceptron_training import Course
from kernelsight.progress import Progress
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.proposer import HIDDEN, Proposer, refiner_targets, scanner_targets, windows_near
from kernelsight.traffic.scenes import LabelledScene

T = TypeVar("T")
SceneSource = Callable[[np.random.Generator], LabelledScene]

# Windows are held as bytes, in steps of this size.
STEP = np.float32(1 / 50)
SPARE_ROUNDS = 5

# The first few take their false alarms at random.
_MINING_ROUNDS, _BLIND_ROUNDS = 15, 2
_STEPS_A_SCENE = 3


def as_bytes(windows: np.ndarray) -> np.ndarray:
    return np.rint(windows / STEP).astype(np.int8)


class ProposerTraining:
    """In each round, one thread draws scenes and mines them with the networks so far, while another trains.

    Drawing holds the interpreter lock, so it gains nothing from more threads. Training does not hold it.
    Call `mine`, and then `beside` for each of the `SPARE_ROUNDS`, after which `proposer` is final.
    """

    proposer: Proposer

    def __init__(
        self, draw: SceneSource, scenes: int, fitting: int, random: np.random.Generator, pool: Executor
    ) -> None:
        self._draw, self._fitting, self._random, self._pool = draw, fitting, random, pool
        self._scenes, self._rounds = -(-scenes // (_MINING_ROUNDS + 1)), 0
        squares, on_vehicle, boxes, goals = self._held = self._draw_examples(None)
        (first, second), shapes, steps = random.spawn(2), on_vehicle.shape[1], _STEPS_A_SCENE * scenes
        self._scanner = Course(squares, [WINDOW_VALUES, shapes], first, shapes, steps // 2)
        self._refiner = Course(boxes, [WINDOW_VALUES, *HIDDEN, goals.shape[1]], second, 2, fitting * steps)

    def mine(self, progress: Progress) -> None:
        for done in range(_MINING_ROUNDS):
            progress("Learning to scan", done / _MINING_ROUNDS)
            fresh = self.beside(
                partial(self._draw_examples, self.proposer if done >= _BLIND_ROUNDS else None)
            )
            for held, more in zip(self._held, fresh, strict=True):
                # In place: it grows to a gigabyte, and between rounds there is no view of it.
                held.resize((len(held) + len(more), held.shape[1]), refcheck=False)
                held[len(held) - len(more) :] = more

    def beside(self, work: Callable[[], T]) -> T:
        """Do some work during a round of training."""
        self._rounds += 1
        trained = self._pool.submit(self._train, self._rounds / (_MINING_ROUNDS + SPARE_ROUNDS))
        result, self.proposer = self._pool.submit(work).result(), trained.result()
        return result

    def _draw_examples(self, proposer: Proposer | None) -> list[np.ndarray]:
        parts = map(partial(_examples, self._draw, proposer, self._fitting), self._random.spawn(self._scenes))
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    def _train(self, share: float) -> Proposer:
        squares, on_vehicle, boxes, goals = self._held
        networks = (
            self._scanner.advance(squares, on_vehicle, share),
            self._refiner.advance(boxes, goals, share),
        )
        for network in networks:
            network.layers[0][0][:] /= STEP
        return Proposer(*networks)


def _examples(
    draw: SceneSource, proposer: Proposer | None, fitting: int, random: np.random.Generator
) -> tuple[np.ndarray, ...]:
    example = draw(random)
    scene, vehicles = example.scene, example.boxes
    squares, boxes = windows_near(vehicles, 4 * fitting, random)
    size = BOX_PX * np.exp(random.exponential(0.5, (20, 1)))
    anywhere = xyxy.around(random.uniform(0, scene.shape[::-1], (20, 2)), size.repeat(2, axis=1))
    if proposer is None:
        squares, boxes = (
            np.vstack([squares, anywhere]),
            np.vstack([boxes, xyxy.jittered(anywhere, 0.15, random)]),
        )
    else:
        proposals = proposer.propose(scene.pyramid, scene.shape, 12)
        peaks, *rounds = proposals.tried
        squares = np.vstack([squares, anywhere[:4], random.permutation(peaks)[:16]])
        boxes = np.vstack([boxes, proposals.boxes, *(random.permutation(tried)[:12] for tried in rounds)])
    squares, boxes = squares[example.is_judged(squares)], boxes[example.is_judged(boxes)]
    return (
        as_bytes(scene.pyramid.windows(squares)),
        scanner_targets(squares, vehicles),
        as_bytes(scene.pyramid.windows(boxes)),
        refiner_targets(boxes, vehicles),
    )
