"""One file of an archive's index, in the format stac-geoparquet 1.1.

Each field of an Item has a typed column, for other programs. Those cannot tell a null from a missing field, or
keep the types of a field that has several. So a row also holds its Item's JSON, which is all that we read back.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import TIME_FIELDS, asset_key, flat_box
from stac_hsi_ae.catalog.columns import (
    NUMBER,
    TEXT,
    TIME,
    Type,
    arrow_type,
    as_binary,
    as_table,
    type_of,
    widen,
)
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.fields import stored_properties
from stac_hsi_ae.errors import DamagedError

_VERSION = "index:version"
_ITEM = "index:item"
_BANDS = "index:bands"
_CHECKSUM = "index:checksum"
# The key, in the file's metadata, of the types of its columns.
_TYPES = "hsi_ae:columns"

# The columns that the specification asks for, besides the geometry and the box.
FIRST_TYPES: Type = {
    "type": TEXT,
    "stac_version": TEXT,
    "stac_extensions": [TEXT],
    "id": TEXT,
    "collection": TEXT,
    "links": [{"href": TEXT, "rel": TEXT, "type": TEXT}],
    "datetime": TIME,
}
_TIME_FIELDS = (*TIME_FIELDS, "created", "updated", "expires", "published", "unpublished")
# Readers take this field for WKB.
_PROJECTED_GEOMETRY = "proj:geometry"
# The names that a property's column cannot have.
_RESERVED = {
    *("type", "stac_version", "stac_extensions", "id", "collection", "links", "assets", "properties"),
    *("geometry", "bbox", _PROJECTED_GEOMETRY, _VERSION, _ITEM, _BANDS, _CHECKSUM),
}
_SIDES = ("xmin", "ymin", "xmax", "ymax")
# Some readers refuse a null box and others NaN. So an Item without a place gets one that is inside out.
_NO_BOX = (180, 90, -180, -90)
_METADATA: Json = {
    "stac-geoparquet": {"version": "1.1.0"},
    "geo": {
        "version": "1.1.0",
        "primary_column": "geometry",
        "columns": {
            "geometry": {
                "encoding": "WKB",
                "geometry_types": [],
                "covering": {"bbox": {side: ["bbox", side] for side in _SIDES}},
            }
        },
    },
}
# What a file that is not a sound part makes pyarrow or this module raise.
_DAMAGE = (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError)


class Row(NamedTuple):
    """An Item as the index holds it.

    Attributes
    ----------
    id : str
        Its id.
    version : str
        What ``Store.version`` gave for its file before that was read.
    item, bands : str
        Its JSON with null for its bands, and that of the bands, which most Items share.
    """

    id: str
    version: str
    item: str
    bands: str

    @classmethod
    def of(cls, item: Json, version: str) -> "Row":
        """Make the row of an Item."""
        properties = item["properties"]
        if "bands" in properties:
            item = item | {"properties": properties | {"bands": None}}
        texts = (json.dumps(value, separators=(",", ":")) for value in (item, properties.get("bands")))
        return cls(item["id"], version, *texts)

    def checksum(self) -> str:
        """Hash all that is read back."""
        return xxhash.xxh3_64_hexdigest("\n".join(self).encode())


class Outline(NamedTuple):
    """What a part holds: the version of each Item by its id, and the types of its columns."""

    versions: dict[str, str]
    types: Type


def read_outline(href: str) -> Outline:
    """Read a part's ids, versions and types. Anything but a sound part raises a DamagedError."""
    try:
        table = _read(href, ["id", _VERSION])
        types = json.loads(table.schema.metadata[_TYPES.encode()])
        arrow_type(types)
        return Outline(dict(zip(table["id"].to_pylist(), table[_VERSION].to_pylist(), strict=True)), types)
    except _DAMAGE as error:
        raise _unreadable(href, error) from None


def read_rows(href: str) -> dict[str, Row]:
    """Read a part's rows by their ids. Anything but a sound part raises a DamagedError."""
    try:
        table = _read(href, ["id", _VERSION, _ITEM, _BANDS, _CHECKSUM])
        shared = table[_BANDS].combine_chunks()
        distinct = shared.dictionary.to_pylist()
        bands = [distinct[position] for position in shared.indices.to_pylist()]
        rows = list(map(Row, *(table[name].to_pylist() for name in ("id", _VERSION, _ITEM)), bands))
        if [row.checksum() for row in rows] != table[_CHECKSUM].to_pylist():
            raise ValueError("a row does not have its checksum")
        return {row.id: row for row in rows}
    except _DAMAGE as error:
        raise _unreadable(href, error) from None


