"""The model file: the network's decoder, its integer form for a scene, and what else its products share.

See "The model" and step 1 of "Decoding a tile" in docs/format.md.
"""

import hashlib
import json
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import numpy as np

from stac_hsi_ae.codec import container, exact, packing
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.matrix import Matrix
from stac_hsi_ae.codec.stages.prediction import Correction
from stac_hsi_ae.errors import DamagedError, HsiAeError

# Limits on what a damaged model can make a reader allocate.
MAX_FEATURES = 2048  # the constant, the codes and the hidden units together
MAX_WEIGHTS = 1 << 22  # in the output layer

# A hidden unit's integer counts 2 ** -12 of the largest value that the unit took in training.
_HIDDEN_BITS = 12
# Its weights have this many more bits, which are dropped from their sum.
_HIDDEN_SHIFT = 24
# It is clipped at 256 times that largest value.
_HIDDEN_LIMIT = 1 << 20

_DIGEST_LENGTH = 32  # hexadecimal digits of the SHA-256


@dataclass(frozen=True)
class Decoder:
    """Codes to spectra: with ``x = [1, codes]``, a pixel is ``[x, relu(x @ hidden)] @ output``.

    The entries of ``[x, relu(x @ hidden)]`` are the pixel's *features*.

    Attributes
    ----------
    hidden : Matrix of shape (1 + n_components, n_hidden)
    output : Matrix of shape (1 + n_components + n_hidden, n_bands)
    grid : CodeGrid or None
        The quantiser of the codes in every product of this model. A model of version 1 has none.
    correction : Correction or None
        A correction stage that was fitted on many small scenes, which a plan may use in place of its own.
    """

    hidden: Matrix
    output: Matrix
    grid: CodeGrid | None = None
    correction: Correction | None = None
    # Another build of LZMA may pack the same weights differently, and the bytes are the model's identity.
    # So a decoder that was read from a file keeps that file.
    _file: bytes | None = field(default=None, repr=False, compare=False)

    @property
    def n_components(self) -> int:
        """The number of codes of a pixel."""
        return len(self.hidden.integers) - 1

    @property
    def n_hidden(self) -> int:
        """The number of hidden units, which is 0 for a linear decoder."""
        return self.hidden.integers.shape[1]

    @property
    def n_bands(self) -> int:
        """The number of bands."""
        return self.output.integers.shape[1]

    @cached_property
    def data(self) -> bytes:
        """The content of the model file."""
        if self._file is not None:
            return self._file
        shared = {}
        if self.grid:
            shared["grid"] = self.grid.to_bytes()
        if self.correction:
            shared["stage"] = packing.join(self.correction.to_parts())
        shape = {"components": self.n_components, "hidden": self.n_hidden, "bands": self.n_bands}
        sections = {
            "shape": json.dumps(shape | dict.fromkeys(shared, True)).encode(),
            "hidden": self.hidden.to_bytes(),
            "output": self.output.to_bytes(),
        }
        return container.to_bytes(container.MODEL, sections | shared)

    @classmethod
    def from_bytes(cls, data: bytes, salvage: bool = False) -> "Decoder":
        """Read a model file. With ``salvage``, damage outside its weights is accepted."""
        stored = container.Container.from_bytes(data, container.MODEL, salvage)
        shape = packing.json_object(stored.read("shape"))
        sizes = [shape.get(name, -1) for name in ("components", "hidden", "bands")]
        n_components, n_hidden, n_bands = sizes
        if not all(type(size) is int and size >= 0 for size in sizes) or n_components == 0:
            raise DamagedError("its shape is out of range")
        n_features = 1 + n_components + n_hidden
        check_size(n_features, n_bands)
        hidden = Matrix.from_bytes(stored.read("hidden"), 1 + n_components, n_hidden)
        output = Matrix.from_bytes(stored.read("output"), n_features, n_bands)
        grid = correction = None
        # Each plan repeats the grid, and many have a stage of their own, so salvage may do without either.
        with suppress(DamagedError) if salvage else nullcontext():
            if shape.get("stage"):
                predictor, entropy = packing.split(stored.read("stage"), 2)
                correction = Correction.from_parts(predictor, entropy, n_bands)
            if shape.get("grid"):
                grid = CodeGrid.from_bytes(stored.read("grid"), n_components)
        return cls(hidden, output, grid, correction, data)

    @property
    def digest(self) -> str:
        """The hash of the model file, by which a residual names its model."""
        return hashlib.sha256(self.data).hexdigest()[:_DIGEST_LENGTH]

    def features(self, codes: np.ndarray) -> np.ndarray:
        """Compute the float features (pixel, feature) of float codes (pixel, code)."""
        return float_features(codes, self.hidden.values)

    def effects(self, codes: np.ndarray) -> np.ndarray:
        """Measure how far one unit of each code moves a spectrum, as an RMS over float codes (pixel, code)."""
        first_hidden, output = 1 + self.n_components, self.output.values
        # In units of the largest weight, no square overflows.
        unit = np.abs(output[1:]).max() or 1.0
        gram = (output[1:] / unit) @ (output[1:] / unit).T
        is_active = self.features(codes)[:, first_hidden:] > 0
        squares = []
        for code, weights in enumerate(self.hidden.values[1:]):
            slopes = np.zeros((len(codes), len(gram)))
            slopes[:, code], slopes[:, self.n_components :] = 1, is_active * weights
            squares.append(np.vdot(slopes @ gram, slopes) / max(len(codes), 1))
        return np.sqrt(np.maximum(squares, 0)) * unit

    def integer_features(self, codes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Compute the int32 features (feature, pixel) of int32 codes (code, pixel) that count ``steps``."""
        features = np.empty((1 + self.n_components + self.n_hidden, codes.shape[1]), np.int32)
        inputs, hidden = np.split(features, [1 + self.n_components])
        inputs[0], inputs[1:] = 1, codes
        with np.errstate(over="ignore"):
            weights = self.hidden.values.T * np.append(1, steps) * 2.0 ** (_HIDDEN_BITS + _HIDDEN_SHIFT)
        exact.product(exact.whole(weights), inputs, _HIDDEN_SHIFT, 0, _HIDDEN_LIMIT, out=hidden)
        return features

    def feature_weights(self, steps: np.ndarray) -> np.ndarray:
        """Compute what a 1 in each integer feature adds to a sample, as (band, feature)."""
        units = np.concatenate([[1], steps, np.full(self.n_hidden, 2.0**-_HIDDEN_BITS)])
        with np.errstate(over="ignore"):
            return self.output.values.T * units


def check_size(n_features: int, n_bands: int) -> None:
    """Refuse a decoder that is larger than the format allows."""
    if n_features > MAX_FEATURES or n_features * n_bands > MAX_WEIGHTS:
        raise HsiAeError(
            f"the model has {n_features - 1:,} codes and hidden units for {n_bands:,} bands; the limits are "
            f"{MAX_FEATURES - 1:,} of them, and {MAX_WEIGHTS:,} weights in its last layer"
        )


def float_features(codes: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Compute the features (pixel, feature) of codes (pixel, code) under float hidden weights."""
    inputs = np.column_stack([np.ones(len(codes)), codes])
    return np.hstack([inputs, np.maximum(inputs @ hidden, 0)])
