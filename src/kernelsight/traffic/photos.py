"""Class folders of crops: `car/`, `bus/`, `background/` and so on, with optional tight boxes."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from kernelsight.errors import InputError, InputWarning
from kernelsight.io.boxes import TRUTH_FILE, read_label_table
from kernelsight.io.frames import list_folder, read_frames
from kernelsight.io.labels.find import find_labels
from kernelsight.io.labels.pairing import sized, within
from kernelsight.io.labels.stills import as_spelled_on_disk, exists, images_in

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
        if folder.is_dir() and not (folder / TRUTH_FILE).exists() and images_in(folder)
    ]


def holds_crops(path: Path) -> bool:
    """Whether its folders of images are classes, rather than parts of a labelled data set."""
    names = {folder.name.lower() for folder in class_folders(path)}
    if not names or BACKGROUND in names:
        return bool(names)
    if (path / TRUTH_FILE).is_file():
        labels = read_label_table(path / TRUTH_FILE)
        return labels.images is not None and {name.lower() for name in labels.boxes.class_names} <= names
    return not find_labels(path)


def read_photos(path: Path) -> list[Photo]:
    """A `truth.csv` beside the folders, with an `image` column, may give each vehicle's tight box."""
    boxes = _tight_boxes(path)
    photos = []
    for folder in class_folders(path):
        for file in images_in(folder):
            try:
                pixels = next(iter(read_frames(file))).read()
            except InputError as error:
                warnings.warn(str(error), InputWarning, stacklevel=2)
                continue
            corners = boxes.get(file, [(0, 0, *pixels.shape[1::-1])])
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


def _tight_boxes(path: Path) -> dict[Path, np.ndarray]:
    """The corners of each listed image's boxes. One whose boxes are all faulty has none."""
    if not (path / TRUTH_FILE).exists():
        return {}
    labels = read_label_table(path / TRUTH_FILE)
    if labels.images is None:
        raise InputError(
            f"{labels.path} has no column named image. Give each crop's path, such as car/1.jpg."
        )
    images = [as_spelled_on_disk(path / image) for image in labels.images]
    present = np.array([exists(image) for image in images], bool)
    labels = replace(labels, images=images).without_images(~present)
    boxes = within(labels, sized(labels, present)).boxes
    return {image: boxes.xyxy[boxes.frame == number] for number, image in enumerate(images)}
