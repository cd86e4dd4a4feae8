"""The context model that both stages share: fitted on a sample, stored once a scene, applied to each tile."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec import packing, rans, tables
from stac_hsi_ae.codec.rans import FEATURES, OFFSET, SCALE, SLOPE, WEIGHTS
from stac_hsi_ae.errors import DamagedError


@dataclass(frozen=True)
class EntropyModel:
    parameters: np.ndarray  # (plane, WEIGHTS + FEATURES) int32
    roots: np.ndarray  # (quantiser, context, class): two quantisers under the trellis, and otherwise one

    @classmethod
    def unfitted(cls, planes: int, quantisers: int) -> "EntropyModel":
        roots = np.zeros((quantisers, tables.CONTEXTS, tables.CLASSES), np.int64)
        return cls(np.zeros((planes, WEIGHTS + FEATURES), np.int32), roots)

    @cached_property
    def _tables(self) -> tables.Tables:
        return tables.build(self.roots)

    def __reduce__(self) -> tuple:
        return EntropyModel, (self.parameters, self.roots)

    def encode(self, values: np.ndarray, skip: np.ndarray) -> bytes:
        """``values`` is (plane, row, column) int32, zero wherever ``skip`` is set."""
        if not values.any():
            return b""
        contexts = contexts_of(self.parameters, values, skip, len(self.roots))
        words = np.empty(values.size // 2 + 16, np.uint32)
        raw = np.zeros(values.size * 9 // 8 + 4, np.uint32)
        first, bit = rans.encode(values.ravel(), contexts.ravel(), self._tables.ranges, words, raw)
        stored_raw = raw[bit // 32 : -1].astype("<u4").tobytes()[bit % 32 // 8 :]
        return packing.join([words[first:].astype("<u4").tobytes(), stored_raw])

    def decode(self, data: bytes, skip: np.ndarray) -> np.ndarray:
        if not data:
            return np.zeros(skip.shape, np.int32)
        words, raw = packing.split(data, 2)
        if len(words) < 32:
            raise DamagedError("an entropy-coded stream ends early")
        values = np.empty(skip.shape, np.int32)
        activity = rans.new_activity(*skip.shape[1:])
        rans.decode(
            raw_words(words, skip.shape[2]),
            raw_words(raw),
            *self._tables,
            activity,
            skip,
            self.parameters,
            values,
        )
        return values

    def to_bytes(self) -> bytes:
        columns = self.parameters.T.copy()
        columns[[SCALE, OFFSET]] = np.diff(columns[[SCALE, OFFSET]], prepend=0)
        return packing.pack_integers(columns, self.roots)

    @classmethod
    def from_bytes(cls, data: bytes, planes: int, quantisers: int) -> "EntropyModel":
        shapes = (WEIGHTS + FEATURES, planes), (quantisers, tables.CONTEXTS, tables.CLASSES)
        columns, roots = packing.unpack_integers(data, *shapes)
        columns[[SCALE, OFFSET]] = np.cumsum(columns[[SCALE, OFFSET]], axis=1)
        packing.within(columns[[SCALE, SLOPE]], 0, 123, "a context scale")
        packing.within(columns[OFFSET], -1024, 1024, "a context offset")
        packing.within(columns[WEIGHTS:], 0, 16, "a context weight")
        return cls(np.ascontiguousarray(columns.T, np.int32), packing.within(roots, 0, 2047, "a token count"))


def raw_words(data: bytes, padding: int = 2) -> np.ndarray:
    """Words with zeros behind them, which the kernels may read."""
    return np.frombuffer(data + bytes(4 * padding + -len(data) % 4), "<u4").astype(np.uint32)


def contexts_of(parameters: np.ndarray, values: np.ndarray, skip: np.ndarray, quantisers: int) -> np.ndarray:
    contexts = np.empty(values.shape, np.uint8)
    rans.all_contexts(rans.new_activity(*values.shape[1:]), values, skip, parameters, contexts)
    if quantisers == 2:
        rans.follow_trellis(values.reshape(-1, values.shape[2]), contexts.reshape(-1, values.shape[2]))
    return contexts
