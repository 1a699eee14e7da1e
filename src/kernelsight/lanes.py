"""Sixteen float32 values that Numba code treats as one, for loops that LLVM does not vectorise well.

They stay in vector registers on any processor, and round the same wherever an array lies in memory.
`+ - * /`, `abs`, `min` and `max` work between them, and with plain numbers. The functions here run only
inside `njit` code. Offsets count a C-ordered array's elements from its start, and are not checked.
Numba's cache misses edits to this file: delete the `__pycache__` folders after one.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """A float32 array that starts at a cache line, so that no load spans two. This one is for Python code."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES, np.float32)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + size].reshape(shape)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * LANES))


def _llvm(name: str) -> Callable[..., Any]:
    def call(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(values))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v16f32"), values
        )

    return call


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair) for pair in pairs))

    return lower


def _binary(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda first, second: _lanes if _lanes in (first, second) else None)
    for kinds in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(function, *kinds)(_lowering(emit))


for _name, _emit in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    for _form in _name, f"i{_name}":
        _binary(getattr(operator, _form), getattr(ir.IRBuilder, _emit))
_binary(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_binary(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
type_callable(abs)(lambda _: lambda value: _lanes if value == _lanes else None)
lower_builtin(abs, _Lanes)(_lowering(_llvm("fabs")))


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


def _holds(array: Any, *dtypes: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype in dtypes


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _lanes(value), _lowering(lambda _, lanes: lanes)


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    return _lanes(first, second, addend), _lowering(_llvm("fmuladd"))


@intrinsic
def root(_: Any, value: Any) -> Any:
    return _lanes(value), _lowering(_llvm("sqrt"))


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return _lanes(value), _lowering(_llvm("floor"))


@intrinsic
def with_sign(_: Any, value: Any, sign: Any) -> Any:
    return _lanes(value, sign), _lowering(_llvm("copysign"))


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, lanes: Any) -> Any:
        for step in 8, 4, 2, 1:
            partners = _INTEGERS([lane ^ step for lane in range(LANES)])
            lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, partners))
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float32(value), _lowering(emit)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Sixteen consecutive elements of a float32 or uint8 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _BYTES if array.dtype == types.uint8 else _FLOATS
        loaded = builder.load(_address(context, builder, signature, values, vector), align=1, typ=vector)
        return builder.uitofp(loaded, _FLOATS) if vector is _BYTES else loaded

    return (_lanes(array, offset), lower) if _holds(array, types.float32, types.uint8) else None


@intrinsic
def load_every_fourth(_: Any, array: Any, offset: Any) -> Any:
    """Every fourth of 64 consecutive bytes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.load(_address(context, builder, signature, values, _INTEGERS), align=1, typ=_INTEGERS)
        return builder.sitofp(builder.and_(words, _INTEGERS([255] * LANES)), _FLOATS)

    return (_lanes(array, offset), lower) if _holds(array, types.uint8) else None


@intrinsic
def load_squares(_: Any, image: Any, left: Any, top: Any) -> Any:
    """The upper left, upper right, lower left and lower right pixels of sixteen 2x2 squares in an image."""
    four, word = types.UniTuple(_lanes, 4), ir.IntType(32)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(image)(context, builder, values[0])
        width = builder.extract_value(array.shape, 1)
        widths = builder.insert_element(_INTEGERS(ir.Undefined), builder.trunc(width, word), word(0))
        widths = builder.shuffle_vector(widths, widths, _INTEGERS([0] * LANES))
        columns, rows = (builder.fptosi(each, _INTEGERS) for each in values[1:])
        offsets = cgutils.alloca_once(builder, word, LANES)
        places = builder.add(builder.mul(rows, widths), columns)
        builder.store(places, builder.bitcast(offsets, _INTEGERS.as_pointer()), align=4)

        def words(down: int, right: int) -> Any:
            # Plain loads beat the gather instructions.
            start = builder.gep(
                array.data, [builder.add(builder.mul(width, width.type(down)), width.type(right))]
            )
            found = _INTEGERS(ir.Undefined)
            for lane in map(word, range(LANES)):
                offset = builder.zext(builder.load(builder.gep(offsets, [lane]), typ=word), width.type)
                address = builder.bitcast(builder.gep(start, [offset]), word.as_pointer())
                found = builder.insert_element(found, builder.load(address, align=1, typ=word), lane)
            return found

        if image.dtype == types.float32:
            pixels = [builder.bitcast(words(down, right), _FLOATS) for down in (0, 1) for right in (0, 1)]
        else:
            # The lower word ends with its pair, or the last one would reach past the image.
            upper, under = words(0, 0), words(1, -2)
            shifted = (
                builder.lshr(each, _INTEGERS([8 * byte] * LANES))
                for byte, each in enumerate((upper, upper, under, under))
            )
            pixels = [
                builder.sitofp(builder.and_(each, _INTEGERS([255] * LANES)), _FLOATS) for each in shifted
            ]
        return context.make_tuple(builder, four, pixels)

    return (four(image, _lanes, _lanes), lower) if _holds(image, types.float32, types.uint8) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write into a float32 array or, rounding down values from 0 to under 256, a uint8 one."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = values[2]
        if array.dtype == types.uint8:
            lanes = builder.trunc(builder.fptosi(lanes, _INTEGERS), _BYTES)
        builder.store(lanes, _address(context, builder, signature, values, lanes.type), align=1)

    return (types.void(array, offset, _lanes), lower) if _holds(array, types.float32, types.uint8) else None
