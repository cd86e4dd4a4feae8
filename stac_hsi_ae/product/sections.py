"""The residual's two JSON sections: ``scene`` before the tiles, and ``seal`` after them."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.container import FORMAT_VERSION
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.request import one_or_list
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.product.assets import Tiling, model_id
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.metadata import Band, Metadata

MAX_JSON_BYTES = 16 << 20
MAX_TILE_SAMPLES = 1 << 23
MAX_TILE_PIXELS = 1 << 16
_MODES = ("noise", "max-error", "lossless", "rmse", "codes-only")
_BOUNDS = ("max_error", "target_rmse")
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def _pack(value: dict[str, Any]) -> bytes:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
    if len(text) > MAX_JSON_BYTES:
        raise HsiAeError(f"the scene's metadata takes {len(text):,} bytes; the limit is {MAX_JSON_BYTES:,}")
    return packing.deflate(text)


def _unpack(data: bytes) -> dict[str, Any]:
    return packing.json_object(packing.inflate(data, MAX_JSON_BYTES))


def _bound(stored: Any, bands: int) -> float | list[float]:
    return one_or_list(np.broadcast_to(np.asarray(stored, float), bands))


@dataclass(frozen=True)
class Header:
    """``promised`` holds the mode and its bounds. ``dead`` maps each band without signal to the value it holds."""

    meta: Metadata
    tiling: Tiling
    model: str
    promised: dict[str, Any]
    dead: dict[int, float]

    def to_bytes(self) -> bytes:
        return _pack(
            {
                "meta": metadata_json.to_dict(self.meta),
                "tile": [self.tiling.rows, self.tiling.columns],
                "model": self.model,
                "promised": self.promised,
                "dead": {band: repr(fill) for band, fill in self.dead.items()},
            }
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Header":
        stored = _unpack(data)
        try:
            meta = metadata_json.from_dict(stored["meta"])
            bands, height, width = meta.shape
            rows, columns = map(int, stored["tile"])
            promised = {"mode": stored["promised"]["mode"]}
            promised |= {
                key: _bound(value, bands) for key, value in stored["promised"].items() if key in _BOUNDS
            }
            dead = {int(band): float(fill) for band, fill in stored["dead"].items()}
            sound = (
                min(rows, columns) > 0
                and rows * columns <= MAX_TILE_PIXELS
                and bands * min(rows, height) * min(columns, width) <= MAX_TILE_SAMPLES
                and promised["mode"] in _MODES
                and all(0 <= band < bands for band in dead)
            )
            if not sound:
                raise ValueError("a value is out of range")
            return cls(meta, Tiling(height, width, rows, columns), str(stored["model"]), promised, dead)
        except _MALFORMED as error:
            raise DamagedError(f"its description of the scene is invalid: {error}") from None


@dataclass(frozen=True)
class Trailer:
    codes: str  # the digest of the codes file
    source_digest: str
    measured_rmse: float
    measured_max_error: float
    combined_max_error: float | list[float] | None  # when the source was itself a product

    def to_bytes(self) -> bytes:
        return _pack(asdict(self))

    @classmethod
    def from_bytes(cls, data: bytes, bands: int) -> "Trailer":
        stored = _unpack(data)
        try:
            errors = float(stored["measured_rmse"]), float(stored["measured_max_error"])
            combined = (
                None if stored["combined_max_error"] is None else _bound(stored["combined_max_error"], bands)
            )
            return cls(str(stored["codes"]), str(stored["source_digest"]), *errors, combined)
        except _MALFORMED as error:
            raise DamagedError(f"its seal is invalid: {error}") from None


def product_fields(head: Header, seal: Trailer, decoder: Decoder, size: int) -> dict[str, Any]:
    """The Item's ``hsi_ae:`` fields that the assets determine."""
    return {
        "format_version": FORMAT_VERSION,
        **head.promised,
        **({} if seal.combined_max_error is None else {"combined_max_error": seal.combined_max_error}),
        "components": decoder.n_components,
        "model": model_id(decoder),
        "measured_rmse": seal.measured_rmse,
        "measured_max_error": seal.measured_max_error,
        "size": size,
        "source_size": head.meta.nbytes,
        "ratio": head.meta.nbytes / size,
        "bits_per_sample": 8 * size / math.prod(head.meta.shape),
        "source_digest": seal.source_digest,
    }


def codes_metadata(source: Metadata, grid: CodeGrid) -> Metadata:
    bands = tuple(
        Band(f"code_{number}", scale=float(step), offset=float(step * origin))
        for number, (step, origin) in enumerate(zip(grid.steps, grid.origins, strict=True), 1)
    )
    place = source.crs, source.transform, source.gcps, source.gcp_crs
    return Metadata(source.height, source.width, grid.dtype, bands, grid.nodata, *place)
