"""Opening the scene that someone else's STAC Item describes."""

from collections.abc import Callable
from dataclasses import replace

from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.stack import StackScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.readers import open_file, refuse_array_options
from stac_hsi_ae.scene.selection import band_indices
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.sources.item_assets import AssetLocator, cube_keys
from stac_hsi_ae.sources.item_bands import band_descriptions
from stac_hsi_ae.sources.options import SourceOptions


def open_item(
    item: Document, sign: Callable[[str], str], options: SourceOptions, *, ignore_unused: bool
) -> Scene:
    """Open an Item's cube, with the metadata and the companions that the Item adds to those of the file."""
    keys = cube_keys(item, options.get("asset"))
    variable, axes = options.get("variable"), options.get("axes")
    if len(keys) > 1 and not ignore_unused:
        refuse_array_options(f"Item {item.id} is a scene of one asset a band", variable, axes)
    locator = AssetLocator(item, sign)
    locations = [locator.locate(key) for key in keys]
    if len(keys) == 1:
        cube = open_file(locations[0].signed, variable=variable, axes=axes, ignore_unused=ignore_unused)
    else:
        cube = StackScene([location.signed for location in locations], item.id, labels=keys, option="asset")

    companions, left_out = locator.locate_companions(keys, locations[0].href)
    cube = cube.replace(
        meta=_complete_metadata(cube.meta, item, keys), companion_files=_merge_companions(cube, companions)
    )
    scene = Subset(cube, bands=band_indices(cube.meta, options.get("bands")))
    kept_files = {*cube.files, *cube.companion_files.values()}
    not_kept = [f"the asset {key}" for key in left_out if kept_files.isdisjoint(locator.hrefs(key).values())]
    return scene.replace(name=item.id, href=item.href or cube.href, not_kept=[*scene.not_kept, *not_kept])


def _merge_companions(cube: Scene, of_item: dict[str, str]) -> dict[str, str]:
    """Join the companions that lie beside the file with the Item's. A file in both has the Item's key."""
    of_item = {key: href for key, href in of_item.items() if href not in cube.files}
    of_file = {key: href for key, href in cube.companion_files.items() if href not in of_item.values()}
    return of_file | of_item


def _complete_metadata(meta: Metadata, item: Document, keys: list[str]) -> Metadata:
    """Take from the Item what the file's own metadata leaves unsaid."""
    described = band_descriptions(item, keys, len(meta.bands))
    meta = replace(meta, bands=tuple(map(_complete_band, meta.bands, described)))
    # They are compared as text, since NaN does not equal itself.
    nodata_values = {str(band.get("nodata")) for band in described}
    if meta.nodata is None and len(nodata_values) == 1:
        meta = replace(meta, nodata=described[0].get("nodata"))
    if meta.transform is None and not meta.gcps:
        crs, transform = inherit.grid(item, keys[0], meta.height, meta.width)
        meta = replace(meta, crs=meta.crs or crs, transform=transform)
    moment, datetime_from = inherit.time(item)
    if meta.datetime is None and datetime_from == "source":
        meta = replace(meta, datetime=moment)
    return meta


def _complete_band(band: Band, described: Json) -> Band:
    if band.wavelength is None:
        band = replace(band, wavelength=described.get("wavelength"), fwhm=described.get("fwhm"))
    if (band.scale, band.offset) == (1, 0):
        band = replace(band, scale=described.get("scale", 1.0), offset=described.get("offset", 0.0))
    return replace(band, name=band.name or described.get("name"))
