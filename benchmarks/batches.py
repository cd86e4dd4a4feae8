"""The whole ``encode`` command on 500 small scenes, beside GDAL compressing each one without loss."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil

from benchmarks.scenes import load

SIDE = 32


def write_scenes(folder: Path, count: int) -> list[Path]:
    """Windows of Indian Pines, each in a place of its own."""
    cube, rng = load("indian-pines"), np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        top, left = rng.integers(cube.shape[1] - SIDE, size=2)
        grid = {"crs": "EPSG:32616", "transform": rasterio.Affine(20, 0, 5e5 + 640 * number, 0, -20, 45e5)}
        with rasterio.open(
            folder / f"{number}.tif", "w", "GTiff", SIDE, SIDE, len(cube), dtype=cube.dtype, **grid
        ) as file:
            file.write(cube[:, top : top + SIDE, left : left + SIDE])
    return sorted(folder.iterdir())


def report(name: str, began: float, folder: Path) -> None:
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"{name:32} {time.perf_counter() - began:6.1f} s {size / 1e6:7.1f} MB in the folder", flush=True)


def main(count: int = 500) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sources, output, peer = (Path(scratch, name) for name in ("sources", "output", "peer"))
        paths = write_scenes(sources, count)
        encode = [sys.executable, "-m", "stac_hsi_ae", "encode", "--lossless", "-o"]
        subprocess.run([*encode, Path(scratch, "compiled"), paths[0]], check=True, capture_output=True)
        for name in ("encode --lossless", "the same again, all skipped"):
            began = time.perf_counter()
            subprocess.run([*encode, output, sources], check=True, stdout=subprocess.DEVNULL)
            report(name, began, output)
        peer.mkdir()
        began = time.perf_counter()
        for path in paths:
            options = {"compress": "zstd", "predictor": 2, "num_threads": "all_cpus"}
            rasterio.shutil.copy(path, peer / path.name, driver="GTiff", **options)
        report("GeoTIFF with ZSTD, no catalogue", began, peer)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
