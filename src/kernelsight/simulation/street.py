"""All that stands still at the junction. Tall things stand behind the roads, so they hide no vehicle."""

from functools import partial
from itertools import product

import cv2
import numpy as np
from numpy.typing import ArrayLike

from kernelsight.simulation.pinhole import SUN, ZOOM, Pinhole
from kernelsight.simulation.timetable import LANE, STOP_LINE

SIGNALS = ((7.8, 7.5), (-10.6, 8.0))
_LAMPS = ((8.0, -14.0), (-10.6, -8.0), (9.5, 6.0), (-10.6, 20.0), (8.0, 32.0), (-10.6, 48.0))
_WALLS = ((164, 112, 90), (196, 184, 162), (142, 100, 86), (180, 176, 170))
_METAL = (96, 100, 104)
_SODIUM, _NIGHT_SKY = np.array([(0.5, 0.42, 0.27), (0.2, 0.23, 0.28)], np.float32)


def lamplight(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(..., 3) share of its daytime colour that a thing at this place shows at night."""
    pools = sum((1 + ((x - 0.7 * across) ** 2 + (y - along) ** 2) / 45) ** -2 for across, along in _LAMPS)
    return np.multiply.outer(pools, _SODIUM) + _NIGHT_SKY


class Street:
    """`day` and `night` are uint8 RGB pictures of the empty scene."""

    def __init__(self, rng: np.random.Generator, camera: Pinhole) -> None:
        self._rng, self._camera = rng, camera
        x, y = camera.ground()
        enlarge = partial(cv2.resize, dsize=None, fx=ZOOM, fy=ZOOM)
        self.day = enlarge(self._ground(x, y))
        self._mend()
        self._mark()
        light = enlarge(cv2.convertScaleAbs(lamplight(x, y), alpha=255))
        self.night = cv2.multiply(self.day, light, scale=1 / 255)
        for along in 57, 41, 25, 9:
            self._building(18 + rng.uniform(0, 2), along)
            self._building(-27, along + 6)
        for along, across in product((62, 51, 40, 29, 18), (13.5, -14)):
            self._tree(across, along + rng.uniform(-2, 2))
        self._furnish()
        self.day, self.night = (
            cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA) for image in (self.day, self.night)
        )

    def _ground(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        grain = self._rng.standard_normal((128, 128), np.float32)

        def noise(across: float, along: float) -> np.ndarray:
            return cv2.remap(grain, x / across, y / along, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

        layby = 2.6 * np.clip((18 - np.abs(y - 18)) / 4, 0, 1) * (x < 0) * (y > 0)
        main, cross = np.abs(x) - 2 * LANE - 0.2 - layby, np.abs(y) - LANE - 0.2
        corner = 5 - np.hypot(5 - main, 5 - cross)
        kerb = np.where((main < 5) & (cross < 5), corner, np.minimum(main, cross))
        bands = np.array(
            [(112, 113, 116), (78, 78, 78), (186, 184, 178), (156, 151, 143), (84, 106, 60)], np.uint8
        )
        band = np.digitize(kerb, (-0.14, 0, 0.22, 2.6))
        image = cv2.GaussianBlur(bands.take(band, axis=0), (3, 3), 0.7)
        wear = np.cos(x * (4 * np.pi / LANE)) * 0.025 + 0.025 * noise(0.4, 9)
        joints = (x % 0.9 < 0.06) | (y % 0.9 < 0.08)
        gain = 1 + 0.025 * noise(3, 5) + 0.02 * noise(0.09, 0.12) + wear * (main < 0)
        gain += (band == 4) * (0.08 * noise(0.13, 0.2) + 0.07 * noise(1, 1)) - 0.08 * (joints & (band == 3))
        return cv2.convertScaleAbs(image * gain[..., None])

    def _mend(self) -> None:
        """Patches and manhole covers."""
        patches = np.zeros(self.day.shape[:2], np.uint8)
        spots = self._rng.uniform((-5.5, -16, 0), (5.5, 40, 0), (14, 1, 3))
        halves = self._rng.uniform((0.3, 0.6, 0), (0.9, 3, 0), (9, 1, 3))
        square = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])
        self._camera.fill(patches, spots[:9] + halves * square, self._rng.uniform(4, 12, 9))
        turn = np.linspace(0, 2 * np.pi, 16)
        cover = 0.33 * np.column_stack([np.cos(turn), np.sin(turn), 0 * turn])
        self._camera.fill(patches, spots[9:] + cover, np.full(5, 30))
        self.day = cv2.subtract(self.day, cv2.cvtColor(patches, cv2.COLOR_GRAY2RGB))

    def _mark(self) -> None:
        marks = [(-2 * LANE, 0, STOP_LINE - 0.4, STOP_LINE), (0, 2 * LANE, -STOP_LINE, 0.4 - STOP_LINE)]
        for side in 1, -1:
            marks += [(x - 0.04, x + 0.04, side * STOP_LINE, max(side * 90, -24)) for x in (-0.14, 0.14)]
            marks += [(x, x + 0.5, side * 5.8, side * 8.4) for x in np.arange(-6.3, 6.5, 1.1)]
            marks += [(side * x, side * (x + 2), -0.05, 0.05) for x in range(10, 40, 4)]
            marks += [
                (side * LANE - 0.05, side * LANE + 0.05, y, y + 2.5) for y in (-19, -13, *range(11, 80, 6))
            ]
        polygons = [[(a, c, 0), (b, c, 0), (b, d, 0), (a, d, 0)] for a, b, c, d in marks]
        self._camera.fill(self.day, polygons, self._rng.uniform(178, 208, (len(marks), 1)) * (1, 1, 0.97))

    def _building(self, x: float, y: float) -> None:
        wall, height = np.array(_WALLS[self._rng.integers(len(_WALLS))]), self._rng.choice([6.4, 9.4])
        side = x if x > 0 else x + 11
        for (left, near), (dx, dy), shade in ((side, y), (0, 1), 0.95), ((x, y), (1, 0), 0.78):
            panel = partial(self._panel, (left, near), (dx, dy))
            panel((0, 11), (0, height), wall * shade)
            panel((0, 11), (0, 0.5), wall * shade * 0.6)
            for start, sill in product(np.arange(0.9, 10, 2.6), np.arange(1.1, height - 1, 3)):
                glow = np.multiply((210, 165, 90), self._rng.uniform(0.4, 1) * (self._rng.random() < 0.4))
                panel((start - 0.1, start + 1.4), (sill - 0.15, sill + 1.6), (205, 203, 196))
                for pane in start, start + 0.7:
                    panel((pane, pane + 0.6), (sill, sill + 1.5), (50, 60, 70), glow)
        self._paint([(x + a, y + b, height) for a, b in ((0, 0), (11, 0), (11, 11), (0, 11))], (98, 96, 98))

    def _tree(self, x: float, y: float) -> None:
        self._panel((x, y), (1, 0), (-0.15, 0.15), (0, 3), (66, 54, 44))
        directions = self._rng.normal(size=(700, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        directions = directions[np.argsort(directions @ (0, -1, 0.4))]
        centres = (x, y, 4.2) + directions * self._rng.uniform(1.1, 2.2, (700, 1))
        leaves = centres[:, None] + self._rng.normal(0, 0.22, (700, 3, 3))
        shade = np.zeros(self.day.shape[:2], np.uint8)
        self._camera.fill(shade, leaves - leaves[..., 2:] * SUN / SUN[2], np.ones(700))
        for image in self.day, self.night:
            cv2.subtract(image, image // 3, image, shade)
        colours = np.outer(0.9 + 0.35 * directions @ SUN + self._rng.normal(0, 0.12, 700), (66, 94, 48))
        self._camera.fill(self.day, leaves, colours)
        self._camera.fill(self.night, leaves, colours * lamplight(centres[:, 0], centres[:, 1]))

    def _furnish(self) -> None:
        for spot in _LAMPS[2:]:
            self._panel(spot, (1, 0), (-0.06, 0.06), (0, 6.5), _METAL)
            self._panel(spot, (1, 0), (-0.4, 0.4), (6.4, 6.6), (190, 190, 186), (255, 225, 160))
        for spot in SIGNALS:
            self._panel(spot, (1, 0), (-0.05, 0.05), (0, 3), _METAL)
            self._panel(spot, (1, 0), (-0.22, 0.22), (2.5, 3.6), (24, 24, 26))
        sign = partial(self._panel, (11.5, 8.0), (1, 0))
        sign((-0.05, 0.05), (0, 2), _METAL)
        sign((-0.8, 0.8), (1.9, 3), (30, 78, 150))
        for height, end in (2.15, 0.3), (2.4, 0.6), (2.65, 0.1):
            sign((-0.6, end), (height, height + 0.09), (225, 228, 232))

    def _panel(
        self,
        foot: tuple[float, float],
        direction: tuple[float, float],
        span: tuple[float, float],
        heights: tuple[float, float],
        colour: ArrayLike,
        glow: ArrayLike = 0,
    ) -> None:
        """An upright rectangle."""
        ends = foot + np.outer(span, direction)
        self._paint([(*ends[i], heights[j]) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))], colour, glow)

    def _paint(self, corners: list, colour: ArrayLike, glow: ArrayLike = 0) -> None:
        self._camera.fill(self.day, [corners], np.array([colour]))
        self._camera.fill(self.night, [corners], [np.multiply(colour, _NIGHT_SKY) + np.asarray(glow)])
