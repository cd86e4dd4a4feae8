"""Files of labels or points, made ready for GDAL.

GDAL opens a local file as it is. Any other is first copied through ``storage``, with its side files. Many
formats can name further files or servers, which GDAL would then open, so a copy must be in one of a few
formats and is refused if it holds such a reference.
"""

import json
import os
import re
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import NoReturn
from urllib.parse import quote

from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.side_files import find_side_files
from stac_hsi_ae.scene.discovery.names import header_of, may_hold_samples, samples_of
from stac_hsi_ae.scene.formats.gdal.dataset import open_dataset
from stac_hsi_ae.storage.paths import without_device

VECTOR_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".fgb", ".kml", ".gml", ".zip")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
# A small zip file can unpack to any size. This is the most that one part of a shapefile can hold.
MAX_UNPACKED_BYTES = 2 << 30

# The vector formats that a copy may have, and the side files that GDAL reads with a format.
_COPIED_VECTOR_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp")
_VECTOR_SIDE_SUFFIXES = {".shp": (".shx", ".dbf", ".prj", ".cpg"), ".gml": (".xsd", ".gfs")}
# The driver and the world file of a copied raster. Any other is ENVI if it has a header, and else GeoTIFF.
_RASTER_FORMATS = {".png": ("PNG", ".pgw"), ".jp2": ("JP2OpenJPEG", ".j2w")}

_SHAPEFILE_SIGNATURE = b"\x00\x00\x27\x0a"
_SQLITE_SIGNATURE = b"SQLite format 3\x00"
# What a GeoPackage needs. A view or another kind of virtual table could read other files.
_PLAIN_SQL = re.compile(
    r'CREATE (TABLE|INDEX|UNIQUE INDEX|TRIGGER|VIRTUAL TABLE ("[^"]*"|\w+) USING rtree)\b', re.I
)


@contextmanager
def open_raster(href: str) -> Iterator[tuple[DatasetReader, tuple[str, ...]]]:
    """Open a raster, or the one that an ENVI header describes. Yield it, and the files that it is read from."""
    if storage.file_name(href).lower().endswith(".hdr"):
        href = samples_of(href)
    if not storage.is_remote(href):
        with open_dataset(Path(href)) as dataset:
            yield dataset, tuple(dataset.files)
        return
    name = PurePosixPath(storage.file_name(href))
    if find_side_files(href, [f"{name}.msk"]):
        _refuse(name.name, "has a mask (.msk), which GDAL would open in any format")
    header = header_of(href) if may_hold_samples(name.name) else None
    if header:
        driver, side_name = "ENVI", storage.file_name(header)
    else:
        driver, world_suffix = _RASTER_FORMATS.get(name.suffix.lower(), ("GTiff", ".tfw"))
        side_name = name.stem + world_suffix
    side_files = find_side_files(href, [side_name, f"{name}.aux.xml"])
    with storage.local_copy(href, [storage.file_name(file) for file in side_files]) as path:
        try:
            dataset = open_dataset(path, driver=driver)
        except RasterioIOError as error:
            reason = str(error).replace(str(path), name.name).rstrip(".")
            _refuse(name.name, f"cannot be read as {driver}, the format that its name implies: {reason}")
        with dataset:
            if dataset.tags(ns="OVERVIEWS"):
                _refuse(name.name, "names another file as its overviews")
            yield dataset, (href, *side_files)


@contextmanager
def vector_datasets(href: str) -> Iterator[tuple[list[str], tuple[str, ...]]]:
    """Yield the names under which pyogrio opens a vector file's datasets, and the files that they are read from."""
    name = PurePosixPath(storage.file_name(href))
    suffix = name.suffix.lower()
    if storage.is_remote(href) and suffix not in (*_COPIED_VECTOR_SUFFIXES, ".zip"):
        _refuse(name.name, "is not GeoJSON, a GeoPackage, a shapefile or a zip file of these")
    side_files = []
    for side_suffix in _VECTOR_SIDE_SUFFIXES.get(suffix, ()):
        # GDAL tries both cases, whatever that of the main file is.
        lower, upper = name.stem + side_suffix, name.stem + side_suffix.upper()
        side_files += find_side_files(href, [lower]) or find_side_files(href, [upper])
    files = (href, *side_files)
    if not storage.is_remote(href):
        yield [href], files
        return
    with (
        storage.local_copy(href, [storage.file_name(file) for file in side_files]) as path,
        tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder,
    ):
        paths = _unzip(path, Path(folder)) if suffix == ".zip" else [path]
        yield [_checked_dataset(each) for each in paths], files


