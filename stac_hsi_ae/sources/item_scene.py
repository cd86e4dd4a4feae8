"""The scene that someone else's STAC Item describes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog import source_assets as assets
from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.scene.base import Scene, Subset
from stac_hsi_ae.scene.formats.stack import StackScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.scene.selection import Bands, band_indices


def open_item(
    item: Document,
    sign: Callable[[str], str],
    *,
    asset: str | Sequence[str] | None,
    variable: str | None,
    axes: str | None,
    bands: Bands | None,
) -> Scene:
    keys = assets.cube_keys(item, asset)
    hrefs = [sign(item.asset_href(key)) for key in keys]
    if len(keys) == 1:
        cube = open_file(hrefs[0], variable=variable, axes=axes)
    else:
        cube = StackScene(hrefs, item.id, labels=keys, option="asset")
    cube.meta = _completed(cube.meta, item, keys)
    scene = Subset(cube, bands=band_indices(cube.meta, bands))
    scene.name, scene.href = item.id, item.href or cube.href

    companions, others = assets.companions(item, keys)
    named = {key: sign(href) for key, href in companions.items() if href not in cube.files}
    scene.companion_files = cube.companion_files = {
        k: file for k, file in cube.companion_files.items() if file not in named.values()
    } | named
    held = {*cube.files, *scene.companion_files.values()}
    scene.not_kept = [*scene.not_kept, *(f"the asset {k}" for k in others if item.asset_href(k) not in held)]
    return scene


def _completed(meta: Metadata, item: Document, keys: list[str]) -> Metadata:
    """The file's own metadata, with what it leaves unsaid taken from the Item."""
    described = assets.band_descriptions(item, keys, len(meta.bands))
    meta = replace(meta, bands=tuple(map(_completed_band, meta.bands, described)))
    fills = {str(band.get("nodata")) for band in described}
    if meta.nodata is None and len(fills) == 1:
        meta = replace(meta, nodata=described[0].get("nodata"))
    if meta.transform is None and not meta.gcps:
        crs, transform = inherit.grid(item, keys[0], meta.height, meta.width)
        meta = replace(meta, crs=meta.crs or crs, transform=transform)
    moment, origin = inherit.time(item)
    return replace(meta, datetime=meta.datetime or (moment if origin == "source" else None))


def _completed_band(band: Band, described: Json) -> Band:
    if band.wavelength is None:
        band = replace(band, wavelength=described.get("wavelength"), fwhm=described.get("fwhm"))
    if (band.scale, band.offset) == (1, 0):
        band = replace(band, scale=described.get("scale", 1.0), offset=described.get("offset", 0.0))
    return replace(band, name=band.name or described.get("name"))
