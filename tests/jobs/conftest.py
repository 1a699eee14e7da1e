import av
import pytest

from kernelsight import TrafficDetector
from kernelsight.simulation.flight import Flight
from kernelsight.simulation.junction import Junction


def write_video(path, footage):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=round(footage.fps), options={"g": "25"})
        stream.width, stream.height = footage.size
        for frame in footage:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.read(), "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    scenes = {
        "traffic": Junction(frames=130, size=(320, 240)),
        "aerial": Flight(seed=3, frames=40, size=(400, 300), vehicle_length=24),
    }
    return {scene: write_video(folder / f"{scene}.mp4", footage) for scene, footage in scenes.items()}


@pytest.fixture(scope="session")
def contents():
    """A run folder's files. The report names its own folder."""

    def read(folder):
        own = str(folder).encode()
        files = (path for path in folder.iterdir() if path.name != ".lock")
        return {path.name: path.read_bytes().replace(own, b"OUT") for path in files}

    return read


@pytest.fixture(scope="session")
def generic():
    """The bundled traffic model, which takes longer to load than a short clip to search."""
    return TrafficDetector(adapt=False).model
