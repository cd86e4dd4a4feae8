"""STAC documents to read, and what an archive holds."""

import json
from pathlib import Path


def catalogue(*links):
    """Build a catalogue with these (relation, href) links."""
    return {"type": "Catalog", "id": "c", "links": [{"rel": rel, "href": href} for rel, href in links]}


def source_item(item_id, assets, **properties):
    """Build a publisher's STAC 1.0 Item."""
    ring = [[15, 52.3], [15.1, 52.3], [15.1, 52.4], [15, 52.4], [15, 52.3]]
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": item_id,
        "links": [],
        "assets": assets,
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "bbox": [15, 52.3, 15.1, 52.4],
        "properties": {"datetime": "2024-06-30T08:20:45Z", **properties},
    }


def data_asset(href, **fields):
    """Build the asset of a GeoTIFF of data."""
    return {"href": str(href), "type": "image/tiff; application=geotiff", "roles": ["data"], **fields}


def read_json(path):
    return json.loads(Path(path).read_bytes())


def write_json(path, document):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(document))
    return path


def listed(folder):
    """List the ids of the Items that an archive's Collection links to."""
    links = read_json(Path(folder, "collection.json"))["links"]
    return sorted(Path(link["href"]).stem for link in links if link["rel"] == "item")


def contents(folder):
    """Give the bytes of every file under a folder, except its lock, by relative path."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
