"""Sixteen float32 values that Numba code treats as one, for loops that LLVM does not vectorise well.

They stay in vector registers on any processor, and round the same wherever an array lies in memory.
`+ - * /`, `abs`, `min` and `max` work between them, and with plain numbers. The functions here run only
inside `njit` code. Offsets count a C-ordered array's elements from its start, and are not checked.
Numba's cache misses edits to this file: delete the `__pycache__` folders after one.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kernelsight.vectors import (
    BYTES,
    FLOATS,
    INTEGERS,
    address_of,
    holds,
    lanes_type,
    llvm_call,
    loaded_from,
    lowering,
    picked,
    repeated,
    shorts_type,
)
from kernelsight.vectors import LANES as LANES

CACHE_LINE = 64  # bytes


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An array that starts at a cache line, so that no load spans two. This one is for Python code."""
    size = math.prod(shape)
    spare: np.ndarray = np.zeros(size + CACHE_LINE, dtype)
    start = -spare.ctypes.data % CACHE_LINE // spare.itemsize
    return spare[start : start + size].reshape(shape)


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return lanes_type(value), lowering(lambda _, lanes: lanes)


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    return lanes_type(first, second, addend), lowering(llvm_call("fmuladd"))


@intrinsic
def root(_: Any, value: Any) -> Any:
    return lanes_type(value), lowering(llvm_call("sqrt"))


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return lanes_type(value), lowering(llvm_call("floor"))


@intrinsic
def with_sign(_: Any, value: Any, sign: Any) -> Any:
    return lanes_type(value, sign), lowering(llvm_call("copysign"))


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, lanes: Any) -> Any:
        for step in 8, 4, 2, 1:
            lanes = builder.fadd(lanes, picked(builder, lanes, lanes, (lane ^ step for lane in range(LANES))))
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float32(value), lowering(emit)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Sixteen consecutive elements of a float32 or uint8 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return loaded_from(builder, address_of(context, builder, signature, values, BYTES), array)

    return (lanes_type(array, offset), lower) if holds(array, types.float32, types.uint8) else None


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start bringing an element into the cache. Any offset is safe."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, word = address_of(context, builder, signature, values, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, soon, as data

    return types.void(array, offset), lower


@intrinsic
def load_every_fourth(_: Any, array: Any, offset: Any) -> Any:
    """Every fourth of 64 consecutive bytes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.load(address_of(context, builder, signature, values, INTEGERS), align=1, typ=INTEGERS)
        return builder.sitofp(builder.and_(words, INTEGERS([255] * LANES)), FLOATS)

    return (lanes_type(array, offset), lower) if holds(array, types.uint8) else None


@intrinsic
def load_squares(_: Any, image: Any, left: Any, top: Any) -> Any:
    """The upper left, upper right, lower left and lower right pixels of sixteen 2x2 squares in an image."""
    four, word = types.UniTuple(lanes_type, 4), ir.IntType(32)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(image)(context, builder, values[0])
        width = builder.extract_value(array.shape, 1)
        widths = repeated(builder, builder.trunc(width, word), INTEGERS)
        columns, rows = (builder.fptosi(each, INTEGERS) for each in values[1:])
        offsets = cgutils.alloca_once(builder, word, LANES)
        places = builder.add(builder.mul(rows, widths), columns)
        builder.store(places, builder.bitcast(offsets, INTEGERS.as_pointer()), align=4)

        def words(down: int, right: int) -> Any:
            # Plain loads beat the gather instructions.
            start = builder.gep(
                array.data, [builder.add(builder.mul(width, width.type(down)), width.type(right))]
            )
            found = INTEGERS(ir.Undefined)
            for lane in map(word, range(LANES)):
                offset = builder.zext(builder.load(builder.gep(offsets, [lane]), typ=word), width.type)
                address = builder.bitcast(builder.gep(start, [offset]), word.as_pointer())
                found = builder.insert_element(found, builder.load(address, align=1, typ=word), lane)
            return found

        if image.dtype == types.float32:
            pixels = [builder.bitcast(words(down, right), FLOATS) for down in (0, 1) for right in (0, 1)]
        else:
            # The lower word ends with its pair, or the last one would reach past the image.
            upper, under = words(0, 0), words(1, -2)
            shifted = (
                builder.lshr(each, INTEGERS([8 * byte] * LANES))
                for byte, each in enumerate((upper, upper, under, under))
            )
            pixels = [builder.sitofp(builder.and_(each, INTEGERS([255] * LANES)), FLOATS) for each in shifted]
        return context.make_tuple(builder, four, pixels)

    return (four(image, lanes_type, lanes_type), lower) if holds(image, types.float32, types.uint8) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write lanes into float32 or shorts into int16. Either, from 0 to under 256, rounds down into uint8."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = values[2]
        if array.dtype == types.uint8:
            lanes = builder.fptosi(lanes, INTEGERS) if value == lanes_type else lanes
            lanes = builder.trunc(lanes, ir.VectorType(ir.IntType(8), lanes.type.count))
        builder.store(lanes, address_of(context, builder, signature, values, lanes.type), align=1)

    own = {lanes_type: types.float32, shorts_type: types.int16}.get(value)
    return (types.void(array, offset, value), lower) if own and holds(array, own, types.uint8) else None


@intrinsic
def transpose_square(_: Any, source: Any, offset: Any, target: Any, target_offset: Any) -> Any:
    """Copy 16x16 elements from a float32 or uint8 matrix, transposed, into a float32 one."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(array: Any, value: Any, first: Any) -> list[Any]:
            matrix = context.make_array(array)(context, builder, value)
            width = builder.extract_value(matrix.shape, 1)
            return [
                builder.gep(matrix.data, [builder.add(first, builder.mul(width, width.type(k)))])
                for k in range(LANES)
            ]

        lanes = [loaded_from(builder, address, source) for address in rows(source, *values[:2])]
        zips = [[half + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for half in (0, LANES // 2)]
        for _ in range(4):
            lanes = [
                picked(builder, lanes[k], lanes[k + LANES // 2], order)
                for k in range(LANES // 2)
                for order in zips
            ]
        for value, address in zip(lanes, rows(target, *values[2:]), strict=True):
            builder.store(value, builder.bitcast(address, FLOATS.as_pointer()), align=1)

    fits = holds(source, types.float32, types.uint8) and holds(target, types.float32)
    return (types.void(source, types.intp, target, types.intp), lower) if fits else None
