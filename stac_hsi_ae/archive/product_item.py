"""The Item of a product, and the files that it points to."""

import hashlib
import mimetypes
import shutil
from datetime import datetime
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import inherit, items
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.provenance import PRODUCT_KEYS, digest
from stac_hsi_ae.catalog.writer import MODELS
from stac_hsi_ae.delivery.keep import keep_files
from stac_hsi_ae.delivery.record import ASSET_KEY
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.product.writer import ProductFiles
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.sources.item_extent import item_footprint, item_time

_BINARY = "application/octet-stream"
_DIGITS_IN_NAMES = 12  # hex digits of a hash, which keep a new file from replacing one with other content
_COPY_BYTES = 16 << 20  # at a time, so that a remote companion takes few requests
# The media type, the roles and the title of each asset.
_ASSETS = {
    "codes": (items.COG, ["data"], "The autoencoder's codes"),
    "residual": (_BINARY, ["data", "residual"], "What the codes miss, with the scene's metadata and masks"),
    "thumbnail": ("image/png", ["thumbnail"], "Thumbnail"),
    "original": (_BINARY, ["metadata", "original"], "The source's files without their samples"),
    "model": (_BINARY, ["metadata", "model"], "The decoder"),
    "encoder": (_BINARY, ["metadata", "model"], "The encoder, for adding scenes and for searching"),
}


def assemble_item(
    scene: Scene,
    source_item: Document | None,
    files: ProductFiles,
    model: SharedModel,
    fallback_time: datetime | None,
    provenance_fields: Json,
    root: str | None,
) -> Json:
    """Rename a product's files after their content, copy its companions beside them, and build its Item.

    Parameters
    ----------
    scene : Scene
        The source.
    source_item : Document or None
        The source's own Item, if it has one.
    files : ProductFiles
        What ``write_product`` wrote.
    model : SharedModel
        The model that it used.
    fallback_time : datetime or None
        The Item's time, if the source states none.
    provenance_fields : dict
        The ``hsi_ae:`` fields ``options`` and ``source``, without the prefix.
    root : str or None
        The local folder in which the source was found, if it was.

    Returns
    -------
    dict
        The Item. Its hrefs are relative to the folder that holds the files.
    """
    assets = {key: _rename_and_describe(key, path) for key, path in files.paths.items()}
    assets["codes"]["bands"] = _band_objects(files.codes_meta)
    for key, (name, data) in model.files().items():
        assets[key] = _model_asset(key, name, data)
    companions, copied, missing = _copy_companions(scene.companions, files.paths["codes"].parent)
    if scene.files:
        record = files.paths["codes"].with_name("original.hso")
        kept = keep_files(scene, root, copied, files.fields["source_digest"], record)
        provenance_fields = provenance_fields | {"source_bytes": sum(file.size for file in kept)}
        assets[ASSET_KEY] = _rename_and_describe(ASSET_KEY, record)

    time, time_from = item_time(scene, source_item, fallback_time)
    fields = files.fields | provenance_fields | {"datetime_from": time_from}
    not_kept = [*scene.not_kept, *missing]
    if not_kept:
        fields["not_kept"] = [storage.redact(text) for text in not_kept]
    meta = scene.meta
    properties = {
        **(inherit.properties(source_item) if source_item else {}),
        **{PREFIX + name: value for name, value in fields.items()},
        **items.projection_fields(meta.crs, meta.transform, meta.height, meta.width),
        "bands": _band_objects(meta),
    }
    geometry, bbox = item_footprint(scene, source_item)
    item = items.build_item(
        items.safe_id(scene.name),
        geometry=geometry,
        bbox=bbox,
        time=time,
        assets=assets | companions,
        properties=properties,
        derived_from=scene.href,
    )
    for link in item["links"]:
        if source_item and link["rel"] == "derived_from":
            link["type"] = items.GEOJSON
    return item


def _band_objects(meta: Metadata) -> list[Json]:
    """Describe each band as a STAC Band object."""
    objects = []
    for number, band in enumerate(meta.bands, 1):
        fields: Json = {"name": storage.redact(band.name or f"band_{number}")}
        # The eo extension allows only positive values.
        if band.wavelength is not None and band.wavelength > 0:
            fields["eo:center_wavelength"] = band.wavelength
        if band.fwhm is not None and band.fwhm > 0:
            fields["eo:full_width_half_max"] = band.fwhm
        if (band.scale, band.offset) != (1, 0):
            fields["raster:scale"] = band.scale
            fields["raster:offset"] = band.offset
        if band.unit:
            fields["unit"] = band.unit
        objects.append(fields)
    common = {"data_type": meta.dtype.name, **items.nodata_field(meta.nodata)}
    return [fields | common for fields in objects]


def _rename_and_describe(key: str, path: Path) -> Json:
    """Put the end of a file's checksum into its name, and give its asset."""
    media_type, roles, title = _ASSETS[key]
    asset = items.file_asset(path, media_type, roles, title=title)
    name = f"{key}-{asset['file:checksum'][-_DIGITS_IN_NAMES:]}{path.suffix}"
    path.rename(path.with_name(name))
    return asset | {"href": f"./{name}"}


def _model_asset(key: str, name: str, data: bytes) -> Json:
    media_type, roles, title = _ASSETS[key]
    return {
        "href": f"../{MODELS}/{name}",
        "type": media_type,
        "roles": roles,
        **items.file_fields(len(data), hashlib.sha256(data).hexdigest()),
        "title": title,
    }


def _copy_companions(
    companions: dict[str, str], folder: Path
) -> tuple[dict[str, Json], dict[str, str], list[str]]:
    """Copy a source's companion files, and give by key their assets and origins, and a note on each missing one.

    The files keep their names, by which a header finds its raster. So it is their subfolder that is named
    after their content.
    """
    if not companions:
        return {}, {}, []
    subfolder = folder / "companions"
    subfolder.mkdir()
    assets: dict[str, Json] = {}
    copied = {}
    missing = []
    for number, (key, href) in enumerate(companions.items()):
        path = subfolder / items.safe_name(storage.file_name(href))
        if path.exists():
            path = path.with_name(f"{number}_{path.name}")
        try:
            with storage.open_binary(href) as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, _COPY_BYTES)
        except (FileNotFoundError, IsADirectoryError):
            missing.append(f"{key} (there is no file {storage.redact(href)})")
            continue
        while key in PRODUCT_KEYS or key in assets:
            key = f"source_{key}"
        copied[key] = href
        media_type, _ = mimetypes.guess_type(path.name)
        assets[key] = items.file_asset(path, media_type or _BINARY, ["metadata"])
    name = f"companions-{digest(assets)[:_DIGITS_IN_NAMES]}"
    subfolder.rename(folder / name)
    for asset in assets.values():
        asset["href"] = f"./{name}/{asset['href'].removeprefix('./')}"
    return assets, copied, missing
