import json
import subprocess
import sys
import time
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


class Cluster:
    """A real Dask scheduler at `address`, and two worker processes, all on loopback."""

    def __init__(self, folder):
        self._folder, self.workers = folder, []
        file = folder / "scheduler.json"
        self._scheduler = self._start("scheduler", "--port=0", f"--scheduler-file={file}")
        deadline = time.monotonic() + 60
        while not (file.exists() and file.read_text().endswith("}")):
            assert time.monotonic() < deadline, f"no scheduler: see {folder}"
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def kill_worker(self):
        """As `kill -9` does."""
        worker = self.workers.pop(0)
        worker.kill()
        worker.wait()

    def fill(self):
        """Start workers until there are two."""
        from distributed import Client

        options = "--nthreads=1", "--no-nanny", f"--local-directory={self._folder}"
        self.workers += [self._start("worker", self.address, *options) for _ in range(2 - len(self.workers))]
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)

    def stop(self):
        for process in (*self.workers, self._scheduler):
            process.kill()
            process.wait()

    def _start(self, role, *options):
        local = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen([sys.executable, "-m", "dask", role, *options, *local], stderr=log)


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory):
    pytest.importorskip("distributed")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.stop()


@pytest.fixture
def scheduler(_cluster):
    """The session's `Cluster`, with any worker that an earlier test killed replaced."""
    _cluster.fill()
    return _cluster
