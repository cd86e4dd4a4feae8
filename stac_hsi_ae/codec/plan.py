"""Everything about one scene's coding that its tiles share. See "The plan" in docs/format.md."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from stac_hsi_ae.codec import exact, packing
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.entropy import bits
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.lattice import LEVEL_LIMIT, Lattice
from stac_hsi_ae.codec.local_bounds import LocalBounds
from stac_hsi_ae.codec.stages.codes.stage import CodeStage
from stac_hsi_ae.codec.stages.parameters import BASE_LIMIT, SUBLEVEL_BITS
from stac_hsi_ae.codec.stages.prediction import Correction
from stac_hsi_ae.codec.stages.transform import Transform
from stac_hsi_ae.errors import DamagedError

# The weights that make the base count 2 ** -20 of a level.
_WEIGHT_BITS = 20
_N_PARTS = 9
MAX_GROUPS = 8  # of bands; each has a section in every tile, which a letter names


@dataclass(frozen=True)
class Plan:
    """How to get from a tile's codes to its samples.

    Attributes
    ----------
    decoder : Decoder
        The network's decoder. It is stored in the model file, not with the plan.
    grid : CodeGrid
        The quantiser of the codes.
    lattice : Lattice
        The conversion between samples and levels.
    offsets : ndarray of int64 of shape (n_bands,)
        Levels added to each band, where the scene's mean differs from the decoder's.
    transform : Transform or None
        The transform stage, if the scene has one.
    correction : Correction or None
        The correction stage, if the scene has one.
    is_shared : bool
        Whether that stage is the decoder's, apart from its steps.
    code_stage : CodeStage or None
        The code stage, if the tiles hold the codes. Otherwise the codes asset does.
    stops : tuple of int
        The bands before which a reader may stop. They cut the bands into groups.
    """

    decoder: Decoder
    grid: CodeGrid
    lattice: Lattice
    offsets: np.ndarray
    transform: Transform | None = None
    correction: Correction | None = None
    is_shared: bool = False
    code_stage: CodeStage | None = None
    stops: tuple[int, ...] = ()

    @property
    def groups(self) -> list[slice]:
        """The bands of each group."""
        return [slice(*ends) for ends in pairwise([0, *self.stops, self.decoder.n_bands])]

    def groups_up_to(self, band: int) -> int:
        """Count the groups that must be decoded to reach a band."""
        return bisect_right(self.stops, band) + 1

    def coarser(self, factor: float) -> "Plan":
        """Copy the plan with the steps of its code stage and of its transform stage multiplied by ``factor``."""
        grid = replace(self.grid, steps=self.grid.steps * factor) if self.code_stage else self.grid
        return replace(self, grid=grid, transform=self.transform.coarser(factor) if self.transform else None)

    @cached_property
    def local_bounds(self) -> LocalBounds:
        """The bounds that follow each sample's level. Without a step table there are none."""
        if self.correction is None:
            return LocalBounds(*np.zeros((2, self.decoder.n_bands, 0)))
        return LocalBounds.of(self.correction.predictor, self.lattice)

    @cached_property
    def _feature_weights(self) -> np.ndarray:
        """M of docs/format.md, as (band, feature)."""
        with np.errstate(over="ignore"):
            weights = self.decoder.feature_weights(self.grid.steps) / self.lattice.units[:, None]
            weights = exact.whole(weights * 2.0**_WEIGHT_BITS)
        weights[:, 0] = exact.whole(weights[:, 0] + self.offsets * 2.0**_WEIGHT_BITS)
        return weights

    @cached_property
    def _base_weights(self) -> np.ndarray:
        """M and N of docs/format.md side by side, as (band, feature or axis)."""
        if self.transform is None:
            return self._feature_weights
        with np.errstate(over="ignore"):
            score_weights = exact.whole(self.transform.axes.weights * 2.0**_WEIGHT_BITS)
        return np.hstack([self._feature_weights, score_weights])

    def features(self, codes: np.ndarray) -> np.ndarray:
        """Compute the decoder's int32 features (feature, pixel) of stored codes (code, row, column)."""
        return self.decoder.integer_features(self.grid.integers(codes), self.grid.steps)

    def remainders(self, levels: np.ndarray, features: np.ndarray, skip: np.ndarray) -> np.ndarray:
        """Compute what the codes miss of ``levels`` (band, row, column), with 0 for a skipped sample.

        The result is float32 and may differ between machines, so only the encoder uses it.
        """
        weights = (self._feature_weights * -(2.0**-_WEIGHT_BITS)).astype(np.float32)
        remainders = (weights @ features.astype(np.float32)).reshape(levels.shape)
        np.add(remainders, levels, out=remainders, dtype=np.float32, casting="unsafe")
        if skip.any():
            # A product zeroes scattered samples without a branch for each.
            remainders *= ~skip
        return remainders

    def base(self, features: np.ndarray, scores: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
        """Estimate the levels from the codes and the transform stage: step 3 of "Decoding a tile".

        Parameters
        ----------
        features : ndarray of int32 of shape (n_features, n_pixels)
            As ``features`` gives them.
        scores : ndarray of int32 of shape (n_axes, n_rows, n_columns), or None
            The decoded scores, if the plan has a transform stage.
        shape : tuple of int
            The number of leading bands to compute, and the tile's rows and columns.

        Returns
        -------
        ndarray of int32
            The base in that shape, in sixteenths of a level.
        """
        if scores is not None:
            features = np.vstack([features, scores.reshape(len(scores), -1)])
        shift = _WEIGHT_BITS - SUBLEVEL_BITS
        weights = self._base_weights[: shape[0]]
        return exact.product(weights, features, shift, -BASE_LIMIT, BASE_LIMIT).reshape(shape)

    def to_bytes(self) -> bytes:
        """Serialise the plan, without the decoder."""
        own_stage, own_steps = [b"", b""], b""
        if self.correction and self.decoder.correction and self.is_shared:
            own_steps = self.correction.predictor.steps_to_bytes(self.decoder.correction.predictor)
        elif self.correction:
            own_stage = self.correction.to_parts()
        return packing.join_with_optional(
            [
                self.grid.to_bytes(),
                packing.pack_integers(self.offsets),
                self.lattice.to_bytes(),
                self.transform.to_bytes() if self.transform else b"",
                *own_stage,
            ],
            own_steps,
            self.code_stage.to_bytes() if self.code_stage else b"",
            np.array(self.stops, "<u2").tobytes(),
        )

    @classmethod
    def from_bytes(cls, data: bytes, decoder: Decoder, dtype: np.dtype, nodata: np.generic | None) -> "Plan":
        """Read what ``to_bytes`` wrote, for a scene whose samples have this type and nodata."""
        parts = packing.split(data, _N_PARTS, n_optional=3)
        grid, stored_offsets, lattice, transform, predictor, entropy, own_steps, code_stage, stops = parts
        n_bands = decoder.n_bands
        (offsets,) = packing.unpack_integers(stored_offsets, (n_bands,))
        correction = None
        if own_steps:
            shared = decoder.correction
            if shared is None:
                raise DamagedError("its plan needs a stage that the model lacks")
            correction = replace(shared, predictor=shared.predictor.with_stored_steps(own_steps))
        elif predictor:
            correction = Correction.from_parts(predictor, entropy, n_bands)
        return cls(
            decoder,
            CodeGrid.from_bytes(grid, decoder.n_components),
            Lattice.from_bytes(lattice, n_bands, dtype, nodata),
            packing.within(offsets, -2 * LEVEL_LIMIT, 2 * LEVEL_LIMIT, "a band's offset"),
            Transform.from_bytes(transform, n_bands) if transform else None,
            correction,
            is_shared=bool(own_steps),
            code_stage=CodeStage.from_bytes(code_stage, decoder.n_components) if code_stage else None,
            stops=_read_stops(stops, n_bands),
        )


def _read_stops(data: bytes, n_bands: int) -> tuple[int, ...]:
    stops = bits.to_words(data, padding=0, dtype=np.uint16).tolist()
    if len(stops) >= MAX_GROUPS or min(np.diff([0, *stops, n_bands])) < 1:
        raise DamagedError("its groups of bands are out of range")
    return tuple(stops)
