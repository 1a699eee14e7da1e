"""Model files: safetensors arrays, and one JSON document that says where each belongs."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from kernelsight import __version__
from kernelsight.errors import InputError
from kernelsight.io.atomic import replacing
from kernelsight.io.model_limits import Limits, OverLimit
from kernelsight.state import State

FORMAT_VERSION = 1
MAX_MODEL_BYTES = 2**31
MAX_HEADER_BYTES = 2**24
MAX_DEPTH = 50
_METADATA_KEY = "kernelsight"
_DAMAGE = (
    SafetensorError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)

T = TypeVar("T")


def write_model_file(path: str | Path, kind: str, state: State) -> None:
    """Save `state` atomically. Tuples come back as lists, and NumPy scalars as Python values."""
    arrays: dict[str, np.ndarray] = {}
    document = {
        "format_version": FORMAT_VERSION,
        "kernelsight_version": __version__,
        "kind": kind,
        "state": _encode(state, arrays),
    }
    with replacing(Path(path)) as draft:
        draft.write_bytes(save(arrays, {_METADATA_KEY: json.dumps(document)}))


def describe_model_file(path: str | Path) -> dict[str, str]:
    """What a run records of its model."""
    return {"file": Path(path).name, "sha256": hashlib.sha256(Path(path).read_bytes()).hexdigest()}


def read_model_file(path: str | Path, kind: str, writer: str | None = None) -> State:
    return load_model(path, kind, dict, writer)


def load_model(path: str | Path, kind: str, from_state: Callable[[State], T], writer: str | None = None) -> T:
    """Load a model of this `kind`, which `writer` should have made. Nothing in the file is ever run."""
    path = Path(path)
    writer = writer or f"kernelsight train {kind}"
    fix = f"Give a file that `{writer}` wrote"
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. {fix}.")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path} is over the limit of 2 GiB for a model. {fix}.")
    try:
        with path.open("rb") as raw:
            if MAX_HEADER_BYTES < int.from_bytes(raw.read(8), "little") < path.stat().st_size:
                raise OverLimit("16 MiB of header")
        with safe_open(path, framework="numpy") as file:
            document = json.loads((file.metadata() or {})[_METADATA_KEY])
            if document["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has model format {document['format_version']}, newer than this kernelsight "
                    f"reads ({FORMAT_VERSION}). Upgrade kernelsight."
                )
            if document["kind"] != kind:
                raise InputError(f"{path} holds a model of kind {document['kind']!r}, not {kind!r}. {fix}.")
            return from_state(_Decoder(file).decode(document["state"]))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error}). Check its permissions.") from error
    except OverLimit as error:
        raise InputError(f"{path} is over the limit of {error} for a model. {fix}.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is cut, damaged or not a kernelsight model. {fix}, or copy it again."
        ) from error


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON in which every object is a tagged node, so that no key of the state can be taken for a tag."""
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"The keys of a state are strings; got {list(value)}.")
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind in "UO":
        items = _encode(value.ravel().tolist(), arrays)
        return {"items": items, "shape": value.shape, "text": value.dtype.kind == "U"}
    name = str(len(arrays))
    arrays[name] = np.asarray(value, order="C")  # safetensors takes any array's memory for C order
    return {"array": name}


class _Decoder:
    def __init__(self, file: Any) -> None:
        self._file, self._limits = file, Limits()
        self._unread = set(file.keys())

    def decode(self, node: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise OverLimit(f"{MAX_DEPTH} levels of nesting")
        match node:
            case list():
                return [self.decode(item, depth + 1) for item in node]
            case {"dict": dict(items)}:
                return self._limits.check({key: self.decode(item, depth + 1) for key, item in items.items()})
            case {"array": name}:
                self._unread.remove(name)  # each use is a copy, so a tensor may have only one
                return self._file.get_tensor(name)
            case dict():
                items = node["items"]
                if node["text"]:
                    if not all(isinstance(item, str) for item in items):
                        raise TypeError("An array of text holds something else.")
                    self._limits.spend(4 * len(items) * max(map(len, items), default=0))
                return np.array(items, str if node["text"] else object).reshape(node["shape"])
        return node
