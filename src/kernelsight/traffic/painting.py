"""The strokes from which made-up training scenes are painted."""

import cv2
import numpy as np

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
    rows = np.linspace(0, 1, 2 * height) ** random.uniform(1, 1.5) * (2 * height - 1)
    pixels = pixels[rows.astype(int), :: random.choice([-1, 1])][:, :, random.permutation(3)]
    pixels = cv2.resize(pixels, (width, height)).astype(np.float32) * np.float32(random.uniform(0.7, 1.4))
    alpha = silhouette(np.array([width, height]), random)
    return np.minimum(pixels, 255), alpha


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
    x, y = (np.linspace(-1, 1, count, dtype=np.float32) for count in size)
    power = np.where(y < 0, random.uniform(2.5, 5), random.uniform(4, 8)).astype(np.float32)[:, None]
    radius = np.abs(x) ** power + np.abs(y[:, None]) ** power
    return np.clip((1.25 - radius) * 2, 0, 1)


def _overlap(canvas: np.ndarray, box: np.ndarray) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """The part of the canvas that the box covers, and the part of the box that is on the canvas."""
    left, top, right, bottom = np.clip(box, 0, np.tile(canvas.shape[1::-1], 2)).tolist()
    x, y = max(left - box[0], 0), max(top - box[1], 0)
    return np.s_[top:bottom, left:right], np.s_[y : y + bottom - top, x : x + right - left]


def paste(canvas: np.ndarray, pixels: np.ndarray, alpha: np.ndarray, box: np.ndarray) -> None:
    on, part = _overlap(canvas, box)
    canvas[on] += (alpha[part][:, :, None] if canvas.ndim == 3 else alpha[part]) * (pixels[part] - canvas[on])


def soft_spot(
    canvas: np.ndarray, middle: np.ndarray, radii: np.ndarray
) -> tuple[tuple[slice, slice], np.ndarray]:
    """A part of the canvas, and a Gaussian spot on it."""
    on, _ = _overlap(canvas, np.concatenate([middle - 2.2 * radii, middle + 2.2 * radii + 1]).astype(int))
    y, x = (
        np.exp(-(((np.arange(span.start, span.stop) - at) / radius) ** 2)).astype(np.float32)
        for span, at, radius in zip(on, middle[::-1], radii[::-1], strict=True)
    )
    return on, np.outer(y, x)[:, :, None]


def shade(canvas: np.ndarray, box: np.ndarray, factor: float) -> None:
    """Scale the light on the ground under a box."""
    size = box[2:] - box[:2]
    on, spot = soft_spot(canvas, box[:2] + size * (0.5, 0.85), size * (0.45, 0.2))
    canvas[on] *= 1 + np.float32(factor - 1) * spot


def light_up(glow: np.ndarray, box: np.ndarray, random: np.random.Generator) -> None:
    """Head lamps with their glare on the road, or tail lamps."""
    size, ahead = box[2:] - box[:2], random.random() < 0.6
    colour = np.array([1, 1, 0.9] if ahead else [1, 0.35, 0.25], np.float32) * np.float32(
        random.uniform(150, 450)
    )
    height = random.uniform(0.65, 0.85) if ahead else random.uniform(0.45, 0.8)
    middle, apart, radius = random.normal(0.5, 0.06), random.uniform(0.2, 0.36), random.uniform(0.05, 0.12)
    spots = [((middle + side * apart, height), (radius, radius), 1.0) for side in (-1, 1)]
    spots.append(((middle, height), (0.5, 0.4), 0.08))
    if ahead:
        spots.append(
            ((random.normal(0.5, 0.3), random.uniform(1.4, 2)), (0.55, 0.6), random.uniform(0, 0.35))
        )
    for place, radii, strength in spots:
        on, spot = soft_spot(glow, box[:2] + size * place, size[0] * np.array(radii))
        glow[on] += spot * (colour * np.float32(strength))


def write_caption(image: np.ndarray, random: np.random.Generator) -> None:
    """Cameras print their name and the time on the picture."""
    text = "".join(map(chr, random.integers(48, 123, random.integers(4, 20))))
    ink = np.zeros(image.shape[:2], np.uint8)
    place = random.integers((image.shape[1] // 2, len(image))).tolist()
    cv2.putText(ink, text, place, cv2.FONT_HERSHEY_SIMPLEX, random.uniform(0.4, 1), 255, 2)
    image[cv2.dilate(ink, np.ones((9, 15), np.uint8)) > 0] *= random.random()
    image[ink > 127] = 240
