"""A trained aerial model, and the search of one scene with it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.evidence import patches_in_context
from kernelsight.aerial.examples import SMALL_PX
from kernelsight.aerial.moving import MovingFinder
from kernelsight.aerial.parked import ParkedFinder
from kernelsight.aerial.poses import distinct
from kernelsight.aerial.specks import confirm_specks
from kernelsight.aerial.speed import creep, is_moving
from kernelsight.detections import UNKNOWN
from kernelsight.io.model_file import describe_model_file, load_model, write_model_file
from kernelsight.state import State

BUNDLED = Path(__file__).parents[1] / "models" / "aerial.safetensors"

_LARGE_ARRAY = 20_000  # only weights and support vectors reach this size
_BYTE_STEP = np.int16(258)


@dataclass(frozen=True)
class Part:
    """A finder, with the slope and offset that turn its decisions into log odds."""

    finder: MovingFinder | ParkedFinder
    calibration: tuple[float, float]

    def search(self, scene: Scene, budget: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Poses, and the probability that each is a vehicle. `budget` limits the candidates tried."""
        poses, decisions = self.finder.decide(scene, budget)
        return poses, self.probability(decisions)

    def probability(self, decisions: np.ndarray) -> np.ndarray:
        return expit(self.log_odds(decisions))

    def log_odds(self, decisions: np.ndarray) -> np.ndarray:
        return self.calibration[0] * decisions.astype(float) + self.calibration[1]

    def get_state(self) -> State:
        """Weights and support vectors are rounded, which halves the file."""
        return {"finder": _repacked(self.finder.get_state(), _packed), "calibration": self.calibration}

    @classmethod
    def from_state(cls, state: State, kind: type[MovingFinder] | type[ParkedFinder]) -> "Part":
        slope, offset = state["calibration"]
        return cls(kind.from_state(_repacked(state["finder"], _unpacked)), (slope, offset))


@dataclass(frozen=True)
class AerialModel:
    """Three parts: for moving vehicles, for moving ones under `SMALL_PX` long, and for any by its looks.

    `card` is what training recorded about its data and its validation; `source` names the model's file.
    """

    moving: Part
    small: Part
    parked: Part
    card: dict[str, Any] = field(default_factory=dict)
    source: dict[str, str] = field(default_factory=dict)

    def search(self, scene: Scene, parked: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Poses, the probability that each is a vehicle, and whether it moves. A still is all `parked`."""
        if not len(scene.adjacent):
            poses, scores = self.parked.search(scene)
            return poses, scores, np.full(len(poses), UNKNOWN)
        poses, scores = (
            self._search_small(scene) if scene.vehicle_length < SMALL_PX else self.moving.search(scene)
        )
        if not parked:
            return poses, scores, np.ones(len(poses), bool)
        more, more_scores = self.parked.search(scene)
        # What moves has been judged above on more evidence, and roofs under parallax seem to move.
        standing = ~is_moving(creep(scene, more))
        moving = np.arange(len(poses) + standing.sum()) < len(poses)
        poses, scores = np.vstack([poses, more[standing]]), np.concatenate([scores, more_scores[standing]])
        kept = distinct(poses, scores, reach=0.5)
        return poses[kept], scores[kept], moving[kept]

    def _search_small(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        """The small part finds faint specks, but on its own it is fooled by parallax."""

        def second_opinion(poses: np.ndarray) -> np.ndarray:
            evidence = patches_in_context(scene, poses, creep(scene, poses), coarse=False)
            return self.moving.log_odds(self.moving.finder.confirmer.decide(*evidence))

        poses, decisions = self.small.finder.decide(scene)
        poses, odds = confirm_specks(scene, poses, self.small.log_odds(decisions), second_opinion)
        return poses, expit(odds)

    def save(self, path: str | Path) -> None:
        write_model_file(path, "aerial", self.get_state())

    @classmethod
    def load(cls, path: str | Path = BUNDLED) -> "AerialModel":
        return replace(load_model(path, "aerial", cls.from_state), source=describe_model_file(path))

    def get_state(self) -> State:
        parts = {"moving": self.moving, "small": self.small, "parked": self.parked}
        return {name: part.get_state() for name, part in parts.items()} | {"card": self.card}

    @classmethod
    def from_state(cls, state: State) -> "AerialModel":
        moving, small = (Part.from_state(state[name], MovingFinder) for name in ("moving", "small"))
        return cls(moving, small, Part.from_state(state["parked"], ParkedFinder), state["card"])


def _repacked(value: Any, convert: Callable[[np.ndarray], np.ndarray]) -> Any:
    """A state with its large arrays converted."""
    if isinstance(value, dict):
        return {key: _repacked(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_repacked(item, convert) for item in value]
    return convert(value) if isinstance(value, np.ndarray) and value.size >= _LARGE_ARRAY else value


def _packed(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.int16:
        return np.rint(array / _BYTE_STEP).astype(np.int8)
    return array.astype(np.float16) if array.dtype == np.float32 else array


def _unpacked(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.int8:
        return array * _BYTE_STEP
    return array.astype(np.float32) if array.dtype == np.float16 else array
