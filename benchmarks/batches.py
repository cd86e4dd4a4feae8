"""The whole ``encode`` command on many small scenes.

``python -m benchmarks.batches`` times it beside GDAL compressing each scene without loss, and
``python -m benchmarks.batches memory`` gives its peak memory for ten times as many sources.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil

from benchmarks.commands import OURS, timed
from benchmarks.scenes import load
from stac_hsi_ae.engine.cores import thread_count

TIMED_SCENES = 500
TIMED_SIDE = 32  # pixels
MEMORY_SCENES = (300, 3000)
MEMORY_SIDE = 8  # pixels; what a run keeps of a source depends on its bands, and not on its pixels
ENCODE = (OURS, "encode", "--lossless", "-o")


def write_scenes(folder: Path, count: int, side: int) -> list[Path]:
    """Write windows of Indian Pines, each in a place of its own."""
    cube, rng = load("indian-pines"), np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        top, left = rng.integers(cube.shape[1] - side, size=2)
        transform = rasterio.Affine(20, 0, 5e5 + 640 * (number % 500), 0, -20, 45e5 + 640 * (number // 500))
        profile = {"dtype": cube.dtype, "crs": "EPSG:32616", "transform": transform}
        with rasterio.open(folder / f"{number}.tif", "w", "GTiff", side, side, len(cube), **profile) as file:
            file.write(cube[:, top : top + side, left : left + side])
    return sorted(folder.iterdir())


def to_zstd(folder: Path, threads: int, path: Path) -> None:
    """Compress one scene with GDAL."""
    rasterio.shutil.copy(path, folder / path.name, "GTiff", compress="zstd", predictor=2, num_threads=threads)


@contextmanager
def reporting(name: str, folder: Path) -> Iterator[None]:
    """Print the time of a block, its CPU time in all processes, and the size of the folder that it filled."""
    folder.mkdir(exist_ok=True)
    before = os.times()
    yield
    *cpu_seconds, seconds = np.subtract(os.times(), before)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"{name:36} {seconds:6.1f} s {sum(cpu_seconds):6.1f} s of CPU {size / 1e6:7.1f} MB", flush=True)


def times(scratch: Path) -> None:
    """Time a first run and a rerun, and then GDAL with threads and with processes."""
    paths, cores = write_scenes(scratch / "sources", TIMED_SCENES, TIMED_SIDE), thread_count()
    timed(*ENCODE, scratch / "compiled", *paths[:4])
    for name in ("encode --lossless", "the same again, all skipped"):
        with reporting(name, scratch / "archive"):
            timed(*ENCODE, scratch / "archive", scratch / "sources")
    with (
        reporting("GDAL, a process for each core", scratch / "processes"),
        ProcessPoolExecutor(cores) as pool,
    ):
        list(pool.map(partial(to_zstd, scratch / "processes", 1), paths, chunksize=10))
    with reporting("GDAL, one file after another", scratch / "threads"):
        for path in paths:
            to_zstd(scratch / "threads", cores, path)


def memory(scratch: Path) -> None:
    """Measure the peak memory of the command's largest process."""
    for count in MEMORY_SCENES:
        sources = scratch / f"sources-{count}"
        paths = write_scenes(sources, count, MEMORY_SIDE)
        timed(*ENCODE, scratch / f"compiled-{count}", *paths[:4])
        cost = timed(*ENCODE, scratch / f"archive-{count}", sources)
        print(f"{count:6,} sources {cost.megabytes:5} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_folder:
        (memory if sys.argv[1:] == ["memory"] else times)(Path(scratch_folder))