def _unzip(archive_path: Path, folder: Path) -> list[Path]:
    """Unpack the vector files of a zip file into one folder, and list their main files."""
    wanted = (*_COPIED_VECTOR_SUFFIXES, *_VECTOR_SIDE_SUFFIXES[".shp"])
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = [each for each in archive.infolist() if each.filename.lower().endswith(wanted)]
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                _refuse(archive_path.name, f"unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
            for member in members:
                # pyogrio and GDAL give a meaning to characters such as "!" and ":" in a path.
                name = without_device(re.sub(r"[^\w .()-]", "_", PurePosixPath(member.filename).name))
                if not name.startswith("."):  # macOS adds a hidden file for each
                    with archive.open(member) as packed, open(folder / name, "xb") as unpacked:
                        shutil.copyfileobj(packed, unpacked)
    except FileExistsError:
        _refuse(archive_path.name, f"holds two files named {name}")
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise HsiAeError(f"cannot read {archive_path.name}: {error}") from None
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in _COPIED_VECTOR_SUFFIXES)
    # A .json file beside another vector file is more likely its metadata than GeoJSON.
    paths = [path for path in paths if path.suffix.lower() != ".json"] or paths
    if not paths:
        _refuse(archive_path.name, "holds no GeoJSON, GeoPackage or shapefile")
    return paths


def _checked_dataset(path: Path) -> str:
    """Check a copied vector file, and give a name for it that only the driver of its format will open.

    GDAL chooses a driver by content. Both signatures hold a zero byte, at which it stops looking for text
    such as a VRT's. GeoJSON has no signature, so its driver is named.
    """
    suffix = path.suffix.lower()
    if suffix in (".geojson", ".json"):
        _check_geojson(path)
        return f"GeoJSON:{path}"
    signature = _SHAPEFILE_SIGNATURE if suffix == ".shp" else _SQLITE_SIGNATURE
    if storage.read_bytes(path, 0, len(signature)) != signature:
        raise HsiAeError(f"cannot read {path.name}: it is not a {suffix} file")
    if suffix == ".gpkg":
        _check_geopackage(path)
    return str(path)


def _check_geojson(path: Path) -> None:
    def check_object(members: list[tuple[str, object]]) -> None:
        # GDAL downloads a CRS such as {"type": "link", "properties": {"href": ...}}. It reads keys in any
        # case and only as far as a zero byte, so their beginnings are compared.
        has_properties = any(key.lower().startswith("properties") for key, _ in members)
        types = [str(value).lower() for key, value in members if key.lower().startswith("type")]
        if has_properties and any(each.startswith(("link", "url")) for each in types):
            _refuse(path.name, "links to its CRS")

    try:
        json.loads(path.read_bytes(), object_pairs_hook=check_object)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HsiAeError(f"cannot read {path.name}: it is not JSON: {error}") from None


def _check_geopackage(path: Path) -> None:
    try:
        with closing(
            sqlite3.connect(f"file:{quote(os.fsencode(path.absolute()))}?immutable=1", uri=True)
        ) as database:
            schema = database.execute("SELECT name, sql FROM sqlite_master WHERE sql NOT NULL").fetchall()
    except sqlite3.Error as error:
        raise HsiAeError(f"cannot read {path.name}: {error}") from None
    for name, sql in schema:
        if not _PLAIN_SQL.match(str(sql)):
            _refuse(path.name, f"has the view or virtual table {name!r}")


def _refuse(name: str, reason: str) -> NoReturn:
    raise HsiAeError(f"{name} {reason}; if you trust it, save it as a local file and pass that path")
