"""Training the cheap stage on labelled scenes, with its own false alarms mined in a second round."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import numpy as np

from kernelsight.features.channels import BOX_PX
from kernelsight.learning.perceptron import Perceptron
from kernelsight.progress import Progress
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.proposer import HIDDEN, Proposer, refiner_targets, scanner_targets, windows_near
from kernelsight.traffic.scenes import LabelledScene

SceneSource = Callable[[np.random.Generator], LabelledScene]

# Windows are held as bytes, in steps of this size.
STEP = np.float32(1 / 50)


def as_bytes(windows: np.ndarray) -> np.ndarray:
    return np.rint(windows / STEP).astype(np.int8)


def train_proposer(
    draw: SceneSource,
    scenes: int,
    fitting: int,
    random: np.random.Generator,
    pool: Executor,
    progress: Progress,
) -> Proposer:
    proposer: Proposer | None = None
    parts: list[tuple[np.ndarray, ...]] = []
    for start, share, name in (
        (0.0, 0.25, "Learning to scan"),
        (0.25, 0.75, "Mining the scan's false alarms"),
    ):
        progress(name, start)
        parts += pool.map(
            partial(_examples, draw, proposer, fitting), random.spawn(max(round(share * scenes), 1))
        )
        squares, on_vehicle, boxes, goals = map(np.concatenate, zip(*parts, strict=True))
        steps, (first, second) = round(3 * scenes * share), random.spawn(2)
        scanner = pool.submit(
            Perceptron.fit, squares, on_vehicle, (), first, n_logistic=on_vehicle.shape[1], steps=steps // 2
        )
        refiner = Perceptron.fit(boxes, goals, HIDDEN, second, n_logistic=2, steps=fitting * steps)
        proposer = Proposer(scanner.result(), refiner)
        for network in (proposer.scanner, proposer.refiner):
            network.layers[0][0][:] /= STEP
    assert proposer is not None
    return proposer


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
