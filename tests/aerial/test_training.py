import cv2
import numpy as np
import pytest

from kernelsight import AerialDetector, AerialModel, InputError, InputWarning, evaluate, train_aerial
from kernelsight.aerial.confirmer import ConfirmerSettings
from kernelsight.aerial.model import BUNDLED
from kernelsight.analysis.evaluation import AERIAL
from kernelsight.io.clips import Clip
from kernelsight.learning.perceptron_training import fit_perceptron
from kernelsight.simulation.flight import Flight


def limit_steps(monkeypatch, steps):
    """Simulated footage is learnt in far fewer steps than real footage."""
    for module in "proposer", "parked_training":
        monkeypatch.setattr(
            f"kernelsight.aerial.{module}.fit_perceptron",
            lambda *args, **options: fit_perceptron(*args, **options | {"steps": steps}),
        )


def test_a_model_trained_on_one_flight_works_on_another(
    flight, flight_images, write_clip, tmp_path, monkeypatch
):
    limit_steps(monkeypatch, 400)
    steps = []
    settings = ConfirmerSettings(cascade_samples=100, first_samples=600, mined_samples=200)
    clip = write_clip(flight_images, flight.truth.replace(moving=1))
    model = train_aerial(clip, settings=settings, progress=lambda step, done: steps.append(done))
    assert steps == sorted(steps) and len(steps) > 5
    assert model.card["validation"][-1]["f1"] > 0.8
    assert model.card["parked"]["validation"][-1]["f1"] > 0.8
    model.save(tmp_path / "model")
    other = Flight(seed=4, frames=8, size=(480, 360), vehicle_length=24)
    found = AerialDetector(tmp_path / "model", vehicle_length=24).detect(other.frames)
    assert evaluate(found, other.truth, AERIAL, other.size).f1 > 0.7
    assert found.confidence == pytest.approx(AerialDetector(model, 24).detect(other.frames).confidence)


def test_too_few_labels_are_refused(flight, flight_images, write_clip):
    with pytest.raises(InputError, match="Label more frames"):
        train_aerial(write_clip(flight_images[:4], flight.truth[:3]))


def test_the_bundled_model_is_small_and_names_its_data():
    assert BUNDLED.stat().st_size < 5e6
    assert AerialModel.load().card["clips"] == ["MunichCrossroad01", "MunichCrossroad02", "MunichStreet03"]


def test_unrelated_stills_train_the_search_for_parked_vehicles(tmp_path, monkeypatch):
    limit_steps(monkeypatch, 200)
    for seed in range(8):
        size = (400 + 40 * (seed % 2), 300)
        flight = Flight(seed=seed, frames=1, size=size, vehicle_length=24)
        cv2.imwrite(str(tmp_path / f"{seed}.png"), next(iter(flight.frames)).read(grey=True))
        rows = np.c_[np.zeros(len(flight.truth)), flight.truth.centre / size, flight.truth.size / size]
        np.savetxt(tmp_path / f"{seed}.txt", rows, "%d %f %f %f %f")
    settings = ConfirmerSettings(cascade_samples=100, first_samples=400, mined_samples=100)
    with pytest.warns(InputWarning, match="Stills show no motion"):
        model = train_aerial(tmp_path, settings=settings)
    assert model.card["validation"][-1]["f1"] > 0.6
    assert model.moving.calibration == AerialModel.load().moving.calibration


def test_a_short_plain_clip_gives_enough_false_alarms_to_learn_from(monkeypatch):
    limit_steps(monkeypatch, 1500)
    flight = Flight(4, 8, (480, 360), 24)
    model = train_aerial(Clip("flight", flight, flight.truth), settings=ConfirmerSettings(100, 600, 200))
    assert model.card["validation"][-1]["f1"] > 0.8
