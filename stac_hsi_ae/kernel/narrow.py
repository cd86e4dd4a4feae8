"""Arithmetic in 32 bits, of which twice as many fit into a vector register as of Numba's 64.

Each function casts both of its arguments to int32, and gives an int32 that wraps. With casts around Numba's own
operators, LLVM often keeps a product or a shift at 64 bits. A shift must be from 0 to 31 bits.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _in_32_bits(instruction: Callable[..., ir.Value]) -> Any:
    """Make a function for kernels out of a method of LLVM's builder that takes two operands."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: Any) -> ir.Value:
        return instruction(builder, *operands)

    return intrinsic(lambda typing_context, left, right: (types.int32(types.int32, types.int32), generate))


multiply = _in_32_bits(ir.IRBuilder.mul)
shift_left = _in_32_bits(ir.IRBuilder.shl)
shift_right = _in_32_bits(ir.IRBuilder.ashr)
