"""Labels from servers and open files, and the list of the files that were read."""

import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio.shutil
import rasterio.warp
import shapely
from scipy.io import savemat

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.maps.reference.labels import read_labels
from tests.support import fields
from tests.support.servers import Handler, serve

META, TRUTH = fields.scene().meta, fields.truth().astype(np.uint8) + 1
SHAPEFILE = ["a.shp", "a.shx", "a.dbf", "a.prj", "a.cpg"]
POINT = {"type": "Feature", "properties": {"class": 1}, "geometry": {"type": "Point", "coordinates": [0, 0]}}


@pytest.fixture
def folder(tmp_path):
    """A folder whose files the server gives only to signed requests."""
    (tmp_path / "private").mkdir()
    return tmp_path / "private"


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path) as running:
        yield running


@pytest.fixture
def other_server(tmp_path):
    """The server that a file of labels points to, which must hear nothing."""
    with serve(tmp_path) as running:
        yield running
        assert running.requests == []


def signed(server, name):
    return f"{server.url}/private/{name}?sig=SECRET"


def write_quarters(path):
    """Write the classes of TRUTH as four polygons in longitude and latitude."""
    corners = np.array([(0, 0), (24, 0), (0, 20), (24, 20)]) * (30, -30) + (fields.GRID.c, fields.GRID.f)
    boxes = [shapely.box(x, y - 20 * 30, x + 24 * 30, y) for x, y in corners]
    shapes = shapely.transform(
        boxes, lambda xy: np.column_stack(rasterio.warp.transform(fields.UTM, "EPSG:4326", *xy.T))
    )
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), [np.arange(1, 5)], ["class"], geometry_type="Polygon", crs="EPSG:4326"
    )


def pack(path, *files):
    with zipfile.ZipFile(path, "w") as archive:
        for file in files:
            archive.write(file, file.name)


def write_labels(path):
    match path.suffix:
        case ".tif" | ".png" | ".img":
            driver = {".tif": "GTiff", ".png": "PNG", ".img": "ENVI"}[path.suffix]
            fields.write_raster(path, TRUTH, driver=driver, nodata=255)
        case ".npy":
            np.save(path, TRUTH)
        case ".mat":
            savemat(path, {"gt": TRUTH})
        case ".zip":
            write_quarters(path.with_suffix(".shp"))
            pack(path, *(path.with_name(name) for name in SHAPEFILE))
        case _:
            write_quarters(path)
    return path


@pytest.mark.parametrize(
    "names",
    [
        ["a.tif"],
        ["a.png", "a.png.aux.xml"],
        ["a.img", "a.hdr", "a.img.aux.xml"],
        ["a.npy"],
        ["a.mat"],
        ["a.geojson"],
        ["a.gpkg"],
        ["a.zip"],
        SHAPEFILE,
    ],
    ids=lambda names: names[0],
)
def test_labels_are_the_same_from_a_path_and_a_signed_url_and_list_their_files(folder, server, names):
    local = read_labels(write_labels(folder / names[0]), META)
    remote = read_labels(signed(server, names[0]), META)
    assert local.classes.tolist() == remote.classes.tolist() == TRUTH.ravel().tolist()
    assert sorted(local.files) == sorted(str(folder / name) for name in names)
    assert sorted(remote.files) == sorted(signed(server, name) for name in names)


@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.mat", "a.geojson", "a.gpkg", "a.zip"])
def test_labels_are_read_from_an_open_file(folder, name):
    with write_labels(folder / name).open("rb") as file:
        assert read_labels(file, META).classes.tolist() == TRUTH.ravel().tolist()


def test_a_remote_header_and_aux_xml_give_their_names_and_nodata(folder, server):
    with write_labels(folder / "a.img").with_suffix(".hdr").open("a") as header:
        header.write("class names = {Unclassified, grass, roof, soil, water}\n")
    assert read_labels(signed(server, "a.hdr"), META).names[4] == "water"
    fields.write_raster(folder / "b.tif", TRUTH)
    (folder / "b.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><NoDataValue>4</NoDataValue></PAMRasterBand></PAMDataset>'
    )
    assert set(read_labels(signed(server, "b.tif"), META).classes) == {1, 2, 3}


def test_a_zip_of_two_layers_asks_which(folder, server):
    pack(folder / "a.zip", write_labels(folder / "roofs.gpkg"), write_labels(folder / "ponds.geojson"))
    with pytest.raises(HsiAeError, match=r"layers of a\.zip: ponds, roofs"):
        read_labels(signed(server, "a.zip"), META)
    assert len(read_labels(signed(server, "a.zip"), META, field="roofs:class").pixels) == TRUTH.size


def test_a_busy_server_is_asked_again_and_no_message_shows_a_signature(folder, server):
    write_labels(folder / "a.gpkg")
    server.faults = [None, 503]
    assert len(read_labels(signed(server, "a.gpkg"), META).pixels) == TRUTH.size
    for name in ("b.tif", "b.gpkg", "b.geojson", "b.zip", "b.shp", "b.npy"):
        (folder / name).write_text("no labels")
        with pytest.raises(HsiAeError, match=name) as refusal:
            read_labels(signed(server, name), META)
        assert "SECRET" not in str(refusal.value)


