"""Asking the processor for memory before a kernel needs it, where its own guesses fail."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from stac_hsi_ae.kernel import inlined

CACHE_LINE_BYTES = 64
_INT32 = ir.IntType(32)
# The further arguments of llvm.prefetch: for reading, into the second level of cache, and as data.
_HINTS = (_INT32(0), _INT32(2), _INT32(1))


@inlined
def prefetch(array: np.ndarray) -> None:
    """Start to bring a contiguous array into the cache, and return at once."""
    for offset in range(0, array.nbytes, CACHE_LINE_BYTES):
        _prefetch_address(np.int64(array.ctypes.data) + offset)


def _generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [ir.PointerType(), _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [builder.inttoptr(arguments[0], ir.PointerType()), *_HINTS])


_prefetch_address: Any = intrinsic(lambda typing_context, address: (types.none(address), _generate))
