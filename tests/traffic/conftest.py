import pytest

from kernelsight.io.model_file import read_model_file
from kernelsight.traffic.model import BUNDLED, TrafficModel


@pytest.fixture(scope="session")
def model():
    return TrafficModel.from_state(read_model_file(BUNDLED, "traffic")["model"])
