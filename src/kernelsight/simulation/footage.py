"""What the simulated scenes share: frames that are drawn when they are read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np

from kernelsight.frame import Frame, Window


class Footage(ABC):
    frame_count: int
    fps: float

    @property
    def frames(self) -> Self:
        """The lazy frames, which can be played any number of times."""
        return self

    def __len__(self) -> int:
        return self.frame_count

    def __iter__(self) -> Iterator[Frame]:
        for index in range(self.frame_count):
            yield Frame(index, index / self.fps, f"simulated frame {index}", partial(self._render, index))

    @abstractmethod
    def _render(self, index: int, window: Window | None, grey: bool) -> np.ndarray: ...
