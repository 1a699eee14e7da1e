import shutil

import cv2
import numpy as np
import pytest

from kernelsight.analysis.evaluation import Rules, evaluate
from kernelsight.errors import InputError, InputWarning
from kernelsight.io.clips import find_clips
from kernelsight.parallel import one_core
from kernelsight.simulation.junction import Junction
from kernelsight.traffic.clip_scenes import Shot, draw_from, read_shots
from kernelsight.traffic.detector import TrafficDetector
from kernelsight.traffic.photos import read_photos
from kernelsight.traffic.training import TrainingSettings, train_traffic

TINY = TrainingSettings(scenes=150, samples=150, seed_samples=40)
JUNCTION = Junction(seed=2, frames=16, size=(480, 360), fps=0.5, light="day")


def write(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels)


@pytest.fixture(scope="module")
def images():
    return [np.ascontiguousarray(frame.read()[:, :, ::-1]) for frame in JUNCTION]


@pytest.fixture
def crops(images, tmp_path):
    folder, truth = tmp_path / "crops", JUNCTION.truth[JUNCTION.truth.size.min(1) >= 24]
    for number, (left, top, right, bottom) in enumerate(truth.xyxy.astype(int)):
        write(folder / "Car" / f"{number}.png", images[truth.frame[number]][top:bottom, left:right])
    road = next(iter(Junction(2, light="day", traffic=False, parked=False))).read()[:, :, ::-1]
    for number, (x, y) in enumerate(np.random.default_rng(0).integers((480, 320), size=(20, 2))):
        write(folder / "background" / f"{number}.png", road[y : y + 160, x : x + 160])
    return folder


def ap_on_other_traffic(model, tmp_path):
    model.save(tmp_path / "model")
    other = Junction(seed=5, frames=6, size=(480, 360), fps=0.2, light="day")
    found = TrafficDetector(tmp_path / "model", min_height=24).detect(other, 0)
    return evaluate(found, other.truth, Rules(min_side=24)).ap


def test_training_on_class_folders(crops, tmp_path):
    reviews = []
    model = train_traffic(crops, settings=TINY, review=reviews.append)
    (trial,) = reviews[0].trials
    assert evaluate(trial.found, trial.truth).figures()["f1"] == model.card["validation"][-1]["f1"]
    assert model.class_names == ["car"] and model.card["data"] == ["crops"]
    assert ap_on_other_traffic(model, tmp_path) > 0.15


def test_threads_do_not_change_the_model(crops, tmp_path):
    settings = TrainingSettings(scenes=48, samples=60, seed_samples=20)
    train_traffic(crops, settings=settings).save(tmp_path / "all")
    with one_core():
        train_traffic(crops, settings=settings).save(tmp_path / "one")
    assert (tmp_path / "all").read_bytes() == (tmp_path / "one").read_bytes()


def test_training_on_a_clip(images, write_clip, tmp_path):
    model = train_traffic(write_clip(images, JUNCTION.truth), settings=TINY)
    assert {"car"} < set(model.class_names) <= set(JUNCTION.truth.label)
    assert ap_on_other_traffic(model, tmp_path) > 0.3


@pytest.mark.parametrize(
    ("missing", "fix"), [("background", "`background` folder"), ("Car", "such as `car`")]
)
def test_a_folder_with_one_class_is_refused(crops, missing, fix):
    shutil.rmtree(crops / missing)
    with pytest.raises(InputError, match=fix):
        train_traffic(crops)


def test_a_class_folder_itself_is_refused(crops):
    with pytest.raises(InputError, match="give the folder above"):
        train_traffic(crops / "Car")


def test_a_clip_with_too_few_labels_is_refused(images, write_clip):
    with pytest.raises(InputError, match="2 labelled frames"):
        train_traffic(write_clip(images[:3], JUNCTION.truth[JUNCTION.truth.frame < 2]))


def test_photos_are_cut_to_their_boxes_and_bad_ones_are_named(tmp_path):
    pixels = np.zeros((60, 80, 3), np.uint8)
    pixels[10:40, 20:70, 2] = 255
    for name in "good", "off":
        write(tmp_path / f"car/{name}.png", pixels)
    write(tmp_path / "background/strip.png", np.zeros((8, 4000), np.uint8))
    (tmp_path / "car/broken.png").write_text("no picture")
    (tmp_path / "truth.csv").write_text("image,x,y,w,h\ncar/good.png,20,10,50,30\ncar/off.png,-40,10,30,30\n")
    with pytest.warns(InputWarning) as caught:
        strip, car = read_photos(tmp_path)
    assert "truth.csv, row 3: the box lies outside" in str(caught[0].message)
    assert "broken.png" in str(caught[1].message)
    assert car.pixels.shape == (30, 50, 3) and (car.pixels == (255, 0, 0)).all()
    assert strip.label == "background" and strip.pixels.size


def test_shots_are_spread_over_the_clip_at_the_working_size(images, write_clip):
    shots = read_shots(*find_clips(write_clip(images, JUNCTION.truth)), 4)
    assert [shot.image.shape for shot in shots] == [(480, 640, 3)] * 4
    np.testing.assert_allclose(shots[-1].boxes, JUNCTION.truth_at(12).xyxy * 4 / 3, atol=1e-3)


def test_ignored_regions_are_neither_vehicles_nor_background():
    image, boxes = np.zeros((480, 640, 3), np.uint8), np.array([[300.0, 200, 360, 250]])
    shot = Shot(image, image[:, :, 0], boxes, np.array(["car"]), ignored=boxes + np.array([0, 50, 0, 50]))
    drawn = [draw_from([shot], random) for random in np.random.default_rng(0).spawn(20)]
    assert max(len(example.boxes) for example in drawn) == 1
    assert sum(len(example.doubtful) for example in drawn) > 10


def test_boxes_follow_their_vehicles_into_drawn_scenes():
    image = np.zeros((480, 640, 3), np.uint8)
    image[100:150, 400:480] = 255
    shots = [Shot(image, image[:, :, 0], np.array([[400.0, 100, 480, 150]]), np.array(["car"]))]
    drawn = [draw_from(shots, random) for random in np.random.default_rng(0).spawn(30)]
    assert sum(len(example.boxes) for example in drawn) > 20
    for example in drawn:
        for box in example.boxes:
            x, y, width, height = cv2.boundingRect((example.scene.grey > 100).astype(np.uint8))
            np.testing.assert_allclose(box, (x, y, x + width, y + height), atol=2)
