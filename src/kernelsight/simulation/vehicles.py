"""Cars, buses and trucks as flat faces, in metres. A vehicle stands on the origin and heads along +x."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

LABELS = ("car", "bus", "truck")
_CORNERS = 12  # of every face, so that all fit one array
_PAINTS = (
    *((236, 237, 238), (226, 226, 220), (176, 181, 188), (150, 154, 160), (98, 102, 110), (36, 37, 42)),
    *((48, 50, 56), (40, 60, 112), (156, 36, 38), (170, 160, 138), (240, 240, 240), (66, 100, 146)),
)
_LIVERIES = ((188, 40, 38), (226, 228, 226), (44, 96, 160), (218, 178, 56))
_BLACK, _GLASS = (22, 22, 24), np.array([30, 38, 44])

Ring = tuple[float, float, float, float, float]  # height, back, front, half width, radius of the corners


class Model(NamedTuple):
    """Faces in the order of painting, from the road up. `glows` is the light that each gives at night."""

    label: str
    length: float
    width: float
    faces: np.ndarray
    normals: np.ndarray
    colours: np.ndarray
    glows: np.ndarray


def build_vehicle(rng: np.random.Generator, label: str) -> Model:
    shop = _Workshop()
    paints = _LIVERIES if label == "bus" else _PAINTS
    paint = np.multiply(paints[rng.integers(len(paints))], rng.uniform(0.93, 1.03))
    {"car": shop.car, "bus": shop.bus, "truck": shop.truck}[label](rng, paint)
    faces, normals, colours, glows = (np.array(column, float) for column in zip(*shop.faces, strict=True))
    faces *= rng.uniform(0.95, 1.04, 3)
    length, width, _ = np.ptp(faces, axis=(0, 1))
    return Model(label, length, width, faces, normals, colours, glows)


def _outline(ring: Ring) -> np.ndarray:
    """Anticlockwise from the front left. Edges 2 and 8 are the sides, 5 the back and 11 the front."""
    height, back, front, half, radius = ring
    quarter = np.array([(0, radius), (0.3 * radius, 0.3 * radius), (radius, 0)])
    left = np.vstack([(front, half) - quarter, (back, half) + quarter[::-1] * (1, -1)])
    return np.column_stack([np.vstack([left, left[::-1] * (1, -1)]), np.full(_CORNERS, height)])


class _Workshop:
    def __init__(self) -> None:
        self.faces: list[tuple[np.ndarray, ArrayLike, ArrayLike, ArrayLike]] = []

    def car(self, rng: np.random.Generator, paint: np.ndarray) -> None:
        # A saloon, a hatchback or a tall estate: half length, waist, roof, and the cabin's foot and top.
        end, waist, roof, foot, top = (
            (2.25, 0.92, 1.42, -1.6, -0.9),
            (2.0, 0.94, 1.47, -1.88, -1.4),
            (2.25, 1.05, 1.68, -2.14, -1.8),
        )[rng.integers(3)]
        hip, scuttle = waist - 0.14, end - 1.0
        self.shell([(0.16, 0.1 - end, end - 0.06, 0.85, 0.3), (0.3, -end, end, 0.89, 0.3)], _BLACK)
        self.shell([(z, -end, end, 0.9, 0.32) for z in (0.3, 0.52)], paint * 0.85)
        shoulder = (waist - 0.05, 0.05 - end, end - 0.35, 0.86, 0.34)
        sill, eaves = (waist, foot, scuttle, 0.81, 0.2), (roof - 0.05, top, scuttle - 0.8, 0.62, 0.14)
        self.shell([*((z, -end, end, 0.9, 0.32) for z in (0.52, hip)), shoulder, sill], paint)
        self.windows(sill, eaves, paint, rng)
        self.shell([eaves, (roof, top + 0.2, scuttle - 1.05, 0.5, 0.14)], paint)
        for side in 1, -1:
            post = [(-0.3, 0.81, waist), (-0.16, 0.81, waist), (-0.2, 0.62, eaves[0]), (-0.3, 0.62, eaves[0])]
            self.add(np.multiply(post, (1, side, 1)), (0, side, 0.3), paint * 0.6)
            self.ends(scuttle - 0.3, side, (0.82, 1.0), (waist, waist + 0.13), paint * 0.7)
        if rng.random() < 0.25:
            self.add(_outline((roof, -0.3, 0.1, 0.36, 0.04)), (0, 0, 1), _GLASS)
        self.fittings(end, 0.9, hip, 0.33, (0.8 - end, end - 0.85))

    def bus(self, rng: np.random.Generator, paint: np.ndarray) -> None:
        skirt, sill, eaves, roof = ((z, -5.4, 5.4, 1.25, 0.16) for z in (0.3, 1.35, 2.55, 2.95))
        self.shell([skirt, sill], paint)
        self.windows(sill, eaves, paint, rng)
        self.shell([eaves, roof, (3.08, -5.2, 5.15, 1.05, 0.2)], paint)
        self.add(_outline((3.08, -5.0, 4.9, 0.98, 0.2)), (0, 0, 1), (214, 214, 210))
        for back, front in (-3.8, -3.0), (0.2, 2.6):
            self.shell([(z, back, front, 0.65, 0.15) for z in (3.08, 3.28)], (188, 190, 190))
        for side in 1, -1:
            for x in np.arange(-4.0, 5, 1.4):
                post = [
                    (x + dx, 1.25 * side, z) for dx, z in ((0, 1.35), (0.12, 1.35), (0.12, 2.55), (0, 2.55))
                ]
                self.add(post, (0, side, 0), paint * 0.6)
        self.ends(5.4, 1, (0, 0.85), (2.6, 2.88), _BLACK)
        self.ends(5.4, 1, (0, 0.6), (2.7, 2.78), (210, 160, 50), (170, 110, 20))
        self.fittings(5.4, 1.25, 1.0, 0.5, (-2.9, 3.3))

    def truck(self, rng: np.random.Generator, paint: np.ndarray) -> None:
        self.shell([(z, -3.4, 3.3, 1.05, 0.05) for z in (0.35, 1.0)], _BLACK)
        sill, eaves = (1.5, 1.75, 3.4, 1.1, 0.18), (2.25, 1.75, 3.15, 1.02, 0.18)
        self.shell([(0.4, 1.75, 3.4, 1.1, 0.18), sill], paint)
        self.windows(sill, eaves, paint, rng)
        self.shell([eaves, (2.45, 1.8, 2.95, 0.92, 0.18)], paint)
        self.fittings(3.4, 1.1, 0.95, 0.46, (-1.9, 2.45))
        self.ends(3.4, 1, (0, 0.7), (1.05, 1.3), _BLACK)
        # The load hides the cab from behind, but from ahead its front wall shows only above the cab.
        load, start = np.full(3, rng.uniform(195, 235)), len(self.faces)
        for low, high, colour in (1.0, 1.7, load), (1.7, 2.1, _LIVERIES[rng.integers(4)]), (2.1, 2.45, load):
            self.shell([(z, -3.4, 1.65, 1.17, 0.02) for z in (low, high)], colour)
        walls, self.faces = self.faces[start:], self.faces[:start]
        ahead = [np.asarray(wall[1])[0] > 0.1 for wall in walls]
        self.faces[:0] = [wall for wall, front in zip(walls, ahead, strict=True) if front]
        self.faces += [wall for wall, front in zip(walls, ahead, strict=True) if not front]
        self.shell([(z, -3.4, 1.65, 1.17, 0.02) for z in (2.45, 3.15)], load)
        self.add(_outline((3.15, -3.4, 1.65, 1.17, 0.02)), (0, 0, 1), load * 0.95)

    def fittings(self, end: float, half: float, hip: float, wheel: float, axles: tuple[float, float]) -> None:
        turn = np.linspace(0, 2 * np.pi, _CORNERS, endpoint=False)
        disc = np.column_stack([np.cos(turn), 0 * turn, np.sin(turn)])
        for side in 1, -1:
            for axle in axles:
                for radius, colour in (wheel, _BLACK), (0.58 * wheel, (160, 162, 166)), (0.06, _BLACK):
                    self.add(disc * radius + (axle, side * half, wheel), (0, side, 0), colour)
        lamps = (half - 0.42, half - 0.08)
        self.ends(end, 1, (0, half - 0.48), (hip - 0.19, hip - 0.02), _BLACK)
        self.ends(end, 1, (0, half - 0.3), (hip - 0.46, hip - 0.32), _BLACK)
        self.ends(end, 1, lamps, (hip - 0.15, hip + 0.02), (235, 238, 240), (255, 244, 215))
        self.ends(end, 1, (0, 0.25), (hip - 0.37, hip - 0.25), (240, 240, 235))
        self.ends(-end, -1, lamps, (hip - 0.13, hip + 0.04), (160, 24, 24), (230, 30, 20))
        self.ends(-end, -1, (0, 0.25), (hip - 0.24, hip - 0.11), (235, 230, 205))

    def windows(self, sill: Ring, eaves: Ring, paint: np.ndarray, rng: np.random.Generator) -> None:
        """Glass between pillars at the corners, reflecting more sky towards the top."""
        sky = rng.uniform(8, 40)
        for low, high in pairwise(np.linspace(0, 1, 4)):
            colours = np.tile(paint * 0.9, (_CORNERS, 1))
            colours[2::3] = _GLASS + sky * low
            self.shell([np.add(sill, share * np.subtract(eaves, sill)) for share in (low, high)], colours)

    def shell(self, rings: list, colours: ArrayLike) -> None:
        """Walls from each ring to the next, and a lid if they lean in far enough to be a roof."""
        for low, high in pairwise(map(_outline, rings)):
            walls = np.stack([low, np.roll(low, -1, 0), np.roll(high, -1, 0), high], 1)
            normals = np.cross(walls[:, 2] - walls[:, 0], walls[:, 3] - walls[:, 1])
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            for face in zip(walls, normals, np.broadcast_to(colours, (_CORNERS, 3)), strict=True):
                self.add(*face)
        if 0 < rings[-1][0] - rings[-2][0] < 0.21 and np.ndim(colours) == 1:
            self.add(high, (0, 0, 1), colours)

    def ends(
        self,
        x: float,
        facing: int,
        span: tuple[float, float],
        heights: tuple[float, float],
        colour: ArrayLike,
        glow: ArrayLike = (0, 0, 0),
    ) -> None:
        """A patch that faces forwards (1) or backwards (-1), and its mirror image."""
        for side in 1, -1:
            patch = [(x, side * span[i], heights[j]) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))]
            self.add(patch, (facing, 0, 0), colour, glow)

    def add(
        self, corners: ArrayLike, normal: ArrayLike, colour: ArrayLike, glow: ArrayLike = (0, 0, 0)
    ) -> None:
        points = np.asarray(corners)
        self.faces.append((points.repeat(_CORNERS // len(points), axis=0), normal, colour, glow))
