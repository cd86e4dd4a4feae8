"""The files that make up a raster, and which of them hold its samples."""

import os
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.metadata import BAND_FIRST

# The ``CubeFile.variable`` of an .ovr file, which holds the cube's overviews and not the cube.
OVERVIEWS = "overviews"
# That of a TIFF that has one page a band.
PAGES = "pages"

# The formats of ``CubeFile`` by GDAL's driver.
_FORMATS = {"GTiff": "tiff", "JP2OpenJPEG": "jpeg2000"}
# GDAL lists a world file only if the raster has no grid of its own, and a projection only for some formats.
_PLACING_SUFFIXES = (".tfw", ".tifw", ".j2w", ".wld", ".prj")
# The axes of each layout that an ESRI header may name.
_ESRI_ORDERS = {"BSQ": BAND_FIRST, "BIL": ("row", "band", "column"), "BIP": ("row", "column", "band")}
_ESRI_BIG_ENDIAN = {"I": False, "LSBFIRST": False, "M": True, "MSBFIRST": True}
_ESRI_LAYOUT_KEYS = (
    "LAYOUT",
    "BYTEORDER",
    "NBITS",
    "SKIPBYTES",
    "BANDGAPBYTES",
    "BANDROWBYTES",
    "TOTALROWBYTES",
)


def local_files(href: str, dataset: DatasetReader) -> list[str]:
    """List a local raster's own file, and after it each sidecar."""
    files = [href, *filter(os.path.isfile, dataset.files[1:])]
    stem = os.path.splitext(href)[0]
    for suffix in _PLACING_SUFFIXES:
        found = [name for name in (stem + suffix, stem + suffix.upper()) if os.path.isfile(name)]
        # Some file systems find one file under both spellings.
        if found and not any(os.path.samefile(found[0], file) for file in files):
            files.append(found[0])
    return files


def cube_files(dataset: DatasetReader, files: list[str]) -> list[CubeFile]:
    """Describe those of a raster's files that hold its samples or its overviews."""
    href, bands = files[0], tuple(range(dataset.count))
    cube = _esri_cube(dataset, files) if dataset.driver == "EHdr" else None
    if dataset.driver in _FORMATS:
        cube = CubeFile(href, _FORMATS[dataset.driver], bands)
    if cube is None:
        # Any of several files may hold the samples, as those that a VRT names do. They are no sidecars to keep.
        return [CubeFile(href, dataset.driver, bands)] if len(files) == 1 else []
    overviews = [file for file in files if file.lower() == f"{href}.ovr".lower()]
    return [cube, *(CubeFile(file, "tiff", bands, variable=OVERVIEWS) for file in overviews)]


def _esri_cube(dataset: DatasetReader, files: list[str]) -> CubeFile | None:
    """Describe an ESRI .bil, .bip or .bsq file, if its header plainly says that the samples lie in one run."""
    headers = [file for file in files[1:] if file.lower().endswith(".hdr")]
    if len(headers) != 1:
        return None
    lines = [line.split() for line in Path(headers[0]).read_text("latin-1").upper().splitlines()]
    entries = [(words[0], " ".join(words[1:])) for words in lines if words and words[0] in _ESRI_LAYOUT_KEYS]
    header = dict(entries)
    itemsize = np.dtype(dataset.dtypes[0]).itemsize
    row_bytes = dataset.width * itemsize
    layout, skip = header.get("LAYOUT", "BIL"), header.get("SKIPBYTES", "0")
    byte_order = header.get("BYTEORDER", "I" if itemsize == 1 else "")
    is_plain = (
        len(header) == len(entries)
        and layout in _ESRI_ORDERS
        and byte_order in _ESRI_BIG_ENDIAN
        and header.get("NBITS") == str(8 * itemsize)
        and header.get("BANDGAPBYTES", "0") == "0"
        and header.get("BANDROWBYTES") in (None, str(row_bytes))
        and header.get("TOTALROWBYTES") in (None, str(row_bytes), str(row_bytes * dataset.count))
        and skip.isdecimal()
        and int(skip) + dataset.count * dataset.height * row_bytes <= os.path.getsize(files[0])
    )
    if not is_plain:
        return None
    bands = tuple(range(dataset.count))
    return CubeFile(
        files[0],
        "raw",
        bands,
        _ESRI_ORDERS[layout],
        offset=int(skip),
        is_big_endian=_ESRI_BIG_ENDIAN[byte_order],
    )
