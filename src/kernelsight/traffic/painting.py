"""The strokes from which made-up training scenes are painted."""

import cv2
import numpy as np
from numba import njit

from kernelsight.traffic.photos import Photo


def blend_in(
    canvas: np.ndarray, pixels: np.ndarray, middle: np.ndarray, extent: float, random: np.random.Generator
) -> np.ndarray:
    """Paste a whole photo in its own shape, with soft edges. Returns its box."""
    aspect = pixels.shape[1] / pixels.shape[0]
    size = np.maximum(extent * aspect ** np.array([0.5, -0.5]), 3).astype(int)
    box = np.tile((middle - size / 2).astype(int), 2) + np.append((0, 0), size)
    x, y = (np.minimum((1 - np.abs(np.linspace(-1, 1, n, dtype=np.float32))) * 8 + 0.2, 1) for n in size)
    pixels = cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_AREA).astype(np.float32)
    paste(canvas, pixels * np.float32(random.uniform(0.7, 1.1)), np.outer(y, x), box)
    return box


def cut_out(photo: Photo, box: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The vehicle at the size of its box, with its upper part stretched, and its opacity."""
    width, height = (box[2:] - box[:2]).tolist()
    pixels = cv2.resize(photo.pixels, (width, 2 * height), interpolation=cv2.INTER_AREA)
    stretch, mirror, channels = random.uniform(1, 1.5), not random.integers(2), random.permutation(3)
    pixels = _disguised(pixels, stretch, mirror, channels, random.uniform(0.7, 1.4))
    return pixels, silhouette(box[2:] - box[:2], random)


@njit(cache=True, nogil=True)
def _disguised(
    tall: np.ndarray, stretch: float, mirror: bool, channels: np.ndarray, gain: float
) -> np.ndarray:
    """Half as tall. Rows are taken at their share of the height to the power `stretch`."""
    last, width = len(tall) - 1, tall.shape[1]
    out = np.empty((len(tall) // 2, width, 3), np.float32)
    for y in range(len(out)):
        upper = tall[int((2 * y / last) ** stretch * last)]
        lower = tall[int(((2 * y + 1) / last) ** stretch * last)]
        for x in range(width):
            source = width - 1 - x if mirror else x
            for c in range(3):
                out[y, x, c] = min((upper[source, channels[c]] + lower[source, channels[c]]) / 2 * gain, 255)
    return out


def load_cargo(pixels: np.ndarray, alpha: np.ndarray, random: np.random.Generator) -> None:
    """Make the vehicle the foot of a lorry: a plain box with a roof and a side that recede."""
    size = np.array(alpha.shape[::-1])
    side, roof, foot = random.uniform(0, 0.45), random.uniform(0.1, 0.4), random.uniform(0.55, 0.85)
    corner = (size * (side, foot - 0.1)).astype(int)
    base = cv2.resize(pixels, (size - corner).tolist(), interpolation=cv2.INTER_AREA)
    paint = np.clip(random.uniform(50, 230) + random.normal(0, 25, 3), 0, 255)
    far = (1 - side) * 0.85
    faces = [
        ([(0, 0), (side, roof), (side, 1), (0, 1 - roof - 0.1)], 0.25),
        ([(0, 0), (side, roof), (side, foot), (0, foot - roof)], random.uniform(0.5, 0.9)),
        ([(0, 0), (far, 0), (1, roof), (side, roof)], random.uniform(0.9, 1.3)),
        ([(side, roof), (1, roof), (1, foot), (side, foot)], 1.0),
    ]
    texture, alpha[:] = (pixels - pixels.mean()) * np.float32(random.uniform(0.03, 0.35)), 0
    for outline, light in faces:
        points = np.rint(outline * (size - 1)).astype(np.int32)
        cv2.fillConvexPoly(pixels, points, (light * paint).tolist())
        cv2.polylines(pixels, [points], True, (light * paint * random.uniform(0.5, 1.2)).tolist())
        cv2.fillConvexPoly(alpha, points, 1.0)
    pixels += texture
    pixels[corner[1] :, corner[0] :], alpha[corner[1] :, corner[0] :] = base, 1
    if random.random() < 0.5:
        pixels[:], alpha[:] = pixels[:, ::-1].copy(), alpha[:, ::-1].copy()


def silhouette(size: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A soft, rounded shape, narrower at the top, that touches all four sides."""
    return _silhouette(int(size[0]), int(size[1]), random.uniform(2.5, 5), random.uniform(4, 8))


@njit(cache=True, nogil=True)
def _silhouette(width: int, height: int, upper_power: float, lower_power: float) -> np.ndarray:
    alpha, across = np.empty((height, width), np.float32), np.empty(width, np.float32)
    power = 0.0
    for row in range(height):
        y = 2 * row / max(height - 1, 1) - 1
        power, before = upper_power if y < 0 else lower_power, power
        if power != before:
            for column in range(width):
                across[column] = abs(2 * column / max(width - 1, 1) - 1) ** power
        room = 1.25 - abs(y) ** power
        for column in range(width):
            alpha[row, column] = min(max(2 * (room - across[column]), 0), 1)
    return alpha


@njit(cache=True, nogil=True)
def paste(canvas: np.ndarray, pixels: np.ndarray, alpha: np.ndarray, box: np.ndarray) -> None:
    """`pixels` and `alpha` start at the box's corner. What falls off the canvas is left out."""
    for y in range(max(-box[1], 0), min(len(alpha), len(canvas) - box[1])):
        for x in range(max(-box[0], 0), min(alpha.shape[1], canvas.shape[1] - box[0])):
            row, column = np.uint64(box[1] + y), np.uint64(box[0] + x)
            for c in range(canvas.shape[2]):
                under = canvas[row, column, c]
                canvas[row, column, c] = under + alpha[y, x] * (pixels[y, x, c] - under)


@njit(cache=True, nogil=True)
def _soft_spot(
    canvas: np.ndarray, middle: np.ndarray, radii: np.ndarray, gain: float, colour: np.ndarray
) -> None:
    """In a Gaussian spot, add `gain` times the light that is there, and a `colour`."""
    left, top = max(int(middle[0] - 2.2 * radii[0]), 0), max(int(middle[1] - 2.2 * radii[1]), 0)
    right = min(int(middle[0] + 2.2 * radii[0] + 1), canvas.shape[1])
    across = np.empty(max(right - left, 0))
    for x in range(len(across)):
        across[x] = np.exp(-(((left + x - middle[0]) / radii[0]) ** 2))
    for y in range(top, min(int(middle[1] + 2.2 * radii[1] + 1), len(canvas))):
        down, row = np.exp(-(((y - middle[1]) / radii[1]) ** 2)), canvas[y, left:]
        for x in range(len(across)):
            for c in range(3):
                row[x, c] += down * across[x] * (gain * row[x, c] + colour[c])


def shade(canvas: np.ndarray, box: np.ndarray, factor: float) -> None:
    """Scale the light on the ground under a box."""
    size = box[2:] - box[:2]
    _soft_spot(canvas, box[:2] + size * (0.5, 0.85), size * (0.45, 0.2), factor - 1, np.zeros(3))


def light_up(glow: np.ndarray, box: np.ndarray, random: np.random.Generator) -> None:
    """Head lamps with their glare on the road, or tail lamps."""
    size, ahead = box[2:] - box[:2], random.random() < 0.6
    colour = np.array([1, 1, 0.9] if ahead else [1, 0.35, 0.25]) * random.uniform(150, 450)
    height = random.uniform(0.65, 0.85) if ahead else random.uniform(0.45, 0.8)
    middle, apart, radius = random.normal(0.5, 0.06), random.uniform(0.2, 0.36), random.uniform(0.05, 0.12)
    spots = [((middle + side * apart, height), (radius, radius), 1.0) for side in (-1, 1)]
    spots.append(((middle, height), (0.5, 0.4), 0.08))
    if ahead:
        spots.append(
            ((random.normal(0.5, 0.3), random.uniform(1.4, 2)), (0.55, 0.6), random.uniform(0, 0.35))
        )
    for place, radii, strength in spots:
        _soft_spot(glow, box[:2] + size * place, size[0] * np.array(radii), 0.0, colour * strength)


def write_caption(image: np.ndarray, random: np.random.Generator) -> None:
    """Cameras print their name and the time on the picture."""
    text = "".join(map(chr, random.integers(48, 123, random.integers(4, 20))))
    ink = np.zeros(image.shape[:2], np.uint8)
    place = random.integers((image.shape[1] // 2, len(image))).tolist()
    cv2.putText(ink, text, place, cv2.FONT_HERSHEY_SIMPLEX, random.uniform(0.4, 1), 255, 2)
    image[cv2.dilate(ink, np.ones((9, 15), np.uint8)) > 0] *= random.random()
    image[ink > 127] = 240
