"""The Numba types behind `lanes` and `shorts`, their operators, and the LLVM code that both share."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
SHORTS = 2 * LANES

FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
BYTES, WORDS = ir.VectorType(ir.IntType(8), LANES), ir.VectorType(ir.IntType(16), SHORTS)


class _Lanes(types.Type):
    pass


lanes_type, shorts_type, sums_type = _Lanes("lanes"), _Lanes("shorts"), _Lanes("sums")
_VECTORS = {lanes_type: FLOATS, shorts_type: WORDS, sums_type: INTEGERS}


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTORS[kind])


def repeated(builder: Any, number: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), number, ir.IntType(32)(0))
    return picked(builder, first, first, [0] * vector.count)


def picked(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def llvm_call(name: str) -> Callable[..., Any]:
    def call(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(FLOATS, [FLOATS] * len(values))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v16f32"), values
        )

    return call


def lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Plain numbers among the arguments are put in every lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number, vector = (types.int16, WORDS) if shorts_type in signature.args else (types.float32, FLOATS)
        lanes = (
            value
            if kind in _VECTORS
            else repeated(builder, context.cast(builder, value, kind, number), vector)
            for value, kind in zip(values, signature.args, strict=True)
        )
        return emit(builder, *lanes)

    return lower


def _binary(function: Callable[..., Any], emits: dict[Any, Callable[..., Any]]) -> None:
    def result(first: Any, second: Any) -> Any:
        kinds = _VECTORS.keys() & {first, second}
        return kinds.pop() if len(kinds) == 1 and kinds <= emits.keys() else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return lowering(emits[signature.return_type])(context, builder, signature, values)

    type_callable(function)(lambda _: result)
    for kinds in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(function, *kinds)(lower)


def _extreme(order: str, compare: Callable[..., Any]) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(compare(builder, order, a, b), a, b)


_B = ir.IRBuilder
for _name, _emits in {
    "add": {lanes_type: _B.fadd, shorts_type: _B.add},
    "sub": {lanes_type: _B.fsub, shorts_type: _B.sub},
    "mul": {lanes_type: _B.fmul, shorts_type: _B.mul},
    "truediv": {lanes_type: _B.fdiv},
    "and": {shorts_type: _B.and_},
    "lshift": {shorts_type: _B.shl},
    "rshift": {shorts_type: _B.ashr},
}.items():
    for _form in f"__{_name}__", f"__i{_name}__":
        _binary(getattr(operator, _form), _emits)
for _function, _order in (max, ">"), (min, "<"):
    _binary(
        _function,
        {lanes_type: _extreme(_order, _B.fcmp_ordered), shorts_type: _extreme(_order, _B.icmp_signed)},
    )
type_callable(abs)(lambda _: lambda value: lanes_type if value == lanes_type else None)
lower_builtin(abs, _Lanes)(lowering(llvm_call("fabs")))


def address_of(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


def loaded_from(builder: Any, address: Any, array: Any) -> Any:
    vector = BYTES if array.dtype == types.uint8 else FLOATS
    loaded = builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)
    return builder.uitofp(loaded, FLOATS) if vector is BYTES else loaded


def holds(array: Any, *dtypes: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype in dtypes
