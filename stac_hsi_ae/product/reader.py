"""A stored product as a Scene: reading a window decodes the tiles that it touches, and nothing else."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.provenance import EXACT_KEY
from stac_hsi_ae.codec import container
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.stored_tile import StoredTile
from stac_hsi_ae.codec.tile import WrongCodes, decode_codes, decode_mask, decode_tile
from stac_hsi_ae.engine.blas import single_threaded_blas
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.model.portable import Perceptron
from stac_hsi_ae.product.assets import file_digest, naming, read_model_file
from stac_hsi_ae.product.codes import CodesInTiles, FloatCodes
from stac_hsi_ae.product.exact import ExactLayer, naming_layer
from stac_hsi_ae.product.format import (
    HEADER_SECTION,
    PLAN_SECTION,
    TRAILER_SECTION,
    as_perceptron,
    model_id,
    tile_sections,
)
from stac_hsi_ae.product.sections import Header, Trailer
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.windows import overlap

NEEDED = ("codes", "residual", "model")  # the keys of the assets that decoding reads
_BOUND_DIGITS = 12  # of a difference of two bounds, so that 2.3 less 0.3 is 2 and not just below it
_RECENT_TILES = 4  # decoded tiles to keep, for callers that walk through a tile in small windows
# Decoders to keep, by their files' bytes. Unpacking a shared one takes as long as decoding a small product.
_RECENT_MODELS = 4

_decoder_of = lru_cache(_RECENT_MODELS)(Decoder.from_bytes)


class Product(Scene):
    """A compressed scene, which is decoded as it is read.

    It may be read from several threads, pickled, and used after a fork.

    Parameters
    ----------
    hrefs : dict
        The path or URL of each asset by its key. Those in ``NEEDED`` must be among them.
    name : str
        The id of the product's Item.
    href : str, optional
        Where that Item is.
    salvage : bool, default=False
        Whether to mask damaged tiles, and list them in ``lost``, instead of raising DamagedError.
    exact : bool, default=False
        Whether to apply the asset ``exact``, so that the samples are the source's.

    Attributes
    ----------
    tiling : Tiling
        How the scene is cut into tiles.
    layer : ExactLayer or None
        The exact layer, if it is applied.
    """

    def __init__(
        self,
        hrefs: dict[str, str],
        name: str,
        href: str | None = None,
        salvage: bool = False,
        exact: bool = False,
    ) -> None:
        missing = [key for key in NEEDED if key not in hrefs]
        if missing:
            raise DamagedError(f"Item {name} lacks the {' and the '.join(missing)} asset")
        self.hrefs = hrefs
        self.salvage = salvage
        self.files = [hrefs[key] for key in NEEDED]
        if exact:
            self.files.append(hrefs[EXACT_KEY])
        self._residual, self._header = self._open_residual()
        self._decoder = self._read_decoder()
        meta = self._header.meta
        with self._naming("residual"):
            stored_plan = self._residual.read(PLAN_SECTION)
            self._plan = Plan.from_bytes(stored_plan, self._decoder, meta.dtype, meta.stored_nodata)
        # Lost tiles get a mask band only where there is no nodata value, which GDAL ignores beside a mask.
        if salvage and meta.stored_nodata is None:
            meta = replace(meta, has_mask=True)
        super().__init__(meta, name, href)
        self.tiling = self._header.tiling
        self.block_shape = self.tiling.rows, self.tiling.columns

        self.layer = self._open_layer() if exact else None

        self._recent_tiles: tuple[tuple[int, np.ndarray], ...] = ()
        self._is_lost: dict[int, bool] = {}  # by number, for each tile that salvage has tried
        if salvage:
            self._require_one_whole_tile()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent_tiles": ()}

    @cached_property
    def stored_trailer(self) -> bytes:
        """The bytes of the residual's last section, by which an exact layer knows its residual."""
        with self._naming("residual"):
            return self._residual.read(TRAILER_SECTION)

    @cached_property
    def trailer(self) -> Trailer:
        """The residual's last section, with the digests and the measured errors."""
        stored = self.stored_trailer
        with self._naming("residual"):
            return Trailer.from_bytes(stored, self.shape[0])

    @cached_property
    def size(self) -> int:
        """The bytes in all the assets that decoding reads, without any exact layer."""
        with self._naming("codes"):
            return storage.size(self.hrefs["codes"]) + self._residual.size + len(self._decoder.data)

    @property
    def fields(self) -> dict[str, Any]:
        """The Item's ``hsi_ae:`` fields that the assets themselves determine, without the prefix.

        They describe the lossy product. Where its exact layer is applied, ``exact_size`` stands beside them.
        """
        size, trailer, source = self.size, self.trailer, self._header.meta
        fields = {"format_version": self._residual.version, **self._header.bound_fields}
        if trailer.combined_max_error is not None:
            fields["combined_max_error"] = trailer.combined_max_error
        if self.layer:
            fields["exact_size"] = self.layer.size
        return fields | {
            "components": self._decoder.n_components,
            "model": model_id(self._decoder),
            "measured_rmse": trailer.measured_rmse,
            "measured_max_error": trailer.measured_max_error,
            "size": size,
            "source_size": source.nbytes,
            "ratio": source.nbytes / size,
            "bits_per_sample": 8 * size / math.prod(source.shape),
            "source_digest": trailer.source_digest,
        }

    @property
    def plan(self) -> Plan:
        """What the residual's tiles share."""
        return self._plan

    @property
    def is_lossless(self) -> bool:
        """Whether reading is promised to give the source bit for bit, by the mode or by the exact layer."""
        return self.layer is not None or self._header.bound_fields["mode"] == "lossless"

    @property
    def promised_bounds(self) -> np.ndarray:
        """The largest error that the residual allows in each band, or infinity, in the shape (n_bands,)."""
        return np.full(self.shape[0], self._header.bound_fields.get("max_error", np.inf), float)

    @property
    def live_bands(self) -> np.ndarray:
        """Whether the encoder found signal in each band, as bools of shape (n_bands,)."""
        live = np.ones(self.shape[0], bool)
        live[list(self._header.dead_bands)] = False
        return live

    @cached_property
    def codes(self) -> Scene:
        """The codes as a float32 scene in the model's units, with NaN where a pixel is empty."""
        self.check_assets()
        source = replace(self._header.meta, datetime=self.meta.datetime)
        return FloatCodes(self._stored_codes, self._plan.grid, source, self.name, self.href)

    @property
    def decoder(self) -> Perceptron:
        """The network that turns the values of ``codes`` into an approximation of all bands."""
        network, live = as_perceptron(self._decoder), self.live_bands
        bias = network.bias + self._plan.offsets * self._plan.lattice.units
        for band, fill in self._header.dead_bands.items():
            bias[band] = fill
        return replace(
            network,
            linear=np.where(live, network.linear, 0),
            bias=bias,
            output_weights=np.where(live, network.output_weights, 0),
        )

    @property
    def lost(self) -> list[Window]:
        """The windows of the damaged tiles that salvage has met in the reads so far."""
        return [window for number, window in self.tiling if self._is_lost.get(number)]

    def error_bounds(self, decoded: np.ndarray) -> np.ndarray:
        """Give the largest error that the product allows for each of some decoded samples.

        Parameters
        ----------
        decoded : ndarray of shape (n_bands, n_rows, n_columns)
            Samples that were read from this product, with all of its bands.

        Returns
        -------
        ndarray of float64
            The bounds in stored units, in a shape that broadcasts to that of ``decoded``. A product that
            promises no bound, as with an RMSE or codes alone, gives the largest error that was measured.
            Where the exact layer is applied, they are 0.
        """
        if self.layer:
            return np.zeros((len(decoded), 1, 1))
        largest = np.broadcast_to(self._largest_error(), len(decoded)).astype(float)
        return self._plan.local_bounds.at(decoded, largest)

    def inherited_error(self) -> np.ndarray | None:
        """Give the bound on each band's error against the first source, in the shape (n_bands,)."""
        bound = self.trailer.combined_max_error or self._largest_error()
        bounds = np.broadcast_to(bound, self.shape[0]).astype(float)
        if self.layer is None:
            return bounds
        # The layer takes away this product's own error, and leaves any that its source had.
        earlier = np.maximum(bounds - self._largest_error(), 0)
        return np.array([float(f"{bound:.{_BOUND_DIGITS}g}") for bound in earlier])

    def check_assets(self) -> None:
        """Check what decoding every tile would not: the trailer, and each byte of the codes file."""
        expected = self.trailer.codes_digest
        with self._naming("codes"):
            if file_digest(self.hrefs["codes"]) != expected:
                raise DamagedError("it is not the file that the residual was written with")

    def check_described(self, fields: dict[str, Any]) -> None:
        """Refuse assets that are whole and belong together, but to another Item than the one with ``fields``."""
        stored = {**self._header.bound_fields, "source_digest": self.trailer.source_digest}
        with self._naming("residual"):
            # An Item must not claim a ``max_error`` where the residual states none.
            for name in (*stored, "max_error"):
                if name in fields and fields[name] != stored.get(name):
                    raise DamagedError(f"it is not the one that the Item describes: hsi_ae:{name} differs")

    def stored_tile(self, number: int, n_groups: int | None = None) -> StoredTile:
        """Read a tile's first groups of bands, by default all, and hold their sections to their checksums."""
        with self._naming("residual"):
            names = tile_sections(number, n_groups or len(self._plan.groups))
            return StoredTile.from_sections(self._residual.read_together(names))

    def tile_codes(self, number: int, window: Window) -> np.ndarray:
        """Decode only the stored codes (code, row, column) of a tile, under a plan that has a code stage."""
        stored = self.stored_tile(number, n_groups=1)
        with self._naming("residual"):
            return decode_codes(self._plan, stored, window.height, window.width)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        samples = np.empty((len(bands), window.height, window.width), self.meta.dtype)
        # Indexing with a slice saves a copy of each tile.
        chosen = slice(len(bands)) if bands == list(range(len(bands))) else bands
        # The exact layer needs all bands, and salvage must mask a tile in all of them or in none.
        last_band = self.shape[0] - 1 if self.layer or self.salvage else max(bands)
        # Dask and other callers read on threads of their own, against which those of BLAS would only spin.
        with single_threaded_blas():
            for number, tile_window in self.tiling.within(window):
                in_window, in_tile = overlap(window, tile_window)
                samples[:, *in_window] = self._tile_samples(number, tile_window, last_band)[chosen, *in_tile]
        return samples

    def _read_mask(self, window: Window) -> np.ndarray:
        mask = np.ones((window.height, window.width), bool)
        for number, tile_window in self.tiling.within(window):
            in_window, in_tile = overlap(window, tile_window)
            if self.salvage and number not in self._is_lost:
                # Only decoding a tile tells whether it is lost.
                self._tile_samples(number, tile_window, self.shape[0] - 1)
            if self._is_lost.get(number):
                mask[in_window] = False
            elif self._header.meta.has_mask:
                stored = self.stored_tile(number, n_groups=1)
                with self._naming("residual"):
                    mask[in_window] = decode_mask(stored, tile_window.height, tile_window.width)[in_tile]
        return mask

    def _largest_error(self) -> float | list[float]:
        """Give the promised bound, for all bands or for each, or else the largest error that was measured."""
        if "max_error" in self._header.bound_fields:
            return self._header.bound_fields["max_error"]
        return self.trailer.measured_max_error

    def _naming(self, key: str) -> AbstractContextManager[None]:
        return naming(key, self.hrefs[key])

    def _open_residual(self) -> tuple[container.Container, Header]:
        href = self.hrefs["residual"]
        with self._naming("residual"):
            fetch = partial(storage.read_bytes, href)
            residual = container.Container(fetch, storage.size(href), container.RESIDUAL, self.salvage)
            header = Header.from_bytes(residual.read(HEADER_SECTION))
            if len(header.tiling) > len(residual):
                raise DamagedError("it has fewer sections than the scene has tiles")
        return residual, header

    def _open_layer(self) -> ExactLayer:
        # Salvage may lack the residual's trailer. Each tile is still held to the hash of the source's.
        owner = None if self.salvage else (self.stored_trailer, self.trailer.source_digest)
        with naming_layer(self.hrefs[EXACT_KEY]):
            layer = ExactLayer(self.hrefs[EXACT_KEY], self._plan, len(self.tiling))
            if owner:
                layer.check_belongs(*owner)
        return layer

    def _read_decoder(self) -> Decoder:
        with self._naming("model"):
            decoder = _decoder_of(read_model_file(self.hrefs["model"]), self.salvage)
            # Damage outside the weights changes the digest too, so salvage relies on each tile's hash instead.
            is_same_file = decoder.digest == self._header.model
            if decoder.n_bands != len(self._header.meta.bands) or not (is_same_file or self.salvage):
                raise DamagedError("it is not the model that the residual was written with")
        return decoder

    @cached_property
    def _stored_codes(self) -> Scene:
        """The codes as the stored integers, from the residual's tiles or else from the codes asset."""
        if self._plan.code_stage:
            return CodesInTiles(self._header.meta, self._plan.grid, self.tiling, self.tile_codes, self.files)
        with self._naming("codes"):
            file = RasterScene(self.hrefs["codes"], "GTiff", georeferenced=False)
            expected_shape = (self._decoder.n_components, *self.shape[1:])
            if file.shape != expected_shape or file.meta.dtype != self._plan.grid.dtype:
                raise DamagedError("it does not have the shape and type that the residual was written with")
        return file

    def _require_one_whole_tile(self) -> None:
        """Refuse to salvage an image that is all masked, which would only hide which asset is at fault."""
        for number, window in self.tiling:
            try:
                self._decode_tile(number, window)
                return
            except DamagedError as error:
                reason = str(error)
        raise DamagedError(f"no tile of {self.name} can be salvaged: {reason}")

    def _tile_samples(self, number: int, window: Window, last_band: int) -> np.ndarray:
        """Give a tile's samples at least up to a band, and decode them unless that was done recently."""
        for recent_number, samples in self._recent_tiles:
            if recent_number == number and len(samples) > last_band:
                return samples
        if self.salvage:
            samples = self._salvage_tile(number, window)
        else:
            samples = self._decode_tile(number, window, self._plan.groups_up_to(last_band))
        self._recent_tiles = (*self._recent_tiles, (number, samples))[-_RECENT_TILES:]
        return samples

    def _decode_tile(self, number: int, window: Window, n_groups: int | None = None) -> np.ndarray:
        stored = self.stored_tile(number, n_groups)
        if self._plan.code_stage:
            with self._naming("residual"):
                codes = decode_codes(self._plan, stored, window.height, window.width)
        else:
            codes_file = self._stored_codes
            with self._naming("codes"):
                codes = codes_file.read(window)
        has_mask = self._header.meta.has_mask
        try:
            samples = decode_tile(self._plan, stored, codes, has_mask)
        except DamagedError as error:
            with self._naming("codes" if isinstance(error, WrongCodes) else "residual"):
                raise
        if self.layer is None:
            return samples
        mask = decode_mask(stored, window.height, window.width) if has_mask else None
        with naming_layer(self.hrefs[EXACT_KEY]):
            return self.layer.apply(number, samples, mask)

    def _salvage_tile(self, number: int, window: Window) -> np.ndarray:
        """Decode a tile, or note that it is lost and give one that is all nodata."""
        try:
            samples = self._decode_tile(number, window)
        except DamagedError:
            self._is_lost[number] = True
            return np.full((self.shape[0], window.height, window.width), self._lost_value(), self.meta.dtype)
        self._is_lost[number] = False
        return samples

    def _lost_value(self) -> np.generic | float:
        if self.meta.stored_nodata is not None:
            return self.meta.stored_nodata
        return np.nan if self.meta.dtype.kind == "f" else 0
