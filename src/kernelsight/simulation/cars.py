"""Cars as seen from above."""

from typing import NamedTuple

import cv2
import numpy as np

_DRAWN_LENGTH = 120  # px, before a car is reduced to its real size
_MARGIN = 0.25  # car lengths around the body, for blur and shadow
_PAINTS = (
    *((250, 250, 248), (238, 240, 242), (214, 218, 224), (192, 196, 203), (176, 178, 182), (232, 205, 120)),
    *((34, 35, 38), (44, 46, 52), (56, 58, 62), (36, 48, 84), (128, 36, 38), (72, 76, 84)),
)
_GLASS = np.array([38, 44, 52])


class Body(NamedTuple):
    """A car that heads along +x. `sprite` is RGB times opacity, then opacity; `size` is in pixels."""

    sprite: np.ndarray
    size: np.ndarray


def draw_body(rng: np.random.Generator, car_length: float) -> Body:
    size = np.array([rng.uniform(0.9, 1.1), rng.uniform(0.41, 0.46)])
    canvas_size = np.ceil((size + 2 * _MARGIN) * car_length).astype(int)
    zoom = int(np.ceil(_DRAWN_LENGTH / car_length))
    canvas = np.zeros((*canvas_size[::-1] * zoom, 4), np.uint8)

    def panel(outline: list[tuple[float, float]], colour: np.ndarray, narrow: float = 1) -> None:
        """Fill one side's outline and its mirror image. The body spans -1 to 1 both ways."""
        half = np.array(outline) * (1, narrow)
        points = np.vstack([half, half[::-1] * (1, -1)]) * size * car_length / 2 + canvas_size / 2
        fill = (*np.clip(colour, 0, 255).tolist(), 255)
        cv2.fillPoly(canvas, [np.rint(points * zoom - 0.5).astype(np.int32)], fill)

    paint = np.array(_PAINTS[rng.integers(len(_PAINTS))]) * rng.uniform(0.94, 1.04)
    glass = _GLASS * rng.uniform(0.7, 1.1) + paint.mean() * 0.13
    tail = rng.choice([-0.66, -0.88, -0.9])  # a saloon's rear window ends sooner than an estate's
    roof = tail + (0.24 if tail > -0.8 else 0.17)
    shell = [(1, 0.3), (0.95, 0.68), (0.82, 0.92), (0.55, 1), (-0.7, 1), (-0.92, 0.86), (-1, 0.45)]
    panel(shell, paint * 0.72)
    panel([(x * 0.97, y) for x, y in shell], paint * 0.95 + 3, narrow=0.87)
    panel([(0.93, 0.3), (0.8, 0.58), (0.5, 0.66)], paint + 7)
    panel([(0.54, 0.2), (0.5, 0.58), (0.4, 0.83), (tail + 0.1, 0.8), (tail, 0.5), (tail - 0.02, 0.1)], glass)
    panel([(0.22, 0.2), (0.17, 0.66), (roof + 0.03, 0.64), (roof, 0.2)], paint + 12)
    if rng.random() < 0.25:
        panel([(0.08, 0.4), (-0.12, 0.4)], glass * 1.2)
    sprite = cv2.resize(canvas.astype(np.float32), canvas_size.tolist(), interpolation=cv2.INTER_AREA)
    sprite[..., 3] = sprite[..., 3] / 255
    return Body(sprite, size * car_length)


def paint_car(image: np.ndarray, body: Body, pose: np.ndarray, shadow: np.ndarray) -> None:
    """Paint onto a float RGB image. `pose` (2, 3) maps pixels from the car's centre into the image."""
    half = np.array(body.sprite.shape[1::-1]) / 2
    reach = np.abs(pose[:, :2]) @ half
    low = np.maximum(np.floor(pose[:, 2] - reach), 0).astype(int)
    high = np.minimum(np.ceil(pose[:, 2] + reach), image.shape[1::-1]).astype(int)
    if (high <= low).any():
        return

    def place(layer: np.ndarray, shift: np.ndarray) -> np.ndarray:
        # OpenCV has a pixel's centre at whole coordinates, half a pixel before ours.
        offset = pose[:, 2] + shift - low - 0.5 - pose[:, :2] @ (half - 0.5)
        return cv2.warpAffine(layer, np.column_stack([pose[:, :2], offset]), (high - low).tolist())

    car = place(body.sprite, np.zeros(2))
    shade = cv2.GaussianBlur(place(body.sprite[..., 3], shadow), (0, 0), body.size[0] / 36)
    patch = image[low[1] : high[1], low[0] : high[0]]
    patch *= ((1 - 0.62 * shade) * (1 - car[..., 3]))[..., None]
    patch += car[..., :3]
