"""The residual's two JSON sections: the header before the tiles, and the trailer after them."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.fit.request import one_or_list
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.product.format import Tiling
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.metadata import Metadata

# The format's limits, which bound the memory that a damaged file can make a reader take.
MAX_JSON_BYTES = 16 << 20  # in a section, once inflated
MAX_TILE_SAMPLES = 1 << 23
MAX_TILE_PIXELS = 1 << 16
MAX_TAG_CELLS = 1 << 20  # bands times keys, in the metadata's columns of band tags

_MODES = ("noise", "max-error", "lossless", "rmse", "codes-only")
_BOUND_FIELDS = ("max_error", "target_rmse")
# What parsing raises when stored JSON has the wrong structure.
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)

_BandTags = list[dict[str, str]]


@dataclass(frozen=True)
class Header:
    """What is known of a product before its tiles are encoded.

    Attributes
    ----------
    meta : Metadata
        The source's metadata.
    tiling : Tiling
        How the scene is cut into tiles.
    model : str
        The digest of the model asset.
    bound_fields : dict
        The Item's fields that state the error bound: ``mode``, and any ``max_error`` or ``target_rmse``.
    dead_bands : dict
        The value that each band without signal holds, by the band's index.
    """

    meta: Metadata
    tiling: Tiling
    model: str
    bound_fields: dict[str, Any]
    dead_bands: dict[int, float]

    def to_bytes(self) -> bytes:
        """Serialise the header as its section's content."""
        meta, rare_tags = _split_off_rare_tags(self.meta)
        stored = {
            "meta": metadata_json.to_dict(meta),
            "tile": [self.tiling.rows, self.tiling.columns],
            "model": self.model,
            "promised": self.bound_fields,
            "dead": {band: repr(fill) for band, fill in self.dead_bands.items()},
        }
        if rare_tags:
            stored["rare_band_tags"] = rare_tags
        return _pack(stored)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Header":
        """Parse the section's content, and raise DamagedError if it is not valid."""
        stored = _unpack(data)
        try:
            meta = metadata_json.from_dict(stored["meta"])
            if "rare_band_tags" in stored:
                meta = _with_rare_tags(meta, stored["rare_band_tags"])
            n_bands, height, width = meta.shape
            rows, columns = map(int, stored["tile"])
            bound_fields = {"mode": stored["promised"]["mode"]}
            for name in _BOUND_FIELDS:
                if name in stored["promised"]:
                    bound_fields[name] = _parse_bound(stored["promised"][name], n_bands)
            dead_bands = {int(band): float(fill) for band, fill in stored["dead"].items()}
            in_range = (
                min(rows, columns) > 0
                and rows * columns <= MAX_TILE_PIXELS
                and n_bands * min(rows, height) * min(columns, width) <= MAX_TILE_SAMPLES
                and bound_fields["mode"] in _MODES
                and all(0 <= band < n_bands for band in dead_bands)
            )
            if not in_range:
                raise ValueError("a value is out of range")
            tiling = Tiling(height, width, rows, columns)
            return cls(meta, tiling, str(stored["model"]), bound_fields, dead_bands)
        except _MALFORMED as error:
            raise DamagedError(f"its description of the scene is invalid: {error}") from None


@dataclass(frozen=True)
class Trailer:
    """What is known of a product only once all its tiles are encoded.

    Attributes
    ----------
    codes_digest : str
        The digest of the codes asset.
    source_digest : str
        The digest of the source's samples and mask.
    measured_rmse, measured_max_error : float
        The errors of the valid samples, in stored units.
    combined_max_error : float, list of float or None
        If the source was itself a product, the bound against the first source, for all bands or for each.
    """

    codes_digest: str
    source_digest: str
    measured_rmse: float
    measured_max_error: float
    combined_max_error: float | list[float] | None

    def to_bytes(self) -> bytes:
        """Serialise the trailer as its section's content."""
        return _pack(
            {
                "codes": self.codes_digest,
                "source_digest": self.source_digest,
                "measured_rmse": self.measured_rmse,
                "measured_max_error": self.measured_max_error,
                "combined_max_error": self.combined_max_error,
            }
        )

    @classmethod
    def from_bytes(cls, data: bytes, n_bands: int) -> "Trailer":
        """Parse the section's content, and raise DamagedError if it is not valid."""
        stored = _unpack(data)
        try:
            combined = stored["combined_max_error"]
            return cls(
                codes_digest=str(stored["codes"]),
                source_digest=str(stored["source_digest"]),
                measured_rmse=float(stored["measured_rmse"]),
                measured_max_error=float(stored["measured_max_error"]),
                combined_max_error=None if combined is None else _parse_bound(combined, n_bands),
            )
        except _MALFORMED as error:
            raise DamagedError(f"its trailer is invalid: {error}") from None


def _pack(value: dict[str, Any]) -> bytes:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
    if len(text) > MAX_JSON_BYTES:
        raise HsiAeError(f"the scene's metadata takes {len(text):,} bytes; the limit is {MAX_JSON_BYTES:,}")
    return packing.deflate(text)


def _unpack(data: bytes) -> dict[str, Any]:
    return packing.json_object(packing.inflate(data, MAX_JSON_BYTES))


def _parse_bound(stored: Any, n_bands: int) -> float | list[float]:
    return one_or_list(np.broadcast_to(np.asarray(stored, float), n_bands))


def _split_off_rare_tags(meta: Metadata) -> tuple[Metadata, _BandTags]:
    """Take out of the metadata those band tags for which its columns have no room.

    The metadata stores a column of all bands for each key. Where every band has keys of its own, such as
    ``gain_17``, that exceeds MAX_TAG_CELLS. The commonest keys then keep their columns, and the other tags
    are returned band by band. The list is empty if all tags fit.
    """
    key_counts = Counter(key for band in meta.bands for key in band.tags)
    max_columns = MAX_TAG_CELLS // len(meta.bands)
    if len(key_counts) <= max_columns:
        return meta, []
    common = {key for key, _ in key_counts.most_common(max_columns)}
    bands, rare_tags = [], []
    for band in meta.bands:
        bands.append(replace(band, tags={key: text for key, text in band.tags.items() if key in common}))
        rare_tags.append({key: text for key, text in band.tags.items() if key not in common})
    return replace(meta, bands=tuple(bands)), rare_tags


def _with_rare_tags(meta: Metadata, rare_tags: _BandTags) -> Metadata:
    """Put back what ``_split_off_rare_tags`` took out."""
    bands = []
    for band, tags in zip(meta.bands, rare_tags, strict=True):
        if not all(isinstance(text, str) for text in tags.values()):
            raise TypeError("a band's tag is not text")
        bands.append(replace(band, tags=band.tags | tags))
    return replace(meta, bands=tuple(bands))
