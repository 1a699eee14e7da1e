"""Black borders and holes, where a frame shows no ground."""

import cv2
import numpy as np

from kernelsight.features.median import NO_DATA, masked, with_data

_BLACK = 2
_SIDE_PX = 33  # more than any vehicle's width
_RINGING, _RINGING_PX = 48, 10
_RIM_PX = 3


def mark_no_data(image: np.ndarray) -> np.ndarray:
    """A copy that is `NO_DATA` on borders and holes, and nowhere else.

    They are what a black square covers, which may jut out of the image, with the dim fringe that JPEG
    leaves beside it, and a rim.
    """
    if _may_have_holes(image):
        black = np.pad(_at_most(image, _BLACK), _SIDE_PX // 2, constant_values=255)
        centres = cv2.erode(black, np.ones((_SIDE_PX, _SIDE_PX), np.uint8))
        if centres.any():
            inner = np.s_[_SIDE_PX // 2 : -(_SIDE_PX // 2)]
            near = grow(centres, _SIDE_PX // 2 + _RINGING_PX)[inner, inner]
            return masked(image, ~grow(near & _at_most(image, _RINGING), _RIM_PX))
    return with_data(image)


def _may_have_holes(image: np.ndarray) -> bool:
    """A square covers some of the edge, or four adjacent points of a grid. A black car seldom does."""
    grid = image[:: _SIDE_PX // 2, :: _SIDE_PX // 2].copy()
    pairs = np.maximum(grid[1:], grid[:-1])
    samples = np.maximum(pairs[:, 1:], pairs[:, :-1]), image[0], image[-1], image[:, 0], image[:, -1]
    return min(each.min(initial=255) for each in samples) <= _BLACK


def gaps(image: np.ndarray) -> np.ndarray | None:
    """255 where a marked image has no data, or None if it has data all over."""
    return _at_most(image, NO_DATA) if image.min() == NO_DATA else None


def filled(image: np.ndarray, holes: np.ndarray | None) -> np.ndarray:
    """The image with its mean in the holes, which leaves a fainter edge than black."""
    return image if holes is None else image | (holes & round(cv2.mean(image, ~holes)[0]))


def grow(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask, np.ones((2 * pixels + 1, 2 * pixels + 1), np.uint8))


def _at_most(image: np.ndarray, level: int) -> np.ndarray:
    return cv2.threshold(image, level, 255, cv2.THRESH_BINARY_INV)[1]
