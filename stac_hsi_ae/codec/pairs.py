"""The inner loop of spectral prediction, as explicit vectors.

Processors multiply and add pairs of 16-bit integers in one instruction, which compilers do not find in a plain
loop. The vectors are LLVM's portable ones, so every processor computes the same sums, wrapped to 32 bits.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PIXELS = 128
_LANES = 16

_INT32 = ir.IntType(32)
_WORDS, _HALVES = ir.VectorType(_INT32, _LANES), ir.VectorType(ir.IntType(16), 2 * _LANES)


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def _widen(builder: Any, words: Any) -> Any:
    return builder.sext(builder.bitcast(words, _HALVES), ir.VectorType(_INT32, 2 * _LANES))


def _vector_at(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _WORDS.as_pointer())


def _define(typing: Any, words: Any, rows: Any, weights: Any, out: Any) -> Any:
    """``out[i]`` becomes the sum over k of ``words[rows[k], i]`` dotted with ``weights[k]``, for i below PIXELS.

    Each int32 of ``words`` (row, PIXELS) and of ``weights`` holds two int16. All arrays are contiguous.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words, rows, weights, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        size = rows.nitems.type
        starts = [size(start) for start in range(0, PIXELS, _LANES)]
        totals = [cgutils.alloca_once(builder, _WORDS) for _ in starts]
        for total in totals:
            builder.store(ir.Constant(_WORDS, None), total)
        with cgutils.for_range(builder, rows.nitems) as loop:
            row, weight = (builder.load(builder.gep(array.data, [loop.index])) for array in (rows, weights))
            first = builder.gep(words.data, [builder.mul(builder.zext(row, size), size(PIXELS))])
            single = builder.insert_element(ir.Constant(_WORDS, None), weight, _INT32(0))
            factors = _widen(builder, _pick(builder, single, [0] * _LANES))
            for start, total in zip(starts, totals, strict=True):
                loaded = builder.load(_vector_at(builder, first, start), align=4)
                products = builder.mul(_widen(builder, loaded), factors)
                even, odd = (_pick(builder, products, list(range(half, 2 * _LANES, 2))) for half in (0, 1))
                builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
        for start, total in zip(starts, totals, strict=True):
            builder.store(builder.load(total), _vector_at(builder, out.data, start), align=4)
        return context.get_dummy_value()

    return types.none(words, rows, weights, out), generate


add_weighted_pairs: Any = intrinsic(_define)
