import cv2
import numpy as np
import pytest

from kernelsight.simulation.flight import Flight


@pytest.fixture(scope="session")
def wide_flight():
    return Flight(seed=5, frames=10, size=(900, 700), vehicle_length=24)


@pytest.fixture(scope="session")
def wide_images(wide_flight):
    return [frame.read(grey=True) for frame in wide_flight]


@pytest.fixture
def small_tiles(monkeypatch):
    """Makes giants of the wide flight's frames: six tiles each."""
    monkeypatch.setattr("kernelsight.aerial.detector.TILE_SIDE", 300)
    monkeypatch.setattr("kernelsight.aerial.canvas._BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("kernelsight.aerial.canvas._SOURCE_ROWS_AT_ONCE", 1)


@pytest.fixture
def write_frames(tmp_path):
    def write(images, suffix):
        for index, image in enumerate(images):
            cv2.imwrite(str(tmp_path / f"{index}{suffix}"), image)
        return tmp_path

    return write


@pytest.fixture
def assert_identical():
    def check(results, expected):
        for result, other in zip(results, expected, strict=True):
            np.testing.assert_equal(
                vars(result) | {"detections": result.detections.columns()},
                vars(other) | {"detections": other.detections.columns()},
            )
        assert sum(len(result.detections) for result in expected) > 20

    return check
