"""All that stands still: grass, roads, houses and trees. Lengths are in car lengths."""

from itertools import product

import cv2
import numpy as np
from numpy.typing import ArrayLike

from kernelsight.simulation.roads import LANE_WIDTH, PAVEMENT_WIDTH, Road

_SUBPIXEL_BITS = 4
_GRASS, _DRY_GRASS = np.array([72, 94, 58], np.float32), np.array([116, 118, 82], np.float32)
_ROOFS = ((158, 96, 76), (140, 84, 68), (112, 112, 118), (170, 166, 158), (92, 90, 94))
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def draw_ground(
    rng: np.random.Generator, roads: list[Road], size: tuple[int, int], car_length: float, sun: np.ndarray
) -> np.ndarray:
    """Return uint8 RGB pixels of this width and height. `sun` is the unit vector along the shadows."""
    ground = _Ground(rng, roads, size, car_length, sun)
    ground.pave()
    ground.mark_lanes()
    ground.build_houses()
    ground.weather()
    ground.plant_trees()
    return ground.image


class _Ground:
    def __init__(
        self,
        rng: np.random.Generator,
        roads: list[Road],
        size: tuple[int, int],
        scale: float,
        sun: np.ndarray,
    ) -> None:
        self.rng, self.roads, self.size, self.scale, self.sun = rng, roads, size, scale, sun
        self.extent = np.array(size) / scale / 2
        self.reach = 2 * float(np.hypot(*self.extent))
        self.houses = np.empty((0, 3))  # x, y and radius
        dryness = np.clip(0.35 + 0.2 * self.noise(3) + 0.1 * self.noise(0.6), 0, 1)[..., None]
        self.image = (_GRASS + dryness * (_DRY_GRASS - _GRASS)).astype(np.uint8)
        self.multiply(1 + 0.05 * self.noise(0.1))

    def pave(self) -> None:
        for extra, colour in (PAVEMENT_WIDTH, (158, 155, 148)), (0.06, (178, 176, 170)), (0, (119, 120, 122)):
            for road in self.roads:
                self.stripe(road, 0, 0, (self.reach, road.half_width + extra), colour)
        for road in self.roads:
            for lane, wheel in product(range(-road.lanes, road.lanes), (0.28, 0.72)):
                self.stripe(road, 0, (lane + wheel) * LANE_WIDTH, (self.reach, 0.06), (116, 117, 119))
            for along in self.rng.uniform(-self.reach, self.reach, round(self.reach / 2)):  # repairs
                half = self.rng.uniform((0.2, 0.08), (1.2, 0.3))
                across = self.rng.uniform(-1, 1) * (road.half_width - 0.35)
                self.stripe(road, along, across, half, np.add((118, 119, 121), self.rng.uniform(-9, 7)))

    def mark_lanes(self) -> None:
        for road in self.roads:
            others = [other for other in self.roads if other is not road]
            dashes = [0.0] if road.lanes == 1 else [-LANE_WIDTH, LANE_WIDTH]
            solid = [] if road.lanes == 1 else [-2 * LANE_WIDTH, -0.045, 0.045, 2 * LANE_WIDTH]
            for step, along in enumerate(np.arange(-self.reach, self.reach, 0.6)):
                for across in solid + dashes * (step % 3 == 0):
                    if all(other.clearance(road.point(along, across)) > 0.6 for other in others):
                        white = np.add((205, 205, 200), self.rng.uniform(-14, 8))
                        self.stripe(road, along, across, (0.3, 0.008), white)

    def build_houses(self) -> None:
        for road, side in product(self.roads, (1, -1)):
            for along in np.arange(-self.reach, self.reach, 1.3):
                half = self.rng.uniform((1.1, 0.8), (2.0, 1.15))
                radius = float(np.hypot(*half))
                setback = road.half_width + PAVEMENT_WIDTH + half[1] + self.rng.uniform(0.9, 1.5)
                centre = road.point(along, side * setback)
                others = [other for other in self.roads if other is not road]
                if self.rng.random() < 0.45 and self.is_free(centre, radius + 0.4, others):
                    path = (setback - road.half_width - PAVEMENT_WIDTH) / 2
                    self.stripe(road, along, side * (setback - path), (0.22, path), (152, 148, 140))
                    self.build_house(centre, half, np.array([road.along, road.across]))
                    self.houses = np.vstack([self.houses, [*centre, radius]])

    def build_house(self, centre: np.ndarray, half: np.ndarray, axes: np.ndarray) -> None:
        eaves = centre + _SQUARE * half @ axes
        self.fill(centre + _SQUARE * (half + 0.25) @ axes, (142, 139, 130))
        shadow = cv2.convexHull(np.vstack([eaves, eaves + 0.6 * self.sun]).astype(np.float32))
        self.fill(shadow[:, 0], (42, 49, 50))
        colour = np.array(_ROOFS[self.rng.integers(len(_ROOFS))])
        ridge = centre + np.outer([-1, 1, 1, -1], axes[0]) * (
            half[0] - half[1] * self.rng.choice([0.05, 0.9])
        )
        self.fill(eaves, colour)
        for corner, facing in enumerate([-axes[1], axes[0], axes[1], -axes[0]]):
            ends = [corner, (corner + 1) % 4]
            self.fill(np.vstack([eaves[ends], ridge[ends[::-1]]]), colour * (1 - 0.28 * facing @ self.sun))
        for spot in centre + self.rng.uniform(-0.65, 0.65, (3, 2)) * half @ axes:  # chimneys and skylights
            self.fill(spot + 0.09 * self.sun + 0.07 * _SQUARE @ axes, colour * 0.45)
            self.fill(spot + 0.06 * _SQUARE @ axes, (196, 196, 198))

    def weather(self) -> None:
        self.multiply(1 + 0.03 * self.noise(4) + 0.014 * self.noise(0.5) + 0.016 * self.noise(0.08))

    def plant_trees(self) -> None:
        spots = self.rng.uniform(-self.extent, self.extent, (round(1.5 * self.extent.prod()), 2))
        radii = self.rng.uniform(0.35, 1.15, len(spots))
        trees = [
            (spot, radius)
            for spot, radius in zip(spots, radii, strict=True)
            if self.is_free(spot, radius, self.roads)
        ]
        shade = np.zeros(self.size[::-1], np.uint8)
        crowns = np.zeros((*shade.shape, 4), np.uint8)
        for spot, radius in trees:
            green = np.array([62, 84, 50]) * self.rng.uniform(0.8, 1.2) + (self.rng.uniform(-6, 10), 0, 0)
            count = round(30 + 90 * radius**2)
            # Clumps of leaves from the rim inwards, so that the higher ones cover the lower.
            out, turn = np.sqrt(np.linspace(0.8, 0, count)), self.rng.uniform(0, 2 * np.pi, count)
            offsets = out[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])
            lights = 1.12 - 0.3 * out - 0.36 * offsets @ self.sun + self.rng.normal(0, 0.1, count)
            centres, sizes = spot + radius * offsets, self.rng.uniform(0.09, 0.2, count)
            self.discs(shade, centres + 0.6 * radius * self.sun, sizes * 1.3, np.full((count, 1), 255))
            self.discs(
                crowns, centres, sizes, np.column_stack([np.outer(lights, green), np.full(count, 255)])
            )
        self.multiply(1 - 0.5 / 255 * cv2.GaussianBlur(shade, (0, 0), self.scale / 24).astype(np.float32))
        self.multiply(1 - crowns[..., 3].astype(np.float32) / 255)
        leaves = 1 + 0.13 * self.noise(0.09) + 0.08 * self.noise(0.2)
        self.image = cv2.add(self.image, cv2.convertScaleAbs(crowns[..., :3] * leaves[..., None]))

    def is_free(self, point: np.ndarray, radius: float, roads: list[Road]) -> bool:
        return (
            bool((np.abs(point) < self.extent + radius).all())
            and all(road.clearance(point) > radius + 0.2 for road in roads)
            and bool((np.hypot(*(point - self.houses[:, :2]).T) > 0.85 * (self.houses[:, 2] + radius)).all())
        )

    def noise(self, grain: float) -> np.ndarray:
        """Smooth noise of about unit variance, whose blobs are `grain` across."""
        cells = np.ceil(np.array(self.size[::-1]) / max(grain * self.scale, 1)).astype(int) + 1
        return cv2.resize(
            self.rng.standard_normal(cells, np.float32), self.size, interpolation=cv2.INTER_CUBIC
        )

    def multiply(self, gain: np.ndarray) -> None:
        self.image = cv2.convertScaleAbs(self.image * gain[..., None])

    def stripe(self, road: Road, along: float, across: float, half: ArrayLike, colour: ArrayLike) -> None:
        self.fill(road.point(along, across) + _SQUARE * half @ [road.along, road.across], colour)

    def fill(self, corners: np.ndarray, colour: ArrayLike) -> None:
        paint = np.asarray(colour).tolist()
        cv2.fillConvexPoly(self.image, self.to_pixels(corners), paint, cv2.LINE_AA, _SUBPIXEL_BITS)

    def discs(self, layer: np.ndarray, centres: np.ndarray, radii: np.ndarray, colours: np.ndarray) -> None:
        pixels = np.rint(radii * self.scale * 2**_SUBPIXEL_BITS).astype(int).tolist()
        for centre, radius, colour in zip(
            self.to_pixels(centres).tolist(), pixels, colours.tolist(), strict=True
        ):
            cv2.circle(layer, centre, radius, colour, cv2.FILLED, cv2.LINE_8, _SUBPIXEL_BITS)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return np.rint(((points + self.extent) * self.scale - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
