"""A stored product as a Scene: reading a window decodes the tiles that it touches, and nothing else."""

from collections import deque
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.codec import container
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.tile import WrongCodes, decode_mask, decode_tile
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.model.portable import MAX_MODEL_BYTES, Perceptron
from stac_hsi_ae.product import assets
from stac_hsi_ae.product.assets import naming
from stac_hsi_ae.product.sections import Header, Trailer, codes_metadata, product_fields
from stac_hsi_ae.scene.base import Scene, moved
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.metadata import Band, Metadata

NEEDED = ("codes", "residual", "model")
_KEPT_TILES = 4  # for readers that walk through a tile in small windows


class Product(Scene):
    """``hrefs`` locates the assets by key. With ``salvage``, damaged tiles are masked and listed in ``lost``."""

    def __init__(
        self, hrefs: dict[str, str], name: str, href: str | None = None, salvage: bool = False
    ) -> None:
        if missing := [key for key in NEEDED if key not in hrefs]:
            raise DamagedError(f"Item {name} lacks the {' and the '.join(missing)} asset")
        self.hrefs, self.salvage = hrefs, salvage
        self.files = [hrefs[key] for key in NEEDED]
        with self._naming("residual"):
            size = storage.size(hrefs["residual"])
            fetch = partial(storage.read_bytes, hrefs["residual"])
            self._residual = container.Container(fetch, size, container.RESIDUAL, salvage)
            self._head = Header.from_bytes(self._residual.read("scene"))
            self.tiling = self._head.tiling
            if len(self.tiling) > len(self._residual):
                raise DamagedError("it has fewer sections than the scene has tiles")
        meta = self._head.meta
        # Lost tiles are nodata where there is such a value, since GDAL ignores it beside a mask band.
        adds_mask = salvage and meta.stored_nodata is None
        super().__init__(replace(meta, has_mask=True) if adds_mask else meta, name, href)
        self.block_shape = self.tiling.rows, self.tiling.columns
        with self._naming("model"):
            self._decoder = Decoder.from_bytes(assets.read_asset(hrefs["model"], MAX_MODEL_BYTES), salvage)
            if (self._decoder.digest != self._head.model and not salvage) or self._decoder.n_bands != len(
                meta.bands
            ):
                raise DamagedError("it is not the model that the residual was written with")
        with self._naming("residual"):
            stored = self._residual.read("plan")
            self._plan = Plan.from_bytes(stored, self._decoder, meta.dtype, meta.stored_nodata)
        self._whole: dict[int, bool] = {}  # whether each tile that salvage has tried decodes
        self._kept: deque[tuple[int, np.ndarray]] = deque(maxlen=_KEPT_TILES)
        if salvage:
            self._check_any_tile()

    def _check_any_tile(self) -> None:
        """An image that is all masked would only hide which asset is at fault."""
        for number, window in self.tiling.within(self.checked_window(None)):
            try:
                self._decode(number, window)
                return
            except DamagedError as error:
                reason = str(error)
        raise DamagedError(f"no tile of {self.name} can be salvaged: {reason}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": deque(maxlen=_KEPT_TILES)}

    def _naming(self, key: str) -> Any:
        return naming(key, self.hrefs[key])

    @cached_property
    def trailer(self) -> Trailer:
        with self._naming("residual"):
            return Trailer.from_bytes(self._residual.read("seal"), self.shape[0])

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The Item's ``hsi_ae:`` fields, without the prefix, as the assets themselves state them."""
        with self._naming("codes"):
            size = storage.size(self.hrefs["codes"]) + self._residual.size + len(self._decoder.data)
        return product_fields(self._head, self.trailer, self._decoder, size)

    @property
    def live_bands(self) -> np.ndarray:
        """Whether the encoder found signal in each band, as bools of shape (n_bands,)."""
        live = np.ones(self.shape[0], bool)
        live[list(self._head.dead)] = False
        return live

    def inherited_error(self) -> np.ndarray | None:
        own = self._head.promised.get("max_error", self.trailer.measured_max_error)
        return np.broadcast_to(self.trailer.combined_max_error or own, self.shape[0]).astype(float)

    @cached_property
    def decoder(self) -> Perceptron:
        """From the values of ``codes`` to an approximation of all bands."""
        mapping = assets.float_decoder(self._decoder)
        bias = mapping.bias + self._plan.offsets * self._plan.lattice.units
        live = np.ones(self.shape[0], bool)
        for band, fill in self._head.dead.items():
            live[band], bias[band] = False, fill
        return replace(
            mapping, linear=mapping.linear * live, bias=bias, output_weights=mapping.output_weights * live
        )

    @cached_property
    def codes(self) -> Scene:
        """The codes in the model's units, NaN where a pixel is empty."""
        self.check_assets()
        return _Codes(self._stored_codes, self._plan.grid, self._head.meta, self.name, self.href)

    @cached_property
    def _stored_codes(self) -> Scene:
        with self._naming("codes"):
            stored = RasterScene(self.hrefs["codes"], "GTiff")
            if (
                stored.shape != (self._decoder.n_components, *self.shape[1:])
                or stored.meta.dtype != self._plan.grid.dtype
            ):
                raise DamagedError("it does not have the shape and type that the residual was written with")
        return stored

    def check_assets(self) -> None:
        """Check what reading every tile would not: the seal, and each byte of the codes."""
        expected = self.trailer.codes
        with self._naming("codes"):
            if assets.file_digest(self.hrefs["codes"]) != expected:
                raise DamagedError("it is not the file that the residual was written with")

    def check_described(self, fields: dict[str, Any]) -> None:
        """Refuse assets that are whole and belong together, but to another Item than the one with these fields."""
        own = {**self._head.promised, "source_digest": self.trailer.source_digest}
        with self._naming("residual"):
            for name in (*own, "max_error"):
                if name in fields and fields[name] != own.get(name):
                    raise DamagedError(f"it is not the one that the Item describes: hsi_ae:{name} differs")

    @property
    def lost(self) -> list[Window]:
        tiles = self.tiling.within(self.checked_window(None))
        return [window for number, window in tiles if self._whole.get(number) is False]

    def _payload(self, number: int) -> bytes:
        with self._naming("residual"):
            return self._residual.read(assets.tile_section(number))

    def _decode(self, number: int, window: Window) -> np.ndarray:
        payload, stored = self._payload(number), self._stored_codes
        with self._naming("codes"):
            codes = stored.read(window)
        try:
            return decode_tile(self._plan, payload, codes, self._head.meta.has_mask)
        except DamagedError as error:
            with self._naming("codes" if isinstance(error, WrongCodes) else "residual"):
                raise

    def _tile(self, number: int, window: Window) -> np.ndarray:
        for kept, samples in tuple(self._kept):
            if kept == number:
                return samples
        try:
            samples, self._whole[number] = self._decode(number, window), True
        except DamagedError:
            if not self.salvage:
                raise
            self._whole[number] = False
            samples = np.full((self.shape[0], window.height, window.width), self._fill, self.meta.dtype)
        self._kept.append((number, samples))
        return samples

    @property
    def _fill(self) -> Any:
        if self.meta.stored_nodata is not None:
            return self.meta.stored_nodata
        return np.nan if self.meta.dtype.kind == "f" else 0

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        block = np.empty((len(bands), window.height, window.width), self.meta.dtype)
        chosen = slice(None) if bands == list(range(self.shape[0])) else bands
        for number, extent in self.tiling.within(window):
            target, source = _overlap(window, extent)
            block[:, *target] = self._tile(number, extent)[chosen, *source]
        return block

    def _read_mask(self, window: Window) -> np.ndarray:
        mask = np.ones((window.height, window.width), bool)
        for number, extent in self.tiling.within(window):
            target, source = _overlap(window, extent)
            if self.salvage and number not in self._whole:
                self._tile(number, extent)
            if self._whole.get(number) is False:
                mask[target] = False
            elif self._head.meta.has_mask:
                payload = self._payload(number)
                with self._naming("residual"):
                    mask[target] = decode_mask(payload, extent.height, extent.width)[source]
        return mask


def _overlap(window: Window, extent: Window) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """Where two windows meet, as slices into the first and into the second."""
    both = window.intersection(extent)
    return moved(both, window, -1).toslices(), moved(both, extent, -1).toslices()


class _Codes(Scene):
    def __init__(self, stored: Scene, grid: CodeGrid, source: Metadata, name: str, href: str | None) -> None:
        meta = codes_metadata(source, grid)
        bands = tuple(Band(band.name) for band in meta.bands)
        meta = replace(meta, dtype=np.dtype("float32"), bands=bands, nodata=np.nan, datetime=source.datetime)
        super().__init__(meta, name, href)
        self._stored, self._grid = stored, grid
        self.files, self.block_shape = stored.files, stored.block_shape

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        stored, grid = self._stored.read(window, bands), self._grid
        origins, steps = (
            values[bands, None, None].astype(np.float32) for values in (grid.origins, grid.steps)
        )
        codes = (stored + origins) * steps
        codes[stored == grid.nodata] = np.nan
        return codes
