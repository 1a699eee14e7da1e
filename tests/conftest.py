from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and the reference scorer, beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder


@pytest.fixture(scope="session")
def flight():
    from kernelsight.simulation.flight import Flight

    return Flight(seed=3, frames=12, size=(480, 360), vehicle_length=24)


@pytest.fixture(scope="session")
def flight_images(flight):
    return [frame.read(grey=True) for frame in flight.frames]


@pytest.fixture
def write_clip(tmp_path):
    """Writes frames as 0.png, 1.png, ... and, given true boxes, truth.csv."""

    def write(images, truth=None, name="clip"):
        folder = tmp_path / name
        folder.mkdir()
        for index, image in enumerate(images):
            cv2.imwrite(str(folder / f"{index}.png"), image)
        if truth is not None:
            table = pd.DataFrame(np.hstack([truth.xyxy[:, :2], truth.size]), columns=list("xywh"))
            table.assign(frame=truth.frame, label=truth.label, moving=truth.moving).to_csv(
                folder / "truth.csv", index=False
            )
        return folder

    return write


@pytest.fixture
def command(capsys):
    """Runs the command line, and returns its exit code and all that it printed."""
    from kernelsight.cli.main import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, "".join(capsys.readouterr())

    return run
