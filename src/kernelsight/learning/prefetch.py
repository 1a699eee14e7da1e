"""A hint to the processor's cache, for compiled loops whose reads it cannot predict."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

CACHE_LINE = 64


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Ask for the memory at an address to be cached. It is only a hint, and never faults."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        # The flags mean: for reading, keep in every cache level, data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(types.int64), generate
