"""What turns a tile's decoded samples back into its source's, bit for bit. See docs/format-exact.md."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import packing, verbatim
from stac_hsi_ae.codec.entropy.model import EntropyModel
from stac_hsi_ae.codec.lattice import Lattice
from stac_hsi_ae.codec.local_bounds import LocalBounds
from stac_hsi_ae.codec.stages.prediction import Correction, Predictor
from stac_hsi_ae.codec.stages.scan import SUBLEVEL_BITS
from stac_hsi_ae.codec.verbatim import Verbatim, bits_of


@dataclass(frozen=True)
class Difference:
    """A tile as the layer sees it."""

    unchanged: np.ndarray
    repeats: np.ndarray
    decoded_levels: np.ndarray
    skip: np.ndarray

    @classmethod
    def of(
        cls, lattice: Lattice, decoded: np.ndarray, unchanged: np.ndarray, repeats: np.ndarray
    ) -> "Difference":
        """Find the samples to skip."""
        levels, in_range = lattice.levels(decoded)
        skip = np.zeros(decoded.shape, bool) if in_range is None else ~in_range
        skip |= unchanged[: len(decoded), None, None]
        skip |= unchanged[len(decoded) :].reshape(repeats.shape) | (repeats > 0)
        if lattice.nodata is not None:
            skip |= decoded == lattice.nodata
        return cls(unchanged, repeats, levels, skip)

    @classmethod
    def between(cls, lattice: Lattice, samples: np.ndarray, decoded: np.ndarray) -> "Difference":
        """Compare a tile's samples with those that it decodes to."""
        same = bits_of(samples) == bits_of(decoded)
        unchanged = np.append(same.all(axis=(1, 2)), same.all(axis=0))
        return cls.of(lattice, decoded, unchanged, verbatim.find_repeats(samples, None))


@dataclass(frozen=True)
class LayerPlan:
    """What the tiles of an exact layer share."""

    lattice: Lattice
    correction: Correction

    def encode(self, samples: np.ndarray, decoded: np.ndarray) -> bytes:
        """Code a tile's samples (band, row, column), given those that its residual decodes to."""
        tile = Difference.between(self.lattice, samples, decoded)
        wanted, _ = self.lattice.levels(samples)
        levels = tile.decoded_levels << SUBLEVEL_BITS
        stream = self.correction.encode(wanted, levels, tile.skip, tile.repeats)
        fractions = self.lattice.pack_fractions(samples, wanted, tile.skip)
        restored = np.where(tile.skip, decoded, self.lattice.samples(levels, fractions, tile.skip))
        wrong = ((bits_of(restored) != bits_of(samples)) & (tile.repeats == 0)).reshape(len(samples), -1)
        patches = Verbatim.of(samples, wrong).to_bytes(tile.repeats) if wrong.any() else b""
        flags = verbatim.pack_flags(tile.unchanged[None])
        return packing.join([flags, verbatim.pack_repeats(tile.repeats), stream, fractions, patches])

    def decode(self, payload: bytes, decoded: np.ndarray) -> np.ndarray:
        """Give a tile's samples (band, row, column), from those that its residual decodes to."""
        flags, stored_repeats, stream, fractions, patches = packing.split(payload, 5)
        n_bands, height, width = decoded.shape
        (unchanged,) = verbatim.unpack_flags(flags, 1, n_bands + height * width)
        repeats = verbatim.unpack_repeats(stored_repeats, height, width)
        tile = Difference.of(self.lattice, decoded, unchanged, repeats)
        levels = tile.decoded_levels << SUBLEVEL_BITS
        self.correction.decode(stream, levels, tile.skip, repeats)
        samples = np.where(tile.skip, decoded, self.lattice.samples(levels, fractions, tile.skip))
        if patches:
            Verbatim.from_bytes(patches, n_bands, repeats, samples.itemsize).put(samples)
        verbatim.copy_repeats(samples, repeats)
        return samples

    def to_bytes(self) -> bytes:
        """Serialise the plan."""
        stage = self.correction
        return packing.join([self.lattice.to_bytes(), stage.predictor.to_bytes(), stage.entropy.to_bytes()])

    @classmethod
    def from_bytes(cls, data: bytes, lossy: Lattice, local_bounds: LocalBounds) -> "LayerPlan":
        """Read what ``to_bytes`` wrote."""
        lattice, predictor, entropy = packing.split(data, 3)
        n_bands = len(lossy.units)
        correction = Correction(
            Predictor.from_bytes(predictor, n_bands), EntropyModel.from_bytes(entropy, n_bands, 1)
        )
        return cls(Lattice.from_bytes(lattice, n_bands, lossy.dtype, lossy.nodata), correction)
