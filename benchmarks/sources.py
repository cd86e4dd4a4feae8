"""Reading each layout of the paper-size scene, and writing each output format, beside plain file I/O.

Each row runs in a process of its own, on all cores, with the file in the page cache. Writes include the
flush to disk.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import rasterio.shutil
from rasterio.windows import Window

from benchmarks.scenes import SCRATCH, paper_size
from stac_hsi_ae import storage
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.scene.writers import write_scene

MAX_MEGABYTES = 1000
PIECE = 16 << 20
FAST_ZSTD = {"compress": "zstd", "zstd_level": 1}
TIFFS = {
    "tiles, by band": {"tiled": True, "interleave": "band"},
    "strips, by band": {"interleave": "band"},
    "strips, by pixel": {"interleave": "pixel"},
    "ZSTD tiles of 256, by pixel": {"tiled": True, "interleave": "pixel", **FAST_ZSTD},
    "ZSTD tiles of 512, by pixel": {
        "tiled": True,
        "blockxsize": 512,
        "blockysize": 512,
        "interleave": "pixel",
        **FAST_ZSTD,
    },
    "ZSTD, one strip a band": {"interleave": "band", "blockysize": 2678, **FAST_ZSTD},
}


def make_tiff(options, path):
    rasterio.shutil.copy(paper_size(), path, driver="GTiff", **options)


def make_raw(path):
    write_scene(open_file(paper_size()), path)


def make_emit(path):
    import h5py

    scene = open_file(paper_size())
    bands, *grid = scene.shape
    with h5py.File(path, "w") as file:
        cube = file.create_dataset("radiance", (*grid, bands), scene.meta.dtype)
        file["wavelengths"] = range(400, 400 + bands)
        for window in scene.chunks():
            cube[window.toslices()] = scene.read(window).transpose(1, 2, 0)


SOURCES = {
    **{f"GeoTIFF, {name}": ("x.tif", partial(make_tiff, options)) for name, options in TIFFS.items()},
    **{f"ENVI, {name.upper()}": (f"x.{name}", make_raw) for name in ("bsq", "bil", "bip")},
    "HDF5, (row, column, band)": ("x.h5", make_emit),
}


class Repeated(Scene):
    """One block over and over, so that only the writing is timed."""

    def __init__(self, scene):
        super().__init__(scene.meta)
        self.block = scene.read(Window(0, 0, scene.meta.width, 64))

    def _read(self, window, bands):
        return self.block[:, : window.height, : window.width]


def read_plainly(path):
    buffer = bytearray(PIECE)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def read(path):
    scene = open_file(path)
    list(map_threads(lambda window: scene.read(window).size, scene.chunks()))


def write_plainly(path):
    piece = os.urandom(PIECE // 16) * 16
    with open(path, "wb", buffering=0) as file:
        for _ in range(open_file(paper_size()).meta.nbytes // PIECE):
            file.write(piece)
        os.fsync(file.fileno())


def write(path):
    with storage.staged(path, overwrite=True) as staged:
        write_scene(Repeated(open_file(paper_size())), staged)


def make(path, name):
    SOURCES[name][1](path)


def run(action, *arguments):
    command = [sys.executable, "-m", __spec__.name, action.__name__, *map(str, arguments)]
    seconds, megabytes = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
    return float(seconds), int(megabytes)


def row(label, action, path):
    seconds, megabytes = min(run(action, path) for _ in range(3))
    print(f"| {label} | {seconds:.2f} | {megabytes} |", flush=True)
    return megabytes


def main():
    print("| Task | Seconds | Peak MB |\n|---|---|---|")
    peaks = [row("Read the file's bytes", read_plainly, paper_size())]
    for name, (file, _) in SOURCES.items():
        with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
            run(make, Path(folder, file), name)
            peaks.append(row(f"Read {name}", read, Path(folder, file)))
    outputs = {
        "as many bytes": "x",
        "GeoTIFF": "x.tif",
        "ENVI, BSQ": "x.bsq",
        "ENVI, BIP": "x.bip",
        ".npy": "x.npy",
    }
    for name, file in outputs.items():
        with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
            peaks.append(row(f"Write {name}", write_plainly if file == "x" else write, Path(folder, file)))
    if max(peaks) > MAX_MEGABYTES:
        sys.exit(f"the target is under {MAX_MEGABYTES} MB")


if __name__ == "__main__" and len(sys.argv) > 1:
    start = time.perf_counter()
    globals()[sys.argv[1]](*sys.argv[2:])
    print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
elif __name__ == "__main__":
    main()