def test_a_side_file_that_the_server_forbids_is_taken_as_missing(folder, server):
    class Bucket(Handler):
        def send_error(self, code, *arguments):
            super().send_error(403, *arguments)

    server.RequestHandlerClass = Bucket
    for name in ("a.tif", "a.shp"):
        write_labels(folder / name)
        (folder / "a.cpg").unlink(missing_ok=True)
        assert len(read_labels(signed(server, name), META).pixels) == TRUTH.size


@pytest.mark.parametrize("name", ["b.vrt", "b.tif", "b.png"])
def test_a_remote_vrt_cannot_read_a_local_raster(folder, server, name):
    rasterio.shutil.copy(write_labels(folder.parent / "secret.tif"), folder / name, driver="VRT")
    assert len(read_labels(folder / name, META).pixels) == TRUTH.size
    with pytest.raises(HsiAeError, match=r"the format that its name implies.*save it as a local file"):
        read_labels(signed(server, name), META)


@pytest.mark.parametrize("name", ["b.geojson", "b.gpkg", "b.shp", "b.kml", "b.zip"])
def test_a_remote_vrt_cannot_read_local_vectors(folder, server, name):
    secret = write_labels(folder.parent / "secret.gpkg")
    vrt = (
        f'<OGRVRTDataSource><OGRVRTLayer name="secret"><SrcDataSource>{secret}</SrcDataSource>'
        "</OGRVRTLayer></OGRVRTDataSource>"
    )
    path = folder / name.replace(".zip", ".shp")
    path.write_text(vrt)
    pack(folder / "b.zip", path)
    with pytest.raises(HsiAeError, match=r"cannot read b\.\w+: it is not|save it as a local file"):
        read_labels(signed(server, name), META)


def test_a_vrt_inside_valid_json_is_not_opened(folder, server):
    secret = write_labels(folder.parent / "secret.gpkg")
    vrt = (
        f"<OGRVRTDataSource><OGRVRTLayer name='secret'><SrcDataSource>{secret}</SrcDataSource>"
        "</OGRVRTLayer></OGRVRTDataSource>"
    )
    (folder / "b.geojson").write_text(json.dumps(vrt))
    with pytest.raises(HsiAeError, match="cannot read labels"):
        read_labels(signed(server, "b.geojson"), META)


@pytest.mark.parametrize("in_sidecar", [False, True])
def test_a_remote_raster_cannot_name_overviews_elsewhere(folder, server, other_server, in_sidecar):
    target = f"/vsicurl/{other_server.url}/overviews.tif"
    path = write_labels(folder / "a.tif")
    if in_sidecar:
        Path(f"{path}.aux.xml").write_text(
            f'<PAMDataset><Metadata domain="overviews"><MDI key="OVERVIEW_FILE">{target}</MDI></Metadata>'
            "</PAMDataset>"
        )
    else:
        with rasterio.open(path, "r+") as dataset:
            dataset.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=target)
    with pytest.raises(HsiAeError, match="names another file as its overviews"):
        read_labels(signed(server, "a.tif"), META)


def test_a_remote_mask_is_refused_and_not_ignored(folder, server):
    write_labels(folder / "a.tif")
    (folder / "a.tif.msk").write_text("<VRTDataset/>")
    with pytest.raises(HsiAeError, match=r"has a mask \(\.msk\)"):
        read_labels(signed(server, "a.tif"), META)


@pytest.mark.parametrize("kind", ["link", "URL"])
def test_remote_geojson_cannot_link_to_its_crs(folder, server, other_server, kind):
    crs = {"Type": kind, "properties": {"href": other_server.url, "url": other_server.url}}
    (folder / "a.json").write_text(json.dumps({"type": "FeatureCollection", "CRS": crs, "features": [POINT]}))
    with pytest.raises(HsiAeError, match="links to its CRS"):
        read_labels(signed(server, "a.json"), META)


def test_a_url_as_the_name_of_a_crs_is_not_fetched(folder, server, other_server):
    crs = {"type": "name", "properties": {"name": f"{other_server.url}/crs"}}
    (folder / "a.json").write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": [POINT]}))
    with pytest.raises(HsiAeError, match="labels no pixel"):
        read_labels(signed(server, "a.json"), META)
    write_labels(folder / "a.tif")
    (folder / "a.tif.aux.xml").write_text(f"<PAMDataset><SRS>{other_server.url}/crs</SRS></PAMDataset>")
    assert len(read_labels(signed(server, "a.tif"), META).pixels) == TRUTH.size


def test_a_remote_geopackage_cannot_have_a_table_that_reads_other_files(folder, server):
    with closing(sqlite3.connect(write_labels(folder / "a.gpkg"))) as database:
        database.executescript(
            "PRAGMA writable_schema = ON; INSERT INTO sqlite_master VALUES "
            "('table', 'b', 'b', 0, 'CREATE VIRTUAL TABLE b USING VirtualOGR(''secret.gpkg'')')"
        )
    with pytest.raises(HsiAeError, match="virtual table 'b'"):
        read_labels(signed(server, "a.gpkg"), META)
