"""The scales, offsets and nodata values that tags state."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.tag_text import DOMAIN_MARK, TagList, by_simple_key, numbers_in, simple_key

# A divisor below this is a fill value.
_SMALLEST_FACTOR = 1e-30
_FACTOR_KEY = "reflectancescalefactor"
_REFLECTANCE_KEYS = ("datareflectancegainvalues", "datareflectanceoffsetvalues")
_GAIN_KEYS = ("datagainvalues", "dataoffsetvalues")
_NODATA_KEY = "dataignorevalue"
# The divisor that FORCE gives each band.
_FORCE_KEY = f"FORCE{DOMAIN_MARK}Scale"


def reflectance_factor(tags: Mapping[str, str]) -> float | None:
    """Find the number by which stored samples are divided to give reflectance, if a tag has a usable one."""
    return _divisor(by_simple_key(tags).get(_FACTOR_KEY, ""))


def is_scale_tag(key: str) -> bool:
    """Tell whether a scene's tag may scale its samples, and so must not stay with values that were scaled."""
    return simple_key(key) in (_FACTOR_KEY, *_REFLECTANCE_KEYS, *_GAIN_KEYS)


def with_reflectance_scales(bands: Sequence[Band], scene_tags: Mapping[str, str]) -> Sequence[Band]:
    """Give bands that have no scale the one that the tags state for reflectance."""
    if _are_scaled(bands):
        return bands
    if factor := reflectance_factor(scene_tags):
        return [replace(band, scale=1 / factor) for band in bands]
    if all(_divisor(band.tags.get(_FORCE_KEY, "")) for band in bands):
        return [replace(band, scale=1 / numbers_in(band.tags[_FORCE_KEY])[0]) for band in bands]
    return _with_gains(bands, by_simple_key(scene_tags), *_REFLECTANCE_KEYS)


def with_envi_values(meta: Metadata) -> Metadata:
    """Turn ENVI's keys for names, gains, offsets and nodata, where a raster has them as tags, into its fields.

    Those in the domain ENVI are then dropped, as a copy of the header that they came from.
    """
    found = by_simple_key(meta.tags)
    bands = meta.bands if _are_scaled(meta.bands) else _with_gains(meta.bands, found, *_GAIN_KEYS)
    names = TagList.parse(found.get("bandnames", "")).members
    if len(names) == len(bands):
        bands = [
            replace(band, name=band.name or name or None) for band, name in zip(bands, names, strict=True)
        ]
    nodata, listed = meta.nodata, numbers_in(found.get(_NODATA_KEY, ""))
    if nodata is None and len(set(listed)) == 1:
        nodata = listed[0]
    tags = {
        key: text
        for key, text in meta.tags.items()
        if not (
            key.startswith(f"ENVI{DOMAIN_MARK}")
            and simple_key(key) in (*_GAIN_KEYS, _NODATA_KEY, "bandnames")
        )
    }
    return replace(meta, bands=tuple(bands), nodata=nodata, tags=tags)


def _are_scaled(bands: Sequence[Band]) -> bool:
    return any((band.scale, band.offset) != (1, 0) for band in bands)


def _divisor(text: str) -> float | None:
    numbers = numbers_in(text)
    return numbers[0] if len(numbers) == 1 and _SMALLEST_FACTOR < numbers[0] < math.inf else None


def _with_gains(
    bands: Sequence[Band], found: Mapping[str, str], gain_key: str, offset_key: str
) -> Sequence[Band]:
    """Apply lists of gains and offsets, unless one does not fit the bands. One value may stand for all."""
    if gain_key not in found and offset_key not in found:
        return bands
    lists = [numbers_in(found.get(gain_key, "1")), numbers_in(found.get(offset_key, "0"))]
    gains, offsets = (values * len(bands) if len(values) == 1 else values for values in lists)
    if not (len(gains) == len(offsets) == len(bands) and any(gains) and math.isfinite(sum(gains + offsets))):
        return bands
    return [
        replace(band, scale=gain, offset=offset)
        for band, gain, offset in zip(bands, gains, offsets, strict=True)
    ]
