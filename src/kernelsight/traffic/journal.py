"""A bounded record of adaptation, from which a user can judge whether to trust it."""

import numpy as np

from kernelsight.state import Plain

_MOST_WEIGHTS, _MOST_PATCHES = 200, 120


class Journal(Plain):
    """Entries are evenly spread over the run: a full list drops every other one, and slows down.

    Attributes
    ----------
    weights : dicts of `frame` and `by_class`, which has each class's kernel weights.
    patches : dicts of `frame`, `labels` and `pixels`, for one or two self-taught samples.
    """

    def __init__(self) -> None:
        self.weights: list[dict] = []
        self.patches: list[dict] = []
        self._offered = {"weights": 0, "patches": 0}
        self._stride = {"weights": 1, "patches": 1}

    def note_weights(self, frame: int, classes: list[str], weights: np.ndarray) -> None:
        by_class = dict(zip(classes[-len(weights) :], weights.round(4).tolist(), strict=True))
        self._note("weights", {"frame": frame, "by_class": by_class}, _MOST_WEIGHTS)

    def note_patches(self, frame: int, labels: list[str], crops: np.ndarray) -> None:
        if labels:
            self._note(
                "patches",
                {
                    "frame": frame,
                    "labels": labels[:1] + labels[1:][-1:],
                    "pixels": crops[sorted({0, len(crops) - 1})],
                },
                _MOST_PATCHES // 2,
            )

    def _note(self, kind: str, entry: dict, most: int) -> None:
        entries = getattr(self, kind)
        if self._offered[kind] % self._stride[kind] == 0:
            entries.append(entry)
        self._offered[kind] += 1
        if len(entries) > most:
            entries[:] = entries[::2]
            self._stride[kind] *= 2
