"""Class folders of crops: `car/`, `bus/`, `background/` and so on, with optional tight boxes."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from kernelsight.errors import InputError, InputWarning
from kernelsight.io.boxes import read_image_boxes
from kernelsight.io.clips import TRUTH_FILE
from kernelsight.io.frames import list_folder, read_frames
from kernelsight.io.images import IMAGE_SUFFIXES

BACKGROUND = "background"

_LONGEST_SIDE = 200


@dataclass(frozen=True)
class Photo:
    """An RGB crop: of one vehicle, tight, or of anything else if its label is `BACKGROUND`."""

    pixels: np.ndarray
    label: str


def class_folders(path: Path) -> list[Path]:
    """The folders of `path` that hold images and are not clips."""
    return [
        folder
        for folder in (list_folder(path) if path.is_dir() else [])
        if folder.is_dir() and not (folder / TRUTH_FILE).exists() and _images_in(folder)
    ]


def read_photos(path: Path) -> list[Photo]:
    """A `truth.csv` beside the folders, with an `image` column, may give each vehicle's tight box."""
    boxes = read_image_boxes(path / TRUTH_FILE) if (path / TRUTH_FILE).exists() else {}
    photos = []
    for folder in class_folders(path):
        for file in _images_in(folder):
            try:
                pixels = next(iter(read_frames(file))).read()
            except InputError as error:
                warnings.warn(str(error), InputWarning, stacklevel=2)
                continue
            tight = boxes.get(f"{folder.name}/{file.name}")
            corners = [(0, 0, *pixels.shape[1::-1])] if tight is None else tight.xyxy
            for left, top, right, bottom in np.maximum(np.rint(corners), 0).astype(int):
                crop = pixels[top:bottom, left:right]
                if min(crop.shape[:2]) < 8:
                    message = f"{file} or its box is under 8 px a side, so it is left out. Check the box."
                    warnings.warn(message, InputWarning, stacklevel=2)
                    continue
                scale = min(1.0, _LONGEST_SIDE / max(crop.shape))
                size = [max(round(side * scale), 1) for side in crop.shape[1::-1]]
                crop = cv2.resize(crop, size, interpolation=cv2.INTER_AREA)
                photos.append(Photo(crop, folder.name.lower()))
    return photos


def _images_in(folder: Path) -> list[Path]:
    return [file for file in list_folder(folder) if file.suffix.lower() in IMAGE_SUFFIXES]
