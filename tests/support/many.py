"""An archive of as many Items as a test or a benchmark needs, made in seconds from one real product."""

import os
import shutil
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import rasterio
from pyproj import Transformer

from stac_hsi_ae import encode
from stac_hsi_ae.catalog.collection import describe_items
from stac_hsi_ae.catalog.items import timestamp, to_bytes
from stac_hsi_ae.catalog.layout import own_files
from tests.support.scenes import counts, open_raster, write_tif
from tests.support.stac import read_json

# What the product was encoded with, and what a rerun of ``encode`` has to be given.
OPTIONS = {"max_error": 20}
CRS = "EPSG:32633"
SIDE = 16  # pixels
CELL = 30  # metres
WEST, NORTH = 480_000, 5_800_000
# The scenes lie side by side in rows of this many, from the north-west, and each row is a day later.
ROW = 100
START = datetime(2020, 1, 1, 10, tzinfo=UTC)
# File systems limit the hard links to one file: ext4 to 65,000.
_LINKS_PER_FILE = 50_000


def many_items(folder, count, *, enmap=False, sources=None):
    """Make an archive of ``count`` Items with the ids scene-000000 and so on, and give its folder.

    All share one product, whose files are hard links, so damaging one file damages all. Only the Items have
    their own places, times and ``eo:cloud_cover`` (their number modulo 100). The product's header has those of
    the first, and ``restore`` gives the same file for each.

    With ``enmap`` the scene has 224 bands like EnMAP's, and otherwise 8. There is no index.
    ``sources`` is a folder to fill with
    the source under each Item's name, all of which ``encode(sources, folder, **OPTIONS)`` skips.
    """
    folder = Path(folder)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        source = _write_source(Path(scratch, f"{item_name(0)}.tif"), 224 if enmap else 8)
        first = Path(encode(source, Path(scratch, "first", folder.name), **OPTIONS).items[0])
        template, collection = read_json(first), read_json(first.parents[1] / "collection.json")
        shutil.copytree(first.parents[1] / "models", folder / "models")
        files = [first.parent / path for path in own_files(template)]
        items = _write_items(folder, count, template, [source, *files], sources)
        describe_items(collection, items, has_others=False)
    (folder / "collection.json").write_bytes(to_bytes(collection))
    return folder


def item_name(number):
    return f"scene-{number:06}"


def corner(number):
    """Give the west and the north of a scene, in metres of ``CRS``."""
    row, column = divmod(number, ROW)
    return WEST + column * SIDE * CELL, NORTH - row * SIDE * CELL


def _write_items(folder, count, template, files, sources):
    """Write each Item with links to ``files``, the first of which is the source, and yield it."""
    to_degrees = Transformer.from_crs(CRS, "EPSG:4326", always_xy=True)
    for number in range(count):
        if number and number % _LINKS_PER_FILE == 0:
            for file in files:
                os.replace(shutil.copy(file, f"{file}.new"), file)
        item = _moved(template, number, to_degrees)
        (folder / item["id"]).mkdir()
        for file in files[1:]:
            os.link(file, folder / item["id"] / file.name)
        (folder / item["id"] / f"{item['id']}.json").write_bytes(to_bytes(item))
        if sources:
            os.makedirs(sources, exist_ok=True)
            os.link(files[0], Path(sources, f"{item['id']}.tif"))
        yield item


def _write_source(path, n_bands):
    centres = np.linspace(418.24, 2445.53, n_bands).round(3)
    widths = np.linspace(6.99561, 10.2, n_bands).round(5)
    write_tif(
        path,
        counts(n_bands, SIDE, SIDE),
        tags={"start_time": START.isoformat()},
        band_tags=[
            {"wavelength": centre, "fwhm": width, "wavelength_units": "Nanometers"}
            for centre, width in zip(centres, widths, strict=True)
        ],
        names=[f"band {number} ({centre} Nanometers)" for number, centre in enumerate(centres, 1)],
        nodata=-32768,
        crs=CRS,
        transform=rasterio.Affine(CELL, 0, WEST, 0, -CELL, NORTH),
    )
    with open_raster(path, "r+") as dataset:
        dataset.scales = [1e-4] * n_bands
    return path


def _moved(item, number, to_degrees):
    west, north = corner(number)
    east, south = west + SIDE * CELL, north - SIDE * CELL
    x, y = np.round(
        to_degrees.transform([west, west, east, east, west], [north, south, south, north, north]), 7
    )
    properties = {
        "datetime": timestamp(START + timedelta(days=number // ROW)),
        "eo:cloud_cover": float(number % 100),
        "proj:transform": [float(value) for value in (CELL, 0, west, 0, -CELL, north)],
    }
    return item | {
        "id": item_name(number),
        "geometry": {"type": "Polygon", "coordinates": [np.column_stack([x, y]).tolist()]},
        "bbox": [float(side) for side in (x.min(), y.min(), x.max(), y.max())],
        "properties": item["properties"] | properties,
        "links": [link for link in item["links"] if link["rel"] != "derived_from"],
    }
