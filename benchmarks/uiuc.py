"""The UIUC car database: trained on its own crops, and scored by the rule in its README.

The README leaves open which point of a window is compared when widths differ. The database's own
Evaluator_Scale.java compares centres; the stricter reading, top left corners, is printed too.
--held-out scores on montages of training crops that the model has not seen, to try settings on.
"""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
from common import DATA, OUTPUT, print_table, timed

from kernelsight import Frame, TrafficDetector, read_frames, train_traffic
from kernelsight.traffic.montage import SideViews
from kernelsight.traffic.photos import BACKGROUND, read_photos
from kernelsight.traffic.training import TrainingSettings

UIUC = DATA / "traffic" / "uiuc"
MODEL = OUTPUT / "uiuc.safetensors"
WIDTH, HEIGHT = 100, 40
SETTINGS = TrainingSettings(scenes=8000, samples=5000, side_view=True, fitting=3)
MIN_HEIGHT = HEIGHT


def class_folders(folder, wanted):
    """Copy the training crops whose number is `wanted` to `car` and `background` folders."""
    for prefix, label in (("pos", "car"), ("neg", BACKGROUND)):
        (folder / label).mkdir(parents=True)
        for file in (UIUC / "TrainImages").glob(f"{prefix}-*.pgm"):
            if wanted(int(file.stem.split("-")[1])):
                shutil.copyfile(file, folder / label / file.name)
    return folder


def read_test_set(suffix):
    """Pairs of a frame and its true windows, as rows of top, left and width."""
    for line in (UIUC / f"trueLocations{suffix}.txt").read_text().strip().splitlines():
        number, places = line.split(":")
        windows = [[*map(int, place.split(",")), WIDTH][:3] for place in re.findall(r"\((.*?)\)", places)]
        (frame,) = read_frames(UIUC / f"TestImages{suffix}" / f"test-{number}.pgm")
        yield frame, np.reshape(windows, (-1, 3))


def held_out_montages(folder, count=200):
    """The same pairs. Only scenes whose cars are whole enough, and as large as the training crops, count."""
    montages, random = SideViews(read_photos(folder)), np.random.default_rng(0)
    while count:
        example = montages.draw(random)
        truth = as_windows(example.boxes)
        if not len(example.doubtful) and (truth[:, 2] > 0.85 * WIDTH).all():
            count -= 1
            yield Frame.from_array(example.scene.image, 0), truth


def as_windows(boxes, width=None):
    """Windows of the database's shape on the boxes' centres, as wide as the boxes unless `width` is given."""
    x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
    widths = boxes[:, 2] - boxes[:, 0] if width is None else np.full(len(boxes), width)
    return np.column_stack([y - widths * HEIGHT / WIDTH / 2, x - widths / 2, widths])


def hits_of(windows, truth, by_centres=True):
    """Best window first: it is within an ellipsoid of 25% of a true window, which no better one has taken."""
    free = np.ones(len(truth), bool)
    axes = 0.25 * truth[:, 2:] * (HEIGHT / WIDTH, 1, 1)
    for window in windows:
        errors = window - truth
        if by_centres:
            errors[:, :2] += errors[:, 2:] * (HEIGHT / WIDTH / 2, 1 / 2)
        near = np.flatnonzero(free & (((errors / axes) ** 2).sum(1) <= 1))
        free[near[:1]] = False
        yield len(near) > 0


def equal_error(detector, pictures, width=None, by_centres=True):
    """Cars, those found, and recall, where as many boxes are kept as there are cars: precision is recall."""
    scores, hits, cars = [], [], 0
    for frame, truth in pictures:
        found = detector.detect([frame], min_score=0)
        found = found[np.argsort(-found.confidence)]
        scores += found.confidence.tolist()
        hits += hits_of(as_windows(found.xyxy, width), truth, by_centres)
        cars += len(truth)
    correct = int(np.array(hits)[np.argsort(scores)[::-1][:cars]].sum())
    return cars, correct, round(correct / cars, 4)


def main(held_out, scratch):
    crops = class_folders(scratch / "train", lambda number: not held_out or number % 5)
    model, seconds = timed(lambda: train_traffic(crops, settings=SETTINGS))
    print(f"Trained in {seconds:.0f} s.\n")
    if held_out:
        pictures = list(held_out_montages(class_folders(scratch / "held", lambda number: number % 5 == 0)))
        rows = (
            [
                f"Held out, min_height {height}",
                *equal_error(TrafficDetector(model, False, None, height), pictures),
            ]
            for height in (24, 32, 40, 48)
        )
    else:
        model.save(MODEL)
        detector = TrafficDetector(model, adapt=False, min_height=MIN_HEIGHT)
        rows = [
            ["Single-scale", *equal_error(detector, read_test_set(""), WIDTH)],
            ["Multi-scale", *equal_error(detector, read_test_set("_Scale"))],
            ["Multi-scale, by corners", *equal_error(detector, read_test_set("_Scale"), by_centres=False)],
        ]
    print_table(["UIUC", "Cars", "Found", "Recall at equal error"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().held_out, Path(scratch))