def write_part(path: Path, rows: Sequence[Row], types: Type) -> Type:
    """Write rows with the columns of ``types``, widened as far as they need, and give the types that it took."""
    records, geometries, boxes = [], [], []
    for row in rows:
        item = json.loads(row.item)
        records.append(_record(item))
        geometries.append(json.dumps(item.get("geometry")))
        boxes.append(flat_box(item.get("bbox")))
        found: Any = type_of(records[-1])
        types = widen(types, found | {name: TIME for name in _TIME_FIELDS if name in found})
    # Hundreds of bands take longer than all the rest, so each list of them is converted once.
    distinct = dict.fromkeys(row.bands for row in rows)
    for text in distinct:
        types = widen(types, type_of({"bands": json.loads(text)}))
    assert isinstance(types, dict)

    of_bands: dict[str, Type] = {_BANDS: TEXT} | ({"bands": types["bands"]} if "bands" in types else {})
    bands = {text: as_table([{_BANDS: text, "bands": json.loads(text)}], of_bands) for text in distinct}
    own = ({_VERSION: row.version, _ITEM: row.item, _CHECKSUM: row.checksum()} for row in rows)
    tables = (
        as_table(records, {name: found for name, found in types.items() if name != "bands"}),
        _places(geometries, boxes),
        pa.concat_tables(bands[row.bands] for row in rows),
        as_table(own, dict.fromkeys((_VERSION, _ITEM, _CHECKSUM), TEXT)),
    )
    columns = {name: table[name] for table in tables for name in table.column_names}
    metadata = {key: json.dumps(value) for key, value in (_METADATA | {_TYPES: types}).items()}
    searched = ["id", "datetime", *(f"bbox.{side}" for side in _SIDES)]
    pq.write_table(pa.table(columns, metadata=metadata), path, compression="zstd", write_statistics=searched)
    return types


def _read(href: str, columns: list[str]) -> pa.Table:
    with storage.open_binary(href) as file:
        return pq.ParquetFile(file, read_dictionary=[_BANDS], pre_buffer=False).read(
            columns, use_threads=False
        )


def _unreadable(href: str, error: Exception) -> DamagedError:
    return DamagedError(storage.redact(f"{href} cannot be read as a part of the index ({error})"))


def _record(item: Json) -> Json:
    """Give an Item's fields as the specification lays them out, with hrefs that start from the part."""

    def located(entry: Json) -> Json:
        entry = {name: value for name, value in entry.items() if name != _PROJECTED_GEOMETRY}
        href = entry.get("href")
        if isinstance(href, str) and not storage.scheme_of(href) and not os.path.isabs(href):
            entry["href"] = f"../{asset_key(item['id'], href)}"
        return entry

    extensions = item.get("stac_extensions")
    return {
        **{name: item.get(name) for name in ("type", "stac_version", "id", "collection")},
        "stac_extensions": list(map(str, extensions)) if isinstance(extensions, list) else [],
        "links": [located(link) for link in item.get("links", [])],
        "assets": {key: located(asset) for key, asset in item["assets"].items()},
        **{name: value for name, value in stored_properties(item).items() if name.lower() not in _RESERVED},
    }


def _places(geometries: list[str], boxes: list[list[float] | None]) -> pa.Table:
    """Make the columns of places. An Item without one gets an empty polygon, since readers refuse a null."""
    import shapely  # Reading an index does not need it.

    shapes = shapely.from_geojson(geometries, on_invalid="ignore")
    shapes[shapely.is_missing(shapes)] = shapely.Polygon()
    bounds = np.where(shapely.is_empty(shapes)[:, None], _NO_BOX, shapely.bounds(shapes)).tolist()
    sides = (
        {"bbox": dict(zip(_SIDES, box or own, strict=True))} for box, own in zip(boxes, bounds, strict=True)
    )
    table = as_table(sides, {"bbox": dict.fromkeys(_SIDES, NUMBER)})
    return table.append_column("geometry", as_binary(shapely.to_wkb(shapes, flavor="iso").tolist()))
