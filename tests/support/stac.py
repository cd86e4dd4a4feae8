"""STAC documents to read, and what an archive holds."""

import json
from pathlib import Path


def source_item(item_id, assets, **properties):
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
    return {"href": str(href), "type": "image/tiff; application=geotiff", "roles": ["data"], **fields}


def read_json(path):
    return json.loads(Path(path).read_bytes())


def write_json(path, document):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(document))
    return path


def listed(folder):
    links = read_json(Path(folder, "collection.json"))["links"]
    return sorted(Path(link["href"]).stem for link in links if link["rel"] == "item")


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
