import json
import time
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import kernelsight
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


def test_a_header_that_lies_about_its_length_is_refused(path):
    whole = path.read_bytes()
    path.write_bytes((2**62).to_bytes(8, "little") + whole[8:])
    with pytest.raises(InputError, match="cut, damaged"):
        read_model_file(path, "aerial")
    with path.open("wb") as file:
        file.write((2**26).to_bytes(8, "little"))
        file.truncate(2**27)
    with pytest.raises(InputError, match="limit of 16 MiB of header"):
        read_model_file(path, "aerial")
    path.write_bytes(whole.replace(b'"shape":[100]', b'"shape":[9e9]'))
    with pytest.raises(InputError, match="cut, damaged"):
        read_model_file(path, "aerial")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (json.dumps([{"array": "0"}] * 100_000), "damaged"),
        (json.dumps({"items": ["x" * 10**5] + [""] * 10**5, "shape": [-1], "text": True}), "unpacked values"),
        (json.dumps({"items": [], "shape": [10**12], "text": False}), "damaged"),
        ("[" * 60 + "]" * 60, "50 levels"),
        ("[" * 10**6, "damaged"),
    ],
    ids=["one tensor many times", "padded text", "shape", "deep", "deeper"],
)
def test_a_document_that_would_take_much_is_refused(path, state, message):
    document = f'{{"format_version": 1, "kind": "aerial", "state": {state}}}'
    save_file({"0": np.zeros(10**5)}, path, {"kernelsight": document})
    refuse_cheaply(lambda: read_model_file(path, "aerial"), message)


def refuse_cheaply(load, message):
    tracemalloc.start()
    start = time.process_time()
    try:
        with pytest.raises(InputError, match=message):
            load()
        assert tracemalloc.get_traced_memory()[1] < 60e6 and time.process_time() - start < 10
    finally:
        tracemalloc.stop()


def bomb(_):
    stream = zlib.compressobj(1)
    return np.frombuffer(b"".join(stream.compress(bytes(2**24)) for _ in range(6)) + stream.flush(), np.uint8)


@pytest.mark.parametrize(
    ("kind", "place", "lie"),
    [
        ("traffic", "model seed_rows shape", lambda _: [10**6, 10**6]),
        ("traffic", "model seed_rows shape", lambda _: [40_000, 21004]),
        ("traffic", "model seed_rows values", bomb),
        ("traffic", "model classifier model machine kernels n_features", lambda _: 10**9),
        ("traffic", "model classifier model machine weights", lambda array: array[:1]),
        ("traffic", "model classifier model machine coefficients", lambda array: np.tile(array, (9, 1))),
        ("traffic", "model proposer scanner sizes", lambda _: [16, 4]),
        ("aerial", "moving finder confirmer gmkl machines 0 vectors", lambda array: array[:, :9]),
        ("aerial", "moving finder confirmer haar features", lambda array: array + 30_000),
        ("traffic", "model seed_labels", lambda array: array[:9]),
        ("aerial", "moving finder confirmer mean", lambda array: array[:9]),
        ("aerial", "parked finder scanner cascades 0 stages 0 features", lambda array: array + 10**9),
        ("aerial", "parked finder scanner cascades 0 stages 0 outputs", lambda array: array[:, :1]),
    ],
)
def test_a_model_whose_shapes_lie_is_refused(path, kind, place, lie):
    part = state = read_model_file(Path(kernelsight.__file__).parent / f"models/{kind}.safetensors", kind)
    *steps, last = [int(step) if step.isdigit() else step for step in place.split()]
    for step in steps:
        part = part[step]
    part[last] = lie(part[last])
    write_model_file(path, kind, state)
    refuse_cheaply(lambda: read_model_file(path, kind), "damaged|over the limit")
