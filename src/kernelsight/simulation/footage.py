"""What the simulated scenes share: frames that are drawn when they are read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from kernelsight.frame import Frame, Window


class Footage(ABC):
    frame_count: int
    fps: float
    seed: int
    live, given_fps = False, None

    @property
    def inputs(self) -> tuple[str, ...]:
        return (f"simulated {type(self).__name__.lower()}, seed {self.seed}",)

    @property
    def files(self) -> list[Path]:
        return []

    @property
    def frames(self) -> Self:
        """The lazy frames, which can be played any number of times."""
        return self

    def __len__(self) -> int:
        return self.frame_count

    def __iter__(self) -> Iterator[Frame]:
        return self.after(-1)

    def after(self, bookmark: int, next_index: int | None = None) -> Iterator[Frame]:
        for index in range(bookmark + 1, self.frame_count):
            name = f"simulated frame {index}"
            yield Frame(index, index / self.fps, name, partial(self._render, index), bookmark=index)

    @abstractmethod
    def _render(self, index: int, window: Window | None, grey: bool) -> np.ndarray: ...
