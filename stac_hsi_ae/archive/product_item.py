"""The Item of a product."""

import math
import re
from datetime import datetime
from pathlib import PurePosixPath

from stac_hsi_ae import storage
from stac_hsi_ae.archive.product_assets import ProductAssets, Task
from stac_hsi_ae.catalog import inherit, items, mlm, provenance
from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.catalog.fields import SCENE_KEY, stored_bands, stored_fields
from stac_hsi_ae.delivery.record import KeptFile
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.missions import sensor_fields
from stac_hsi_ae.sources.item_extent import item_footprint, item_time
from stac_hsi_ae.tracking.models import shape_of

# The readers' notes on what lies inside a file of samples, which comes back with that file. Any other note
# stands, such as that on a variable ", which is stored in another file".
_INSIDE_A_FILE = re.compile(
    r"""
    [\d,]+\ bytes\ (before|after)\ the\ samples
    | the\ colour\ table
    | the\ masks\ of\ single\ bands.*
    | the\ metadata\ document\ .*
    | the\ variable\ [^,]*
    """,
    re.VERBOSE,
)


def assemble_item(
    task: Task,
    written: ProductAssets,
    source_item: Document | None,
    fallback_time: datetime | None,
    options: Json,
    identity: Json,
) -> Json:
    """Build the Item of a product whose assets have been written.

    Parameters
    ----------
    task : Task
        The source and its files.
    written : ProductAssets
        What ``write_assets`` made of them.
    source_item : Document or None
        The source's own Item, if it has one.
    fallback_time : datetime or None
        The Item's time, if the source states none.
    options : dict
        ``hsi_ae:options``.
    identity : dict
        What ``source_identity`` gives of ``hsi_ae:source``.

    Returns
    -------
    dict
        The Item. Its hrefs are relative to the folder that holds the files.
    """
    scene, kept = task.scene, written.kept
    fields = written.fields | {"options": options, "source": identity}
    if kept:
        own = [file for file in kept if file.asset is None]
        fields["source"] = identity | {
            "files": provenance.file_hashes(file.sha256 for file in own),
            "names": provenance.file_hashes(provenance.digest(PurePosixPath(file.path).name) for file in own),
        }
        fields["source_bytes"] = sum(file.size for file in kept)
    time, fields["datetime_from"] = item_time(scene, source_item, fallback_time)
    if not_kept := not_restored([*task.files.not_kept, *written.missing], kept):
        fields["not_kept"] = not_kept
    codes = written.assets["codes"] | {"bands": _band_objects(written.codes_meta)}
    if written.codes_meta.shape[1:] != scene.shape[1:]:
        reduced = written.codes_meta
        codes |= items.projection_fields(reduced.crs, reduced.transform, reduced.height, reduced.width)
        codes["title"] = "A reduced copy of the first codes"
    encoder = written.assets["encoder"] | {mlm.SHAPE: shape_of(task.model.model)}
    meta = scene.meta
    shared, bands = stored_bands(_band_objects(meta))
    assets = written.assets | {
        "codes": codes,
        "encoder": encoder,
        SCENE_KEY: written.assets[SCENE_KEY] | shared,
    }
    properties = {
        **sensor_fields(scene),
        **(inherit.properties(source_item) if source_item else {}),
        **stored_fields(fields),
        **items.projection_fields(meta.crs, meta.transform, meta.height, meta.width),
        "bands": bands,
    }
    geometry, bbox = item_footprint(scene, source_item)
    item = items.build_item(
        items.safe_id(scene.name),
        geometry=geometry,
        bbox=bbox,
        time=time,
        assets=assets,
        properties=properties,
        derived_from=scene.href,
    )
    for link in item["links"]:
        if source_item and link["rel"] == "derived_from":
            link["type"] = items.GEOJSON
    return item


def not_restored(notes: list[str], kept: list[KeptFile]) -> list[str]:
    """List what ``restore`` cannot give back, from the notes of a source's reader and from its record."""
    lost = [f"the file {file.path} ({file.lost})" for file in kept if file.lost is not None]
    if kept and not lost:
        notes = [note for note in notes if not _INSIDE_A_FILE.fullmatch(note)]
    return list(dict.fromkeys(map(storage.redact, [*notes, *lost])))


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
    common: Json = {"data_type": meta.dtype.name}
    # JSON would need text for NaN or infinity, and the field would have two types.
    if meta.nodata is not None and math.isfinite(meta.nodata):
        common["nodata"] = meta.nodata
    return [fields | common for fields in objects]
