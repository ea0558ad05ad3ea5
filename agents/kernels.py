"""Support for compiled loops over per-subject state."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

LOOKAHEAD = 16
"""How many events ahead a loop asks for state, so that a million subjects cost like a few."""
_CACHE_LINE = 64


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))


@intrinsic
def _prefetch(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        start = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        call = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        for_writing, keep_close, is_data = (cgutils.int32_t(flag) for flag in (1, 3, 1))
        for offset in sorted({*range(0, size, _CACHE_LINE), size - 1}):
            address = builder.gep(start, [cgutils.int32_t(offset)])
            builder.call(call, [address, for_writing, keep_close, is_data])

    return numba.void(array, numba.intp), generate


prefetch = cast(Callable[[Any, Any], None], _prefetch)
"""Inside a kernel, start loading `array[index]` of a contiguous array into the cache."""
