"""Writes the golden archive of a new format version: python -m tests.archive.golden.make

It holds one lossless product of a file in each format, beside those files. The archives of released versions are
never written again. That of version 1 has only three of the files.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from stac_hsi_ae import encode, index
from stac_hsi_ae.codec.container import FORMAT_VERSION
from tests.support import containers, missions, swaths, tiffs
from tests.support.scenes import counts, write_envi, write_source, write_tif

FOLDER = Path(__file__).parent
SAMPLES = counts(6, 18, 20).astype(np.int16)
TIME = "2020-05-24T10:00:00Z"
WRITERS = {
    "envi": lambda folder: write_envi(folder / "scene.img", SAMPLES, interleave="bil", big=True, offset=9),
    "gzip": lambda folder: containers.write_gzipped_envi(folder, SAMPLES, tail=b"trailing bytes"),
    "tiff": lambda folder: write_source(folder / "scene.tif", SAMPLES, range(450, 1000, 100)),
    "cog": lambda folder: tiffs.write_cog(folder / "scene.tif", SAMPLES, compress="deflate"),
    "jpeg2000": lambda folder: write_tif(
        folder / "scene.jp2", SAMPLES, driver="JP2OpenJPEG", reversible=True, quality=100
    ),
    "hdf5": lambda folder: containers.write_hdf5(
        folder, SAMPLES, chunks=(3, 9, 9), odd=False, compression="gzip"
    ),
    "netcdf": lambda folder: containers.write_classic(folder, SAMPLES, records="cube"),
    "matlab": lambda folder: containers.write_mat(folder, SAMPLES, compressed=True),
    "emit": lambda folder: swaths.write_emit(folder, swaths.numbered_swath()),
    "prisma": lambda folder: missions.write_prisma(folder / "PRS_L2D_STD_20200524.he5", "L2D"),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sources = Path(name, "sources")
        for kind, write in WRITERS.items():
            (sources / kind).mkdir(parents=True)
            write(sources / kind)
        result = encode(sources, Path(name, "archive"), lossless=True, datetime=TIME)
        assert len(result.items) == len(WRITERS)
        for item in map(Path, result.items):  # They name their sources, by paths of this computer.
            item.write_text(item.read_text().replace(name, "/data"))
        index(Path(name, "archive"))
        shutil.copytree(name, FOLDER / f"v{FORMAT_VERSION}", ignore=shutil.ignore_patterns(".lock"))
