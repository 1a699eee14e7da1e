"""What the parts of a saved state must agree on before anything is built from them.

Compiled loops check no bounds, and a stated size would be allocated on trust. Parts are known by their keys.
"""

import math
import zlib
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from kernelsight.features.haar_pool import all_fit
from kernelsight.state import State

MAX_UNPACKED_VALUES = 2**30
MAX_KERNEL_COLUMNS = 2**27
MAX_KERNEL_VALUES = 2**32

_BLOCK_BYTES = 2**22


class OverLimit(Exception):
    """Its text is the limit."""


class Limits:
    """Checks the parts of one file, innermost first. Raises `ValueError` for one that contradicts itself."""

    def __init__(self) -> None:
        self._values = self._columns = 0
        self._rules: list[tuple[set[str], Callable[[State], Any]]] = [
            ({"shape", "mask", "values"}, self._packed_table),
            ({"kernels", "n_features", "scales"}, self._kernel_set),
            ({"kernels", "points", "weights", "coefficients", "intercepts"}, self._expansion),
            ({"weights", "centre", "step", "vectors", "coefficients"}, _rbf_machine),
            ({"sizes", "parameters"}, _perceptron),
            ({"stages", "selected", "thresholds"}, _cascade),
            ({"gmkl", "mean", "scale"}, _confirmer),
            ({"features", "pool", "patch_shape"}, _haar),
            ({"components", "words"}, _vocabulary),
            ({"seed_rows", "seed_labels"}, _seeds),
            ({"roster", "store", "machines"}, self._incremental),
        ]

    def check(self, part: State) -> State:
        for keys, is_sound in self._rules:
            if keys <= part.keys() and not is_sound(part):
                raise ValueError(f"These disagree: {', '.join(sorted(keys))}.")
        return part

    def spend(self, values: int) -> None:
        self._values += values
        if self._values > MAX_UNPACKED_VALUES:
            raise OverLimit(f"{MAX_UNPACKED_VALUES:,} unpacked values")

    def _spend_columns(self, columns: int) -> None:
        self._columns += columns
        if self._columns > MAX_KERNEL_COLUMNS:
            raise OverLimit(f"{MAX_KERNEL_COLUMNS:,} for kernels and classes times features")

    def _packed_table(self, part: State) -> bool:
        if not _are_counts(part["shape"]):
            return False
        size = math.prod(part["shape"])
        self.spend(size)
        mask_bytes = -(-size // 8)
        return _inflated(part["mask"], mask_bytes) == mask_bytes and _inflated(part["values"], size) <= size

    def _kernel_set(self, part: State) -> bool:
        count = len(part["kernels"])
        if not _are_counts([part["n_features"]]) or part["scales"].shape != (count,):
            return False
        self._spend_columns(max(count, 1) * part["n_features"])
        return True

    def _expansion(self, part: State) -> bool:
        (problems,), kernels = part["intercepts"].shape, part["kernels"]
        self._spend_columns(problems * kernels["n_features"])
        return part["weights"].shape == (problems, len(kernels["kernels"])) and (
            part["coefficients"].shape[:-1] == (problems,)
        )

    def _incremental(self, part: State) -> bool:
        """Loading lays out points and kernel values for every slot, held or not."""
        (slots,) = part["roster"]["ids"].shape
        self.spend(part["store"]["kernels"]["n_features"] * slots)
        if any(machine["responses"].size * slots > MAX_KERNEL_VALUES for machine in part["machines"]):
            raise OverLimit(f"{MAX_KERNEL_VALUES:,} kernel values between samples")
        is_aligned = all(column.shape == (slots,) for column in part["roster"].values())
        return is_aligned and part["roster"]["codes"].max(initial=0) < len(part["classes"])


def _rbf_machine(part: State) -> bool:
    count, used = part["vectors"].shape
    return (part["coefficients"].shape, part["centre"].shape, np.count_nonzero(part["weights"])) == (
        (count,),
        (used,),
        used,
    ) and np.shape(part["step"]) in ((), (used,))


def _perceptron(part: State) -> bool:
    sizes = part["sizes"]
    if len(sizes) < 2 or not _are_counts(sizes):
        return False
    return part["parameters"].shape == (sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes)),)


def _cascade(part: State) -> bool:
    selected = len(part["selected"])
    pool = part["pools"].get("features_", {}).get("features") if part["pools"] else None
    return (
        part["thresholds"].shape == (len(part["stages"]),)
        and (pool is None or len(pool) == selected)
        and all(
            stage["outputs"].shape == (*stage["features"].shape, 2) == (*stage["thresholds"].shape, 2)
            and np.isin(stage["features"], np.arange(selected)).all()
            for stage in part["stages"]
        )
    )


def _confirmer(part: State) -> bool:
    shapes = {machine["weights"].shape for machine in part["gmkl"].get("machines", [])}
    return len(shapes | {part["mean"].shape, part["scale"].shape}) == 1


def _haar(part: State) -> bool:
    features, sides = part["features"], part["patch_shape"]
    return _are_counts(sides) and max(sides) < 2**15 and (features is None or all_fit(features, *sides))


def _vocabulary(part: State) -> bool:
    return part["components"].shape[1:] == part["words"].shape[1:]


def _seeds(part: State) -> bool:
    rows = part["seed_rows"]
    return len(part["seed_labels"]) == (len(rows["dense"]) if "dense" in rows else rows["shape"][0])


def _are_counts(values: list) -> bool:
    return len(values) < 64 and all(isinstance(value, int) and value >= 0 for value in values)


def _inflated(packed: np.ndarray, most: int) -> int:
    """The length once decompressed, counted a block at a time and no further than just past `most`."""
    stream, rest, length = zlib.decompressobj(), packed.tobytes(), 0
    try:
        while length <= most and (block := stream.decompress(rest, _BLOCK_BYTES)):
            rest, length = stream.unconsumed_tail, length + len(block)
    except zlib.error as error:
        raise ValueError("The stored samples are damaged.") from error
    return length
