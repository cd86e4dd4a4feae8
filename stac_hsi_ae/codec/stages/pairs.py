"""The inner loop of spectral prediction, written as explicit vectors.

Processors multiply and add pairs of 16-bit integers in one instruction, which compilers do not find in a plain
loop. The vectors are LLVM's portable ones, so every processor computes the same sums, wrapped to 32 bits.

The arrays reach LLVM as plain addresses, so that nothing here depends on how Numba lays an array out.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from stac_hsi_ae.kernel import inlined

# The pixels that one call sums. Their totals stay in vector registers throughout.
BLOCK_PIXELS = 128
# The words in one vector, which has 512 bits. LLVM splits it for processors whose registers are narrower.
_LANES = 16

_INT32 = ir.IntType(32)
_WORDS = ir.VectorType(_INT32, _LANES)
_HALVES = ir.VectorType(ir.IntType(16), 2 * _LANES)
_WIDENED_HALVES = ir.VectorType(_INT32, 2 * _LANES)
_WORD_ALIGNMENT = 4  # bytes


@inlined
def sum_weighted_pairs(words: np.ndarray, rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Set ``out[i]`` to the sum over k of the dot product of ``words[rows[k], i]`` and ``weights[k]``.

    Each word and each weight holds a pair of int16. All arrays are contiguous.

    Parameters
    ----------
    words : ndarray of int32 of shape (n_pairs, BLOCK_PIXELS)
    rows : ndarray of uint32 of shape (n_terms,)
    weights : ndarray of int32 of shape (n_terms,)
    out : ndarray of int32
        Receives BLOCK_PIXELS sums.
    """
    _sum_at_addresses(words.ctypes.data, rows.ctypes.data, weights.ctypes.data, len(rows), out.ctypes.data)


def _signature_and_generator(
    typing_context: Any, words: Any, rows: Any, weights: Any, n_terms: Any, out: Any
) -> Any:
    return types.none(words, rows, weights, n_terms, out), _generate


_sum_at_addresses: Any = intrinsic(_signature_and_generator)


def _generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
    """Emit the loop of ``sum_weighted_pairs``."""
    *addresses, n_terms, out_address = arguments
    words, rows, weights = (builder.inttoptr(address, ir.PointerType()) for address in addresses)
    out = builder.inttoptr(out_address, ir.PointerType())
    size = n_terms.type
    starts = [size(start) for start in range(0, BLOCK_PIXELS, _LANES)]
    zeros = ir.Constant(_WORDS, None)
    entry = builder.block
    head, body, end = (builder.append_basic_block(name) for name in ("pairs.head", "pairs.body", "pairs.end"))
    builder.branch(head)

    # The loop's variables are the number of the term, and a vector of totals for each start.
    builder.position_at_end(head)
    term = builder.phi(size)
    term.add_incoming(size(0), entry)
    totals = [builder.phi(_WORDS) for _ in starts]
    builder.cbranch(builder.icmp_signed("<", term, n_terms), body, end)

    builder.position_at_end(body)
    row = builder.zext(_load(builder, rows, term, _INT32), size)
    row_words = _word_at(builder, words, builder.mul(row, size(BLOCK_PIXELS)))
    weight = builder.insert_element(zeros, _load(builder, weights, term, _INT32), _INT32(0))
    factors = _widen(builder, _pick(builder, weight, [0] * _LANES))
    for start, total in zip(starts, totals, strict=True):
        products = builder.mul(_widen(builder, _load(builder, row_words, start, _WORDS)), factors)
        even = _pick(builder, products, list(range(0, 2 * _LANES, 2)))
        odd = _pick(builder, products, list(range(1, 2 * _LANES, 2)))
        total.add_incoming(zeros, entry)
        total.add_incoming(builder.add(total, builder.add(even, odd)), body)
    term.add_incoming(builder.add(term, size(1)), body)
    builder.branch(head)

    builder.position_at_end(end)
    for start, total in zip(starts, totals, strict=True):
        builder.store(total, _word_at(builder, out, start), align=_WORD_ALIGNMENT)


def _word_at(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.gep(pointer, [offset], source_etype=_INT32)


def _load(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.load(_word_at(builder, pointer, offset), align=_WORD_ALIGNMENT, typ=kind)


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    """Make a vector of the given lanes of another."""
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def _widen(builder: ir.IRBuilder, words: ir.Value) -> ir.Value:
    """Split each word into its two int16, as int32."""
    return builder.sext(builder.bitcast(words, _HALVES), _WIDENED_HALVES)
