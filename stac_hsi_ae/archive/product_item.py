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
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.product.writer import Written
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.sources.item_extent import item_footprint, item_time

_BINARY = "application/octet-stream"
_DIGITS_IN_NAMES = 12
_ASSETS = {
    "codes": (items.COG, ["data"], "The autoencoder's codes"),
    "residual": (_BINARY, ["data", "residual"], "What the codes miss, with the scene's metadata and masks"),
    "thumbnail": ("image/png", ["thumbnail"], "Thumbnail"),
    "model": (_BINARY, ["metadata", "model"], "The decoder"),
    "encoder": (_BINARY, ["metadata", "model"], "The encoder, for adding scenes and for searching"),
}


def describe(
    scene: Scene,
    origin: Document | None,
    written: Written,
    model: SharedModel,
    fallback_time: datetime | None,
    record: Json,
) -> Json:
    """Name the written files after their content, copy the companions to them, and build their Item.

    ``origin`` is the source's own Item, if it has one. ``record`` holds further ``hsi_ae:`` fields.
    """
    meta, folder = scene.meta, written.files["codes"].parent
    assets = {key: _own_asset(key, path) for key, path in written.files.items()}
    assets["codes"]["bands"] = [
        _band(band, f"code_{number}", written.codes_meta)
        for number, band in enumerate(written.codes_meta.bands, 1)
    ]
    assets |= {key: _model_asset(key, name, data) for key, (name, data) in model.files().items()}
    companions, missing = _carry(scene.companions, folder)
    not_kept = [storage.redact(text) for text in (*scene.not_kept, *missing)]
    time, time_from = item_time(scene, origin, fallback_time)
    fields = written.fields | record | {"datetime_from": time_from, "not_kept": not_kept or None}
    geometry, bbox = item_footprint(scene, origin)
    item = items.build_item(
        items.safe_id(scene.name),
        geometry=geometry,
        bbox=bbox,
        time=time,
        assets=assets | companions,
        properties={
            **(inherit.properties(origin) if origin else {}),
            **{PREFIX + name: value for name, value in fields.items() if value is not None},
            **items.projection_fields(meta.crs, meta.transform, meta.height, meta.width),
            "bands": [_band(band, f"band_{number}", meta) for number, band in enumerate(meta.bands, 1)],
        },
        derived_from=scene.href,
    )
    if origin and item["links"]:
        item["links"][0]["type"] = items.GEOJSON
    return item


def _band(band: Band, default_name: str, meta: Metadata) -> Json:
    positive = {"eo:center_wavelength": band.wavelength, "eo:full_width_half_max": band.fwhm}
    scaled = (band.scale, band.offset) != (1, 0)
    return {
        "name": storage.redact(band.name or default_name),
        **{key: value for key, value in positive.items() if value and value > 0},
        **({"raster:scale": band.scale, "raster:offset": band.offset} if scaled else {}),
        **({"unit": band.unit} if band.unit else {}),
        "data_type": meta.dtype.name,
        **items.nodata_field(meta.nodata),
    }


def _own_asset(key: str, path: Path) -> Json:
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


def _carry(companions: dict[str, str], folder: Path) -> tuple[dict[str, Json], list[str]]:
    """Copy companions to a folder named after their content. They keep their names, as headers need."""
    target = folder / "companions"
    target.mkdir()
    assets, missing = {}, []
    for number, (key, href) in enumerate(companions.items()):
        path = target / items.safe_name(storage.file_name(href))
        path = path.with_name(f"{number}_{path.name}") if path.exists() else path
        try:
            with storage.open_binary(href) as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, 16 << 20)
        except (FileNotFoundError, IsADirectoryError):
            missing.append(f"{key} (there is no file {storage.redact(href)})")
            continue
        while key in PRODUCT_KEYS or key in assets:
            key = f"source_{key}"
        assets[key] = items.file_asset(path, mimetypes.guess_type(path.name)[0] or _BINARY, ["metadata"])
    name = f"companions-{digest(assets)[:_DIGITS_IN_NAMES]}"
    target.rename(folder / name)
    return {key: asset | {"href": f"./{name}/{asset['href'][2:]}"} for key, asset in assets.items()}, missing
