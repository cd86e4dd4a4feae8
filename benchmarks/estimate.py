"""``estimate`` against real encodes: the bytes on disk, the time, and the share of the sources that it reads.

Name cases to run only those. With ``--sizes`` the times are left out, for a machine that has other work.
"""

import logging
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import rasterio

from benchmarks import scenes
from stac_hsi_ae import EncodeError, HsiAeError, encode, estimate
from stac_hsi_ae.sources.archives import archive_bytes

NODATA = -9999
GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 400_000, 0, -30, 5_800_000)}
# The arrays that a folder's file does not mark as its cube.
OPTIONS = {"hyperion-paris": {"variable": "HSim"}}


def write(path: Path, cube: np.ndarray, **options) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = cube.shape
    profile = {"driver": "GTiff", "count": count, "height": height, "width": width, "dtype": cube.dtype}
    with rasterio.open(path, "w", **profile, **GRID, **options) as file:
        file.write(cube)


def mixed(folder: Path) -> None:
    """Real deliveries of six sensors in five formats, with their stray files."""
    for name in (
        "aviris-ng",
        "emit-envi",
        "enmap-potsdam",
        "landsat5-tm",
        "neon-h5",
        "neon-plots",
        "salinas-a",
    ):
        shutil.copytree(scenes.path(name), folder / name)


def tiny_scenes(folder: Path) -> None:
    """300 plots of 8 to 24 pixels a side, cut from three real scenes."""
    rng = np.random.default_rng(1)
    cubes = [scenes.load(name)[::4] for name in ("sandiego", "jasper-ridge", "salinas-a")]
    for number in range(300):
        cube = cubes[rng.integers(len(cubes))]
        rows, columns = rng.integers(8, 25, 2)
        top, left = rng.integers(cube.shape[1] - rows), rng.integers(cube.shape[2] - columns)
        write(folder / f"plot-{number:03}.tif", cube[:, top : top + rows, left : left + columns])


def bordered_cube() -> np.ndarray:
    """A turned rectangle in a frame of nodata, 184 MB: Jasper Ridge mirrored, with noise that grows downwards."""
    height, width = 1300, 716
    ridge = scenes.load("jasper-ridge")[::2].astype(np.int16)
    cube = np.pad(ridge, ((0, 0), (0, height - 100), (0, width - 100)), mode="symmetric")
    rng = np.random.default_rng(2)
    deviations = np.linspace(3, 20, height, dtype=np.float32)[:, None]
    for band in cube:
        band += (deviations * rng.standard_normal(band.shape, np.float32)).astype(np.int16)
    rows, columns = np.ogrid[-height // 2 : height // 2, -width // 2 : width // 2]
    cube[:, (np.abs(columns + 0.22 * rows) > 230) | (np.abs(rows - 0.22 * columns) > 590)] = NODATA
    return cube


def large_strips(folder: Path) -> None:
    write(folder / "line.tif", bordered_cube(), nodata=NODATA, interleave="pixel")


def large_tiles(folder: Path) -> None:
    write(folder / "line.tif", bordered_cube(), nodata=NODATA, interleave="band", tiled=True)


MADE = {"mixed": mixed, "tiny-scenes": tiny_scenes, "large-strips": large_strips, "large-tiles": large_tiles}
# Every case runs in the default mode, and these in further ones.
MORE_MODES = {
    "enmap-potsdam": [{"lossless": True}, {"codes_only": True}],
    "tiny-scenes": [{"max_error": 30}],
    "large-strips": [{"lossless": True}, {"codes_only": True}],
    "large-tiles": [{"rmse": 30}],
}


def bytes_read() -> int:
    """The bytes that this process has read, on Linux. They include the temporary files of ``estimate``."""
    return int(Path("/proc/self/io").read_text().split()[1])


def rows(name: str, sources: Path, scratch: Path, has_times: bool) -> Iterator[str]:
    for mode in [{"noise": 0.5}, *MORE_MODES.get(name, [])]:
        options = mode | OPTIONS.get(name, {}) | {"progress": False}
        started, read_before = time.perf_counter(), bytes_read()
        try:
            expected = estimate(sources, **options)
        except HsiAeError:
            yield f"| {name} | nothing to encode |"
            return
        estimating, read = time.perf_counter() - started, bytes_read() - read_before
        started = time.perf_counter()
        with suppress(EncodeError):
            encode(sources, scratch / "archive", **options)
        encoding, real = time.perf_counter() - started, archive_bytes(scratch / "archive")
        shutil.rmtree(scratch / "archive")
        cells = [
            name,
            expected["mode"],
            f"{expected['scenes_sampled']} of {expected['scenes']}",
            f"{real:,}",
            f"{expected['archive_bytes'] / real - 1:+.1%}",
            f"{read / expected['source_bytes']:.0%}" if name in MADE else "",
        ]
        if has_times:
            cells += [f"{encoding:.1f}", f"{expected['seconds']:.1f}", f"{estimating:.1f}"]
        yield f"| {' | '.join(cells)} |"


def main(arguments: list[str]) -> None:
    logging.disable(logging.WARNING)
    has_times = "--sizes" not in arguments
    real = [path.name for path in scenes.files("*") if path.is_dir()]
    names = [name for name in arguments if name != "--sizes"] or [*real, *MADE]
    headings = ["Case", "Mode", "Scenes sampled", "Bytes on disk", "Estimate's error", "Read"]
    headings += ["Encode, s", "Predicted, s", "Estimate, s"] if has_times else []
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            if name in MADE:
                sources = Path(folder, "sources")
                MADE[name](sources)
            else:
                sources = scenes.path(name)
            for row in rows(name, sources, Path(folder), has_times):
                print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
