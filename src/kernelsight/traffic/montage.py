"""Traffic scenes pasted together from ordinary photos.

Photos show one large, sharp vehicle from the side of the road. A traffic camera shows many small ones from
above, hiding each other, through haze and glare, against a known background. Montages bridge that gap.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.painting import (
    blend_in,
    cut_out,
    light_up,
    load_cargo,
    paste,
    shade,
    silhouette,
    write_caption,
)
from kernelsight.traffic.photos import BACKGROUND, Photo
from kernelsight.traffic.scenes import LabelledScene, Scene

WIDTH, HEIGHT = 320, 240

_NIGHT_SHARE = 0.25
_JAM_SHARE = 0.35
_CARGO_SHARE = 0.22
_SMALLEST_PX = 18
_STANDING_SHARE = 0.25
_GHOST_SHARE = 0.08
_MIN_VISIBLE = 0.45
# The rounded cut-out loses mirrors, bumpers and wheels, which a box would hold.
_LOOSENESS = 1.09


class _Placed(NamedTuple):
    photo: Photo
    box: np.ndarray
    lorry: bool


@cache
def _grain() -> np.ndarray:
    return (
        np.random.default_rng(0).normal(size=(2 * HEIGHT, 2 * WIDTH, 1)).astype(np.float32).repeat(3, axis=2)
    )


class Montages:
    def __init__(self, photos: Sequence[Photo]) -> None:
        self._backgrounds = [photo.pixels for photo in photos if photo.label == BACKGROUND]
        self._vehicles = [photo for photo in photos if photo.label != BACKGROUND]
        self._lorry_label = next((p.label for p in self._vehicles if p.label in ("truck", "lorry")), None)

    def draw(self, random: np.random.Generator) -> LabelledScene:
        night = random.random() < _NIGHT_SHARE
        image = self._ground(random)
        behind, glow = image.copy(), np.zeros_like(image)
        owner = np.zeros((HEIGHT, WIDTH, 1), np.float32)
        placed = self._lay_out(random)
        areas = np.ones(len(placed))
        for number, (photo, box, lorry) in enumerate(placed):
            fate = random.random()
            ghost, standing = fate < _GHOST_SHARE, fate > 1 - _STANDING_SHARE
            pixels, alpha = cut_out(photo, box, random)
            if lorry:
                load_cargo(pixels, alpha, random)
            for canvas in [behind] if ghost else [image, behind] if standing else [image]:
                shade(canvas, box, 0.45)
                paste(canvas, pixels, alpha, box)
            if not (ghost or standing) and random.random() < 0.25:  # slow traffic smears into the median
                paste(
                    behind,
                    pixels,
                    0.7 * alpha,
                    box + np.tile(random.normal(0, 0.4, 2) * len(alpha), 2).astype(int),
                )
            if not ghost:
                solid = (alpha > 0.5).astype(np.float32)
                paste(owner, np.full_like(pixels, number + 1), solid, box)
                areas[number] = solid.sum()
                if night and not standing:
                    light_up(glow, box, random)
        for _ in range(random.poisson(1.0)):
            self._distract(image, random)
        visible = np.bincount(owner.ravel().astype(int), minlength=len(placed) + 1)[1:] / areas
        tight = np.array([item.box for item in placed], float).reshape(-1, 4)
        boxes = xyxy.clipped(xyxy.around(xyxy.centres(tight), _LOOSENESS * xyxy.sides(tight)), image.shape)
        clear = (visible >= _MIN_VISIBLE) & (xyxy.extent(boxes) >= _SMALLEST_PX)
        labels = [self._label_of(item) for item, keep in zip(placed, clear, strict=True) if keep]
        scene = self._film(image, behind, glow if night else None, random)
        return LabelledScene(scene, boxes[clear], labels, boxes[~clear & (visible > 0.15)])

    def _label_of(self, item: "_Placed") -> str:
        return self._lorry_label if item.lorry and self._lorry_label else item.photo.label

    def _ground(self, random: np.random.Generator) -> np.ndarray:
        """Patches of scenery, mostly with a marked road across them."""
        image = cv2.resize(self._scenery(random), (WIDTH, HEIGHT)).astype(np.float32)
        for _ in range(7):
            size = np.exp(random.uniform(np.log(40), np.log(220)))
            self._paste_scenery(image, size * random.uniform(0.7, 1.4, 2), random)
        vanishing = random.uniform((-WIDTH, -HEIGHT), (2 * WIDTH, 0.2 * HEIGHT))
        if random.random() < 0.75:
            left = random.uniform(-WIDTH, 0.4 * WIDTH)
            corners = [vanishing, (left, HEIGHT), (left + random.uniform(0.8, 2.5) * WIDTH, HEIGHT)]
            road = cv2.fillConvexPoly(np.zeros(image.shape[:2], np.uint8), np.array(corners, np.int32), 1)
            tarmac = image * np.float32(random.uniform(0, 0.12)) + np.float32(random.uniform(50, 170))
            cv2.copyTo(tarmac, road, image)
        for _ in range(random.integers(0, 9)):
            foot = np.array([random.uniform(-0.5, 1.5) * WIDTH, HEIGHT])
            top = vanishing if random.random() < 0.8 else foot - (0, HEIGHT)
            marks = np.sort(random.random(2 * random.integers(1, 6))).reshape(-1, 2, 1)
            paint, thickness = [random.choice([30.0, 180, 230])] * 3, int(random.integers(1, 5))
            cv2.polylines(image, list((top + marks * (foot - top)).astype(np.int32)), False, paint, thickness)
        if random.random() < 0.2:
            write_caption(image, random)
        return image

    def _scenery(self, random: np.random.Generator) -> np.ndarray:
        pixels = self._backgrounds[random.integers(len(self._backgrounds))]
        return cv2.flip(pixels, 1) if random.random() < 0.5 else pixels

    def _paste_scenery(self, image: np.ndarray, size: np.ndarray, random: np.random.Generator) -> None:
        corner = random.uniform((0, 0), (WIDTH, HEIGHT)) - size / 2
        box = np.concatenate([corner, corner + np.maximum(size, 3)]).astype(int)
        size = box[2:] - box[:2]
        pixels = cv2.resize(self._scenery(random), size.tolist(), interpolation=cv2.INTER_AREA)
        paste(image, pixels.astype(np.float32), silhouette(size, random), box)

    def _distract(self, image: np.ndarray, random: np.random.Generator) -> None:
        """Something that changes, but is no vehicle: a passer-by, or a patch of light or shade."""
        size = random.uniform(18, 70)
        if random.random() < 0.5:
            self._paste_scenery(image, size * np.array([random.uniform(0.25, 0.6), 1]), random)
        else:
            corner = random.uniform((0, 0), (WIDTH, HEIGHT))
            shade(image, np.concatenate([corner, corner + 1.5 * size]).astype(int), random.uniform(0.5, 1.5))

    def _lay_out(self, random: np.random.Generator) -> list[_Placed]:
        """Single vehicles and queues, far to near."""
        placed: list[_Placed] = []
        typical, jam = np.exp(random.uniform(np.log(22), np.log(110))), random.random() < _JAM_SHARE
        slant, anchor = (
            random.uniform(-0.6, 0.6),
            random.uniform((0.3 * WIDTH, 0.5 * HEIGHT), (0.7 * WIDTH, HEIGHT)),
        )
        for lane in range(random.integers(2, 5) if jam else random.integers(1, 3 + 200 // typical)):
            size, middle = typical * random.lognormal(0, 0.2), random.uniform((0, 0), (WIDTH, HEIGHT))
            if jam:
                size, middle = (
                    1.4 * typical,
                    anchor + typical * np.array([1.6 * lane - 2, random.normal(0, 0.5)]),
                )
            for _ in range(random.integers(4, 11) if jam else random.choice([1, 1, 2, 3])):
                photo = self._vehicles[random.integers(len(self._vehicles))]
                aspect, lorry = photo.pixels.shape[1] / photo.pixels.shape[0], random.random() < _CARGO_SHARE
                # From above, the roof makes a vehicle taller.
                aspect = aspect if random.random() < 0.15 else aspect**0.3 * random.uniform(0.62, 1.1)
                extent = np.clip(size * random.lognormal(0.35 * lorry, 0.18), 9, 220) * aspect ** np.array(
                    [0.5, -0.5]
                )
                box = np.concatenate([middle - extent / 2, middle + extent / 2]).astype(int)
                if (
                    not placed
                    or xyxy.best_overlap(box[None], np.array([item.box for item in placed]))[1][0] < 0.42
                ):
                    placed.append(_Placed(photo, box, lorry))
                step = np.array([slant + 0.1 * lane * jam + random.normal(0, 0.1), random.uniform(0.45, 1.1)])
                middle, size = middle - step * extent, size * 0.87
        return sorted(placed, key=lambda item: item.box[3])

    def _film(
        self, image: np.ndarray, behind: np.ndarray, glow: np.ndarray | None, random: np.random.Generator
    ) -> Scene:
        gain = random.uniform(0.6, 1.3) if glow is None else random.uniform(0.15, 0.5)
        colour = np.eye(3) + random.choice([random.uniform(0, 0.6), 1], p=[0.85, 0.15]) * (1 / 3 - np.eye(3))
        haze = random.uniform(0, 150) * max(1.1 - gain, 0) * random.uniform(0.85, 1.15, 3)
        tone, blur, noise = (
            np.column_stack([gain * colour, haze]),
            random.uniform(0.2, 0.9),
            random.uniform(0.3, 3),
        )
        pictures = []
        for canvas, extra in ((image, glow), (behind, None)):
            filmed = cv2.transform(canvas, tone)
            filmed = cv2.GaussianBlur(filmed if extra is None else filmed + extra, (5, 5), blur)
            row, column = random.integers((HEIGHT, WIDTH))
            filmed = cv2.scaleAdd(_grain()[row : row + HEIGHT, column : column + WIDTH], noise, filmed)
            pictures.append(cv2.convertScaleAbs(filmed))
        if random.random() < 0.25:
            return Scene(pictures[0])
        # Cameras shake, leaves sway, and the light is never quite as it was.
        shake = np.column_stack([np.eye(2), random.normal(0, 0.35, 2)])
        background = cv2.cvtColor(pictures[1], cv2.COLOR_RGB2GRAY)
        background = cv2.warpAffine(background, shake, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE)
        return Scene(pictures[0], cv2.convertScaleAbs(background, alpha=random.normal(1, 0.03)))


class SideViews(Montages):
    """For a camera that sees vehicles as the photos do: each keeps its shape and its surroundings."""

    def draw(self, random: np.random.Generator) -> LabelledScene:
        image = cv2.resize(self._scenery(random), (WIDTH, HEIGHT)).astype(np.float32)
        typical = np.exp(random.uniform(np.log(26), np.log(120)))
        # Scenery is pasted just as vehicles are, so that a seam gives nothing away.
        for size in np.sort(random.uniform(0.8, 3, 16))[::-1] * max(typical, 45):
            blend_in(image, self._scenery(random), random.uniform((0, 0), (WIDTH, HEIGHT)), size, random)
        behind, placed, labels = image.copy(), [], []
        for y in np.arange(random.uniform(0.3, 1.2) * typical, HEIGHT, 1.1 * typical):
            x = random.uniform(0, 2) * typical
            while x < WIDTH:
                photo, size = self._vehicles[random.integers(len(self._vehicles))], random.lognormal(0, 0.1)
                middle = np.array([x, y + random.normal(0, 0.1) * typical])
                if is_vehicle := random.random() < 0.6:
                    labels.append(photo.label)
                pixels = photo.pixels[:, :: random.choice([-1, 1])] if is_vehicle else self._scenery(random)
                box = blend_in(image, pixels, middle, size * typical, random)
                placed += [box] * is_vehicle
                x += (box[2] - box[0]) * random.uniform(0.85, 1.6)
        for _ in range(random.poisson(150 / typical)):  # posts, trees and people in front
            self._paste_scenery(image, typical * random.uniform((0.05, 1), (0.3, 3)), random)
        whole = np.array(placed, float).reshape(-1, 4)
        boxes = xyxy.clipped(whole, image.shape)
        clear = xyxy.sides(boxes).prod(1) > 0.7 * xyxy.sides(whole).prod(1)
        scene = self._film(image, behind, None, random)
        scene = scene if random.random() < 0.25 else Scene(scene.image)
        return LabelledScene(scene, boxes[clear], np.array(labels, str)[clear].tolist(), boxes[~clear])
