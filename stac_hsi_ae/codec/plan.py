"""Everything about one scene's coding that its tiles share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec import exact, packing
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.entropy import EntropyModel
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.lattice import Lattice
from stac_hsi_ae.codec.prediction import BASE_LIMIT, FRACTION, LEVEL_LIMIT, Predictor
from stac_hsi_ae.codec.transform import Transform

Array = np.ndarray

_WEIGHT_BITS = 20  # the base's weights count 2 ** -20 of a level


@dataclass(frozen=True)
class Correction:
    predictor: Predictor
    entropy: EntropyModel


@dataclass(frozen=True)
class Plan:
    decoder: Decoder
    grid: CodeGrid
    lattice: Lattice
    offsets: Array  # levels added to each band, where the scene differs from the decoder's
    transform: Transform | None = None
    correction: Correction | None = None

    @cached_property
    def _code_weights(self) -> Array:
        with np.errstate(over="ignore"):
            weights = self.decoder.feature_weights(self.grid.steps) / self.lattice.units[:, None]
            weights = exact.whole(weights * 2.0**_WEIGHT_BITS)
        weights[:, 0] = exact.whole(weights[:, 0] + self.offsets * 2.0**_WEIGHT_BITS)
        return weights

    @cached_property
    def _weights(self) -> Array:
        if self.transform is None:
            return self._code_weights
        with np.errstate(over="ignore"):
            return np.hstack(
                [self._code_weights, exact.whole(self.transform.axes.weights * 2.0**_WEIGHT_BITS)]
            )

    def features(self, codes: Array) -> Array:
        return self.decoder.integer_features(self.grid.integers(codes), self.grid.steps)

    def remainders(self, levels: Array, features: Array, skip: Array) -> Array:
        """What the codes miss, in levels, to float32's precision: for the encoder's choices alone."""
        weights = (self._code_weights * -(2.0**-_WEIGHT_BITS)).astype(np.float32)
        remainders = (weights @ features.astype(np.float32)).reshape(levels.shape)
        np.add(remainders, levels, out=remainders, dtype=np.float32, casting="unsafe")
        if skip.any():
            remainders *= ~skip
        return remainders

    def base(self, features: Array, scores: Array | None, shape: tuple[int, ...]) -> Array:
        """The estimate from the codes and the transform stage, with FRACTION bits below a level."""
        if scores is not None:
            features = np.vstack([features, scores.reshape(len(scores), -1)])
        return exact.product(
            self._weights, features, _WEIGHT_BITS - FRACTION, -BASE_LIMIT, BASE_LIMIT
        ).reshape(shape)

    def to_bytes(self) -> bytes:
        transform, correction = self.transform, self.correction
        return packing.join(
            [
                self.grid.to_bytes(),
                packing.pack_integers(self.offsets),
                self.lattice.to_bytes(),
                transform.to_bytes() if transform else b"",
                correction.predictor.to_bytes() if correction else b"",
                correction.entropy.to_bytes() if correction else b"",
            ]
        )

    @classmethod
    def from_bytes(cls, data: bytes, decoder: Decoder, dtype: np.dtype, nodata: np.generic | None) -> "Plan":
        grid, stored_offsets, lattice, transform, predictor, entropy = packing.split(data, 6)
        bands = decoder.n_bands
        (offsets,) = packing.unpack_integers(stored_offsets, (bands,))
        correction = None
        if predictor:
            correction = Correction(
                Predictor.from_bytes(predictor, bands), EntropyModel.from_bytes(entropy, bands, 1)
            )
        return cls(
            decoder,
            CodeGrid.from_bytes(grid, decoder.n_components),
            Lattice.from_bytes(lattice, bands, dtype, nodata),
            packing.within(offsets, -2 * LEVEL_LIMIT, 2 * LEVEL_LIMIT, "a band's offset"),
            Transform.from_bytes(transform, bands) if transform else None,
            correction,
        )
