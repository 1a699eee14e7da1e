"""Thirty-two int16 values that Numba code treats as one, in the room of the sixteen floats of `lanes`.

`+ - * & << >>`, `min` and `max` work between them and with plain numbers, and wrap on overflow.
`lanes.store` writes them, and all else that is said there holds here too.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernelsight.vectors import (
    FLOATS,
    INTEGERS,
    LANES,
    WORDS,
    address_of,
    holds,
    lanes_type,
    lowering,
    picked,
    repeated,
    shorts_type,
    sums_type,
)
from kernelsight.vectors import SHORTS as SHORTS


@intrinsic
def load_shorts(_: Any, array: Any, offset: Any) -> Any:
    """Thirty-two consecutive elements of an int16 or uint8 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.IntType(array.dtype.bitwidth), SHORTS)
        loaded = builder.load(address_of(context, builder, signature, values, vector), align=1, typ=vector)
        return builder.zext(loaded, WORDS)

    return (shorts_type(array, offset), lower) if holds(array, types.int16, types.uint8) else None


@intrinsic
def as_shorts(_: Any, first: Any, second: Any) -> Any:
    """Two sets of lanes end to end, rounded towards zero."""

    def emit(builder: Any, *halves: Any) -> Any:
        first, second = (builder.fptosi(each, INTEGERS) for each in halves)
        return builder.trunc(picked(builder, first, second, range(SHORTS)), WORDS)

    return shorts_type(lanes_type, lanes_type), lowering(emit)


@intrinsic
def halves(_: Any, shorts: Any) -> Any:
    """The inverse of `as_shorts`."""
    two = types.UniTuple(lanes_type, 2)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = (picked(builder, values[0], values[0], range(first, first + LANES)) for first in (0, LANES))
        return context.make_tuple(builder, two, [builder.sitofp(part, FLOATS) for part in parts])

    return two(shorts_type), lower


@intrinsic
def choose(_: Any, test: Any, if_positive: Any, otherwise: Any) -> Any:
    """Lane by lane, among shorts."""

    def emit(builder: Any, test: Any, *options: Any) -> Any:
        return builder.select(builder.icmp_signed(">", test, WORDS(None)), *options)

    return shorts_type(shorts_type, if_positive, otherwise), lowering(emit)


def _products(builder: Any, first: Any, second: Any) -> Any:
    wide = ir.VectorType(ir.IntType(32), SHORTS)
    return builder.mul(builder.sext(first, wide), builder.sext(second, wide))


@intrinsic
def high_product(_: Any, first: Any, second: Any) -> Any:
    """`first * second >> 16` of shorts, without overflow."""

    def emit(builder: Any, *factors: Any) -> Any:
        products = _products(builder, *factors)
        return builder.trunc(builder.ashr(products, products.type([16] * SHORTS)), WORDS)

    return shorts_type(shorts_type, second), lowering(emit)


@intrinsic
def no_sums(_: Any) -> Any:
    """Sixteen int32 zeros, for `add_pairs`."""
    return sums_type(), lowering(lambda _: INTEGERS(None))


@intrinsic
def add_pairs(_: Any, array: Any, offset: Any, pairs: Any, sums: Any) -> Any:
    """Add to each sum the dot product of its pair of shorts with two adjacent elements of an int16 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        both = builder.load(address_of(context, builder, signature, values, word), align=1, typ=word)
        products = _products(builder, builder.bitcast(repeated(builder, both, INTEGERS), WORDS), values[2])
        even, odd = (picked(builder, products, products, range(first, SHORTS, 2)) for first in (0, 1))
        return builder.add(values[3], builder.add(even, odd))

    return (sums_type(array, offset, shorts_type, sums_type), lower) if holds(array, types.int16) else None


@intrinsic
def as_lanes(_: Any, sums: Any) -> Any:
    return lanes_type(sums_type), lowering(lambda builder, sums: builder.sitofp(sums, FLOATS))
