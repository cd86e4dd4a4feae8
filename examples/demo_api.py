"""A stand-in for a STAC API and for a field campaign, so that field_plots.py runs without a network.

The scene is AVIRIS over Indian Pines (Baumgardner, Biehl and Landgrebe, doi:10.4231/R7RX991C, CC BY 3.0), cut
into two tiles. Its map grid is made up, and so are the plots, which lie in the middle of labelled fields.
"""

import json
import threading
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pystac
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.warp import transform
from scipy.ndimage import distance_transform_edt
from tensorly.datasets import load_indian_pines

from stac_hsi_ae import encode
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata

UTM = CRS.from_epsg(32616)
GRID = Affine(20, 0, 499_000, 0, -20, 4_482_000)
TIME = datetime(1992, 6, 12, tzinfo=UTC)
COVERS = {2: "corn", 8: "hay", 13: "wheat", 14: "woods"}  # by their numbers in the scene's labels


class Api(SimpleHTTPRequestHandler):
    """Serves the archive's files, and answers every search with all of its Items."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        items = [pystac.Item.from_file(path) for path in Path(self.directory).glob("*/*.json")]
        for item in items:
            href = f"http://{self.headers['Host']}/{item.id}/{item.id}.json"
            item.links = [pystac.Link("self", href)]
        self.answer(pystac.ItemCollection(items, clone_items=False).to_dict())

    def do_GET(self):
        if self.path != "/":
            with suppress(ConnectionError):  # A reader hangs up once it has the bytes that it wants.
                super().do_GET()
            return
        search = {
            "rel": "search",
            "href": f"http://{self.headers['Host']}/search",
            "type": "application/geo+json",
            "method": "POST",
        }
        classes = [f"https://api.stacspec.org/v1.0.0/{name}" for name in ("core", "item-search")]
        self.answer(pystac.Catalog("demo", "Demo").to_dict() | {"conformsTo": classes, "links": [search]})

    def answer(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *arguments):
        pass


def start():
    """Write archive/ and plots.csv, serve the archive on this machine, and give the API's URL."""
    pines = load_indian_pines()
    cube = np.asarray(pines.tensor, np.uint16).transpose(2, 0, 1)
    labels, nanometres = pines.ticks
    bands = [Band(wavelength=round(centre / 1000, 6)) for centre in nanometres]
    tiles = []
    for name, top, bottom in (("north", 0, 72), ("south", 72, 145)):
        grid = GRID @ Affine.translation(0, top)
        meta = Metadata(bottom - top, 145, cube.dtype, bands, crs=UTM, transform=grid, datetime=TIME)
        tiles.append(ArrayScene(cube[:, top:bottom], meta, name=name))
    encode(tiles, "archive")

    middles = [distance_transform_edt(np.pad(labels, 1) == number)[1:-1, 1:-1].argmax() for number in COVERS]
    rows, columns = np.unravel_index(middles, labels.shape)
    lon, lat = np.round(transform(UTM, "EPSG:4326", *(GRID @ (columns + 0.5, rows + 0.5))), 6)
    plots = pd.DataFrame({"plot": list("ABCD"), "cover": COVERS.values(), "lon": lon, "lat": lat})
    plots.to_csv("plots.csv", index=False)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Api, directory="archive"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
