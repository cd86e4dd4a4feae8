"""What turns a tile's decoded samples back into its source's, bit for bit. See docs/format-exact.md.

It needs only those samples and the residual's bounds, whichever stages made them. Throughout, ``samples`` are the
source's and ``decoded`` the residual's, both as (band, row, column).
"""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import packing, verbatim
from stac_hsi_ae.codec.entropy.model import EntropyModel
from stac_hsi_ae.codec.lattice import Lattice
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.stages.intervals import Intervals
from stac_hsi_ae.codec.stages.parameters import SUBLEVEL_BITS
from stac_hsi_ae.codec.stages.prediction import Correction, Predictor
from stac_hsi_ae.codec.verbatim import Verbatim, bits_of

_N_PLAN_PARTS = 4
_N_TILE_PARTS = 5


@dataclass(frozen=True)
class LayerTile:
    """What both the encoder and the decoder of a layer know of a tile.

    Attributes
    ----------
    unchanged : ndarray of bool of shape (n_bands + n_pixels,)
        The bands, and then the pixels, that the residual gives back bit for bit.
    repeats : ndarray of int32 of shape (n_rows, n_columns)
        How many pixels back the source has an identical one, or 0.
    levels : ndarray of int32 of shape (n_bands, n_rows, n_columns)
        The decoded samples as levels of the layer's lattice.
    skip : ndarray of bool in the same shape
        The samples on which the stage spends no bits.
    """

    unchanged: np.ndarray
    repeats: np.ndarray
    levels: np.ndarray
    skip: np.ndarray

    @classmethod
    def of(
        cls, lattice: Lattice, decoded: np.ndarray, unchanged: np.ndarray, repeats: np.ndarray
    ) -> "LayerTile":
        """Convert the decoded samples to levels, and find those to skip."""
        levels, in_range = lattice.levels(decoded)
        bands, pixels = np.split(unchanged, [len(decoded)])
        skip = bands[:, None, None] | (pixels.reshape(repeats.shape) | (repeats > 0))
        if in_range is not None:
            skip |= ~in_range
        if lattice.nodata is not None:
            skip |= decoded == lattice.nodata
        return cls(unchanged, repeats, levels, skip)

    @classmethod
    def comparing(cls, lattice: Lattice, samples: np.ndarray, decoded: np.ndarray) -> "LayerTile":
        """Do what ``of`` does for the encoder, which first finds what is unchanged and what repeats."""
        same = bits_of(samples) == bits_of(decoded)
        unchanged = np.append(same.all(axis=(1, 2)), same.all(axis=0))
        repeats = verbatim.find_repeats(samples, None) * ~same.all(axis=0)
        return cls.of(lattice, decoded, unchanged, repeats)


@dataclass(frozen=True)
class LayerPlan:
    """What the tiles of an exact layer share.

    Attributes
    ----------
    lattice : Lattice
        One that holds the source's samples exactly, which the residual's need not.
    stage : Intervals or Correction
        The coder of the levels. A correction stage has the decoded levels as its base.
    """

    lattice: Lattice
    stage: Intervals | Correction

    def encode(self, samples: np.ndarray, decoded: np.ndarray) -> bytes:
        """Code a tile's samples."""
        tile = LayerTile.comparing(self.lattice, samples, decoded)
        wanted, in_range = self.lattice.levels(samples)
        if isinstance(self.stage, Intervals):
            levels = tile.levels
            stream = self.stage.encode(wanted, decoded, levels, tile.skip)
        else:
            levels = tile.levels << SUBLEVEL_BITS
            (stream,) = self.stage.encode(wanted, levels, tile.skip, tile.repeats)
        fractions = b""
        if self.lattice.depths.any():
            # A sample that has no level, or whose level the stage missed, gets the fraction 0.
            is_reached = levels == wanted if in_range is None else (levels == wanted) & in_range
            coded = np.where(is_reached, samples, levels * self.lattice.units[:, None, None])
            fractions = self.lattice.pack_fractions(coded, levels, tile.skip)
        restored = self._samples(levels, fractions, decoded, tile.skip)
        # Whatever still differs is patched, so the tile is exact by construction.
        wrong = ((bits_of(restored) != bits_of(samples)) & (tile.repeats == 0)).reshape(len(samples), -1)
        patches = Verbatim.of(samples, wrong).to_bytes(tile.repeats) if wrong.any() else b""
        flags = verbatim.pack_flags(tile.unchanged[None])
        return packing.join([flags, verbatim.pack_repeats(tile.repeats), stream, fractions, patches])

    def decode(self, payload: bytes, decoded: np.ndarray) -> np.ndarray:
        """Give a tile's samples. The caller must hold them to their hash."""
        flags, stored_repeats, stream, fractions, patches = packing.split(payload, _N_TILE_PARTS)
        n_bands, height, width = decoded.shape
        (unchanged,) = verbatim.unpack_flags(flags, 1, n_bands + height * width)
        repeats = verbatim.unpack_repeats(stored_repeats, height, width)
        tile = LayerTile.of(self.lattice, decoded, unchanged, repeats)
        if isinstance(self.stage, Intervals):
            levels = tile.levels
            self.stage.decode(stream, decoded, levels, tile.skip)
        else:
            levels = tile.levels << SUBLEVEL_BITS
            self.stage.decode([stream], levels, tile.skip, repeats)
        samples = self._samples(levels, fractions, decoded, tile.skip)
        if patches:
            Verbatim.from_bytes(patches, n_bands, repeats, samples.itemsize).put(samples)
        verbatim.copy_repeats(samples, repeats)
        return samples

    def _samples(
        self, levels: np.ndarray, fractions: bytes, decoded: np.ndarray, skip: np.ndarray
    ) -> np.ndarray:
        """Convert levels to samples. One that is skipped keeps its decoded bits."""
        samples = self.lattice.samples(levels, fractions, skip)
        np.copyto(bits_of(samples), bits_of(decoded), where=skip)
        return samples

    def to_bytes(self) -> bytes:
        """Serialise the plan."""
        if isinstance(self.stage, Intervals):
            parts = [self.stage.to_bytes(), b"", b""]
        else:
            parts = [b"", self.stage.predictor.to_bytes(), self.stage.entropy.to_bytes()]
        return packing.join([self.lattice.to_bytes(), *parts])

    @classmethod
    def from_bytes(cls, data: bytes, plan: Plan) -> "LayerPlan":
        """Read what ``to_bytes`` wrote, for the residual that has this plan."""
        stored_lattice, intervals, predictor, entropy = packing.split(data, _N_PLAN_PARTS)
        n_bands = len(plan.lattice.units)
        lattice = Lattice.from_bytes(stored_lattice, n_bands, plan.lattice.dtype, plan.lattice.nodata)
        if intervals:
            return cls(lattice, Intervals.from_bytes(intervals, lattice, plan.local_bounds))
        model = EntropyModel.from_bytes(entropy, n_bands, Correction.N_QUANTISERS)
        return cls(lattice, Correction(Predictor.from_bytes(predictor, n_bands), model))
