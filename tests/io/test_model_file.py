import numpy as np
import pytest
from safetensors.numpy import save_file

from kernelsight.errors import InputError
from kernelsight.io import model_file
from kernelsight.io.model_file import read_model_file, write_model_file


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "modèles" / "m.safetensors"
    write_model_file(path, "aerial", {"weights": np.arange(100.0)})
    return path


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(12, dtype=np.int16)[::-3],
        np.array(2.5, np.float32),
        np.empty((0, 3), np.uint8),
        np.array([True, False]),
        np.array([["car", "Anhänger"]]),
        np.array(["car", "bus"], object),
    ],
)
def test_arrays_survive(path, array):
    write_model_file(path, "aerial", {"stages": [{"array": array}]})
    loaded = read_model_file(path, "aerial")["stages"][0]["array"]
    np.testing.assert_array_equal(loaded, array, strict=True)
    assert loaded.flags.writeable


def test_plain_values_survive(path):
    state = {"dict": {"array": "0"}, "n": np.int64(3), "on": np.True_, "all": [None, np.inf, 2**100, 0.1, {}]}
    write_model_file(path, "aerial", state)
    assert read_model_file(path, "aerial") == state


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(path):
    with pytest.raises(TypeError):
        write_model_file(path, "aerial", {"code": print})
    assert list(path.parent.iterdir()) == [path]
    assert len(read_model_file(path, "aerial")["weights"]) == 100
    with pytest.raises(InputError, match="cannot be written"):
        write_model_file(path.parent, "aerial", {})


def test_permissions_are_ordinary(path):
    path.with_name("other").touch()
    assert path.stat().st_mode == path.with_name("other").stat().st_mode


@pytest.mark.parametrize("kept", [0, 5, 50, -1])
def test_a_cut_file_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="cut, damaged"):
        read_model_file(path, "aerial")


def test_other_files_are_refused(path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        read_model_file(path.with_name("gone"), "aerial")
    with pytest.raises(InputError, match="'aerial', not 'traffic'"):
        read_model_file(path, "traffic")
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 2)
        write_model_file(path, "aerial", {})
    with pytest.raises(InputError, match="Upgrade"):
        read_model_file(path, "aerial")
    save_file({"weights": np.zeros(3)}, path)
    with pytest.raises(InputError, match="not a kernelsight model"):
        read_model_file(path, "aerial")
