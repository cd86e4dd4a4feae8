"""Small scenes, Items and servers for the tests of catalogues."""

import json
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import numpy as np
import rasterio
from click.testing import CliRunner

from stac_hsi_ae.cli import main


def cube(seed=0, bands=12, height=20, width=24):
    rng = np.random.default_rng(seed)
    spectra = 1000 + 600 * np.sin(np.linspace(0, 3, bands)[:, None] * np.arange(1, 4))
    mixed = spectra @ rng.random((3, height * width)) + rng.normal(0, 4, (bands, height * width))
    return mixed.reshape(bands, height, width).astype(np.int16)


def write_tif(path, samples=None, *, east=500_000, crs="EPSG:32633", nodata=None, **tags):
    samples = cube() if samples is None else samples
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    count, height, width = samples.shape
    grid = {"crs": crs, "transform": rasterio.Affine(30, 0, east, 0, -30, 5_800_000)}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=samples.dtype, nodata=nodata, **grid
    ) as file:
        file.write(samples)
        file.update_tags(**tags)
    return path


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


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
