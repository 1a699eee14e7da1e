"""What a fixed camera would see with no traffic."""

import cv2
import numpy as np
from numba import njit

from kernelsight.features.median import NO_DATA, Relighting, masked, medians
from kernelsight.features.registration import outline, register, warp
from kernelsight.homography import project
from kernelsight.state import Plain

SAMPLES = 10

_GAP_SECONDS = (0.35, 3.0)
_LIGHT_STEP_PX = 24
_LANDMARKS = 1500
_LANDMARK_AGREEMENT = 0.45
_AGREEMENT_DROP = 0.12
_BUMP_PX = 1.0
_PATIENCE_FRAMES = 5


class Background(Plain):
    """The median of a few past frames, without their vehicles and in the present light.

    Samples come quickly at first and then seconds apart. Ground that stays hidden, as under a queue,
    keeps its last known look. `transform` leads from the present view to the first.
    A view that stays different, as after a cut or when the lamps come on, starts a new background.
    """

    def __init__(self) -> None:
        self.median: np.ndarray | None = None
        self.transform = np.eye(3)
        self._strange_frames = 0
        self._samples = np.empty((0, 0, 0), np.uint8)
        self._taken = 0
        self._due = 0.0
        self._landmarks = np.empty(0, np.int64)
        self._agreed = 1.0

    @property
    def is_strange(self) -> bool:
        """Whether the last frame showed something else, such as a flash or a black picture."""
        return self._strange_frames > 0

    def behind(self, grey: np.ndarray) -> np.ndarray | None:
        """The background for this frame, following a bumped camera. None if the view is another."""
        if self.median is None:
            return None
        self._strange_frames = (
            0 if self.median.shape == grey.shape and self._follow(grey) else self._strange_frames + 1
        )
        if self._strange_frames > _PATIENCE_FRAMES or self.median.shape != grey.shape:
            self.median, self._strange_frames = None, 0
        return (
            None
            if self.median is None or self._strange_frames
            else self._relighting(grey, np.ones_like(grey)).apply(self.median)
        )

    def update(self, grey: np.ndarray, vehicles: np.ndarray, time: float) -> None:
        if self.median is None:
            self.median, self._taken = grey.copy(), 0
            self._samples = np.full((SAMPLES, *grey.shape), NO_DATA, np.uint8)
        elif self._strange_frames or time < self._due:
            return
        clear = np.full_like(grey, 255)
        for left, top, right, bottom in np.maximum(vehicles + np.array([-3, -3, 4, 4]), 0).astype(int):
            clear[top:bottom, left:right] = 0
        light = self._relighting(grey, clear)
        for sample in self._samples:
            sample[:] = masked(light.apply(sample), cv2.compare(sample, np.zeros_like(sample), cv2.CMP_NE))
        self._samples[self._taken % SAMPLES] = masked(grey, clear)
        self._taken += 1
        self._due = time + np.clip(0.08 * self._taken, *_GAP_SECONDS)
        self.median = medians(light.apply(self.median), self._samples)[0]
        self._landmarks = _find_landmarks(self.median)

    def _relighting(self, grey: np.ndarray, clear: np.ndarray) -> Relighting:
        assert self.median is not None
        return Relighting.between(self.median, grey, clear, _LIGHT_STEP_PX)

    def _follow(self, grey: np.ndarray) -> bool:
        """Whether the frame shows the same view, once the background is moved after the camera."""
        assert self.median is not None
        before, self._agreed = self._agreed, _agreement(self.median, grey, self._landmarks)
        # A nudge leaves the edges that run along it in place, so it shows only as a sudden drop.
        if self._agreed >= max(_LANDMARK_AGREEMENT, before - _AGREEMENT_DROP):
            return True
        motion = register(self.median, grey)
        if motion is None:
            return self._agreed >= _LANDMARK_AGREEMENT
        corners = outline(grey.shape)
        if np.abs(project(motion, corners) - corners).max() <= _BUMP_PX:
            return True
        moved = warp(self.median, motion)
        landmarks = _find_landmarks(moved)
        if (agreed := _agreement(moved, grey, landmarks)) > self._agreed:
            for sample in self._samples:
                sample[:] = cv2.warpPerspective(sample, motion, grey.shape[::-1], flags=cv2.INTER_NEAREST)
            self.median, self._landmarks, self._agreed = moved, landmarks, agreed
            self.transform = self.transform @ np.linalg.inv(motion)
        return True


def _find_landmarks(image: np.ndarray) -> np.ndarray:
    """Flat indices of the strongest edge in each block, so that a caption can't outvote the scene."""
    side = max(4, int(np.sqrt(image.size / _LANDMARKS)))
    rows, columns = (image.shape[0] - 2) // side, (image.shape[1] - 2) // side
    edges = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    blocks = edges[1 : 1 + rows * side, 1 : 1 + columns * side].reshape(rows, side, columns, side)
    flat = blocks.swapaxes(1, 2).reshape(rows, columns, side * side)
    down, right = np.divmod(flat.argmax(2), side)
    places = (
        (np.arange(rows)[:, None] * side + down + 1) * image.shape[1] + np.arange(columns) * side + right + 1
    )
    return places[flat.max(2) >= 16]


def _agreement(first: np.ndarray, second: np.ndarray, places: np.ndarray) -> float:
    """The share of landmarks whose edge points the same way in both."""
    if not len(places):
        return float(not len(_find_landmarks(second)))
    return _agreeing(first.ravel(), second.ravel(), places, first.shape[1]) / len(places)


@njit(cache=True)
def _agreeing(first: np.ndarray, second: np.ndarray, places: np.ndarray, width: int) -> int:
    count = 0
    for at in places:
        x, y = float(first[at + 1]) - first[at - 1], float(first[at + width]) - first[at - width]
        u, v = float(second[at + 1]) - second[at - 1], float(second[at + width]) - second[at - width]
        count += x * u + y * v > 0.85 * np.sqrt((x * x + y * y) * (u * u + v * v))
    return count
