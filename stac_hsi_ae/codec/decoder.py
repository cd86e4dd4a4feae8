"""The network's decoder with its weights rounded as far as is harmless, and its integer form for a scene."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec import container, exact, packing
from stac_hsi_ae.errors import DamagedError, HsiAeError

Array = np.ndarray

MAX_FEATURES = 2048  # codes and hidden units together
MAX_WEIGHTS = 1 << 22  # in the output layer
_HIDDEN_BITS = 12  # a hidden unit's integer counts 2 ** -12 of the largest value that it took in training
_HIDDEN_SHIFT = 24
_HIDDEN_LIMIT = 1 << 20


@dataclass(frozen=True)
class Rows:
    """A matrix whose row i is ``integers[i] * 2 ** exponents[i]``."""

    integers: Array
    exponents: Array

    @cached_property
    def values(self) -> Array:
        return np.ldexp(self.integers.astype(np.float64), self.exponents[:, None])

    def to_bytes(self) -> bytes:
        # Smooth spectra are smaller as differences, and ragged ones as they are.
        changes = np.diff(self.integers, axis=1, prepend=0)
        smooth = np.log1p(np.abs(changes)).sum(axis=1) < np.log1p(np.abs(self.integers)).sum(axis=1)
        return packing.pack_integers(
            self.exponents, smooth, np.where(smooth[:, None], changes, self.integers)
        )

    @classmethod
    def from_bytes(cls, data: bytes, rows: int, columns: int) -> "Rows":
        exponents, smooth, stored = packing.unpack_integers(data, (rows,), (rows,), (rows, columns))
        integers = np.where(smooth[:, None] != 0, np.cumsum(stored, axis=1), stored)
        packing.within(integers, -(2**40), 2**40, "a weight")
        return cls(integers, packing.within(exponents, -1000, 980, "the exponent of a weight"))

    @classmethod
    def rounded(cls, values: Array, steps: Array) -> "Rows":
        exponents = exponents_of(steps)
        return cls(
            np.rint(np.clip(np.ldexp(values, -exponents[:, None]), -(2**40), 2**40)).astype(np.int64),
            exponents,
        )


def exponents_of(steps: Array) -> Array:
    return np.rint(np.log2(np.clip(steps, 2.0**-1000, 2.0**980))).astype(np.int64)


@dataclass(frozen=True)
class Decoder:
    """With ``x = [1, codes]``, a pixel is ``[x, relu(x @ hidden)] @ output``."""

    hidden: Rows
    output: Rows

    @property
    def n_components(self) -> int:
        return len(self.hidden.integers) - 1

    @property
    def n_hidden(self) -> int:
        return self.hidden.integers.shape[1]

    @property
    def n_bands(self) -> int:
        return self.output.integers.shape[1]

    @cached_property
    def data(self) -> bytes:
        shape = {"components": self.n_components, "hidden": self.n_hidden, "bands": self.n_bands}
        sections = {"shape": json.dumps(shape).encode(), "hidden": self.hidden.to_bytes()}
        return container.to_bytes(container.MODEL, sections | {"output": self.output.to_bytes()})

    @classmethod
    def from_bytes(cls, data: bytes, salvage: bool = False) -> "Decoder":
        stored = container.Container.from_bytes(data, container.MODEL, salvage)
        shape = packing.json_object(stored.read("shape"))
        sizes = [shape.get(name, -1) for name in ("components", "hidden", "bands")]
        if not all(type(size) is int and size >= 0 for size in sizes) or not sizes[0]:
            raise DamagedError("its shape is out of range")
        codes, hidden, bands = sizes
        _check_size(1 + codes + hidden, bands)
        decoder = cls(
            Rows.from_bytes(stored.read("hidden"), 1 + codes, hidden),
            Rows.from_bytes(stored.read("output"), 1 + codes + hidden, bands),
        )
        # Another build of LZMA may pack the same weights differently, and the bytes are the model's identity.
        vars(decoder)["data"] = data
        return decoder

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()[:32]

    def features(self, codes: Array) -> Array:
        """What ``output`` multiplies, for float codes (pixel, code)."""
        return _features(codes, self.hidden.values)

    def integer_features(self, codes: Array, steps: Array) -> Array:
        """The same as int32 (feature, pixel), for (code, pixel) integers that count ``steps``."""
        inputs = np.vstack([np.ones((1, codes.shape[1]), np.int32), codes])
        if not self.n_hidden:
            return inputs
        with np.errstate(over="ignore"):
            scaled = self.hidden.values.T * np.append(1, steps) * 2.0 ** (_HIDDEN_BITS + _HIDDEN_SHIFT)
        return np.vstack(
            [inputs, exact.product(exact.whole(scaled), inputs, _HIDDEN_SHIFT, 0, _HIDDEN_LIMIT)]
        )

    def feature_weights(self, steps: Array) -> Array:
        """(band, feature): what one of each integer feature adds to a sample."""
        units = np.concatenate([[1], steps, np.full(self.n_hidden, 2.0**-_HIDDEN_BITS)])
        with np.errstate(over="ignore"):
            return self.output.values.T * units


def _check_size(features: int, bands: int) -> None:
    if features > MAX_FEATURES or features * bands > MAX_WEIGHTS:
        raise HsiAeError(
            f"the model has {features - 1:,} codes and hidden units for {bands:,} bands; the limits are "
            f"{MAX_FEATURES - 1:,} of them, and {MAX_WEIGHTS:,} weights in its last layer"
        )


def _features(codes: Array, hidden: Array) -> Array:
    inputs = np.column_stack([np.ones(len(codes)), codes])
    return np.hstack([inputs, np.maximum(inputs @ hidden, 0)])


def round_decoder(
    hidden: Array, output: Array, codes: Array, step: float, bits: int, errors: Array | None = None
) -> Decoder:
    """Round float weights, laid out as in ``Decoder``, by their effect on sample ``codes`` (pixel, code).

    ``step`` is the resolution of an output weight whose feature has unit norm over the sample; ``bits`` is that
    of the hidden weights. Given the float decoder's ``errors`` (pixel, band), the output layer is refitted too.
    """
    _check_size(*output.shape)
    before = _features(codes, hidden)
    inputs = len(hidden)
    peaks = before[:, inputs:].max(axis=0)
    peaks = np.where(peaks > 0, peaks, np.abs(before[:, :inputs] @ hidden).max(axis=0))
    peaks = np.where(peaks > 0, peaks, 1)
    sizes = np.abs(before[:, :inputs]).max(axis=0)
    sizes = np.where(sizes > 0, sizes, 1)
    rounded_hidden = Rows.rounded(hidden / peaks, 2.0**-bits / sizes)

    # Features scaled to about one, so that their Gram matrix neither overflows nor needs a ridge for each.
    scales = np.append(sizes, np.ones(len(peaks)))
    after = _features(codes, rounded_hidden.values) / scales
    start = output * np.append(sizes, peaks)[:, None]
    gram = after.T @ after + np.eye(len(scales)) * (1e-9 * len(codes))
    missed = (after.T @ before) @ output - (after.T @ after) @ start
    if errors is not None:
        missed += after.T @ errors
    wanted = start + np.linalg.solve(gram, missed)

    # Round the last row first; the rows still open take up as much of its error as their features can.
    factor = np.linalg.cholesky(gram).T
    steps = np.maximum(step / np.diag(factor), np.abs(wanted).max(axis=1) * 2.0**-30) / scales
    integers, drift = np.zeros(wanted.shape, np.int64), np.zeros_like(wanted)
    for i in reversed(range(len(wanted))):
        best = wanted[i] - factor[i, i + 1 :] @ drift[i + 1 :] / factor[i, i]
        row = Rows.rounded(best[None] / scales[i], steps[i : i + 1])
        integers[i], drift[i] = row.integers[0], row.values[0] * scales[i] - wanted[i]
    return Decoder(rounded_hidden, Rows(integers, exponents_of(steps)))
