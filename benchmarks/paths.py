"""Each feature through each interface, on inputs that nothing was tuned on: python -m benchmarks.paths [TABLE...]

The tables are inputs, features and interfaces. Every figure is a whole process, start-up included.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from benchmarks import scenes
from benchmarks.commands import BIN, OURS, peer, timed

GRID = {"crs": "EPSG:32616", "transform": rasterio.Affine(20, 0, 500_000, 0, -20, 4_500_000)}
TILED = {"tiled": True, "interleave": "band"}
COG_LIKE = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "zstd", "zstd_level": 1}
READ = """
import rasterio, sys
with rasterio.open(sys.argv[1]) as source:
    for row in range(0, source.height, 256):
        source.read(window=((row, row + 256), (0, source.width)))
"""


def write(path, cube, **options):
    count, height, width = cube.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=cube.dtype, **GRID, **options
    ) as target:
        target.write(cube)


def part(rows, bands=None):
    with rasterio.open(scenes.paper_size()) as source:
        return source.read(bands, window=Window(0, 0, source.width, rows))


def noisy(cube):
    return cube + np.random.default_rng(0).integers(0, 20, cube.shape, np.uint16)


def true_floats():
    cube = part(512)
    return (cube + np.random.default_rng(0).random(cube.shape, np.float32)) / np.float32(10_000)


def half_nodata():
    cube = part(1024)
    cube[:, np.add.outer(np.arange(1024) // 4, np.arange(614)) % 614 < 307] = 0
    return cube


# Each: the cube, its bound, and how the file is laid out.
INPUTS = {
    "tiny": (lambda: scenes.load("indian-pines")[:, :32, :32], 10, {}),
    "Indian Pines": (lambda: scenes.load("indian-pines"), 10, {}),
    "6 bands": (lambda: noisy(np.tile(part(2678, [10, 20, 30, 50, 120, 180]), 8)), 10, TILED),
    "426 bands": (lambda: noisy(part(512)[np.arange(426) * 220 // 426]), 10, TILED),
    "true floats": (true_floats, 0.001, TILED),
    "half nodata": (half_nodata, 10, {"nodata": 0, **TILED}),
    "strips by band": (lambda: part(1024), 10, {"interleave": "band"}),
    "strips by pixel": (lambda: part(1024), 10, {"interleave": "pixel"}),
    "ZSTD tiles of 512 by pixel": (lambda: part(1024), 10, COG_LIKE),
}


def source(name):
    path = scenes.paper_size() if name == "paper size" else scenes.SCRATCH / f"{name.replace(' ', '-')}.tif"
    if not path.exists():
        # In another process, whose memory would otherwise count as that of the commands forked from this one.
        timed(sys.executable, "-m", __spec__.name, "make", name, path)
    return path


def make(name, path):
    cube, _, options = INPUTS[name]
    write(path, cube(), **options)


def row(*cells):
    print(
        "|",
        " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def head(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def inputs(folder):
    head("Input", "MB", "Encode", "SZ3", "Decode", "SZ3", "Peak MB")
    for name, (_, bound, _) in INPUTS.items():
        path, ours, theirs, output = source(name), folder / name, folder / f"{name}.sz3", folder / "out.tif"
        costs = [
            timed(OURS, "encode", path, "-o", ours, "--max-error", bound),
            peer("sz3", "encode", path, theirs, bound),
            timed(OURS, "decode", ours, "-o", output, "--overwrite"),
            peer("sz3", "decode", theirs, output),
        ]
        megabytes = max(costs[0].megabytes, costs[2].megabytes)
        row(name, round(path.stat().st_size / 1e6), *(cost.seconds for cost in costs), megabytes)


def points_in(path, folder):
    """The options that name 100 random points in a scene."""
    with rasterio.open(path) as scene:
        places = np.random.default_rng(0).uniform(scene.bounds[:2], scene.bounds[2:], (100, 2))
    table = folder / f"{path.stem}-points.csv"
    np.savetxt(table, places, "%.1f", ",", header="x,y", comments="")
    return "--points", table, "--points-crs", GRID["crs"]


def features(folder):
    names = ("tiny", "Indian Pines", "paper size")
    head("Seconds", *names)
    rows = {}
    for name in names:
        path, archive, output = source(name), folder / name, folder / f"{name}.tif"
        commands = {
            "read the source with rasterio": (sys.executable, "-c", READ, path),
            "`encode`": (OURS, "encode", path, "-o", archive),
            **{
                f"`encode {' '.join(mode)}`": (OURS, "encode", path, "-o", f"{archive}{mode[0]}", *mode)
                for mode in (["--lossless"], ["--rmse", "30"], ["--codes-only"])
            },
            "`decode`": (OURS, "decode", archive, "-o", output),
            "`decode`, a window of 16 x 16": (
                OURS,
                "decode",
                archive,
                "-o",
                f"{output}.npy",
                "--window",
                0,
                0,
                16,
                16,
            ),
            "`decode -o x.vrt`": (OURS, "decode", archive, "-o", f"{output}.vrt"),
            **{
                f"`decode -o x.{suffix}`": (OURS, "decode", archive, "-o", f"{output}.{suffix}")
                for suffix in ("nc", "zarr", "png")
            },
            "`detect --method rx`": (OURS, "detect", archive, "--method", "rx", "-o", f"{output}-rx.tif"),
            "`similar`": (OURS, "similar", archive, "--pixel", path.stem, 10, 10, "-o", f"{output}.geojson"),
            "`extract`, 100 points": (
                OURS,
                "extract",
                archive,
                *points_in(path, folder),
                "-o",
                f"{output}.csv",
            ),
            "`info`": (OURS, "info", archive),
            "`verify`": (OURS, "verify", archive),
            "`evaluate`": (OURS, "evaluate", archive),
        }
        for label, command in commands.items():
            rows.setdefault(label, []).append(timed(*command).seconds)
    for label, seconds in rows.items():
        row(label, *seconds)
    helps = (
        min(timed(*command).seconds for _ in range(5))
        for command in ((OURS, "--help"), (BIN / "rio", "--version"))
    )
    print("\n`--help` takes {:.2f} s, and `rio --version` {:.2f} s.".format(*helps))


def interfaces(folder):
    names = ("tiny", "Indian Pines", "paper size")
    head("Seconds", *names)
    python = (sys.executable, "-c")
    os.environ.update(MLFLOW_TRACKING_URI=f"sqlite:///{folder}/mlflow.db", MLFLOW_DISABLE_TELEMETRY="true")
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}")
    rows = {}
    for name in names:
        path, archive = source(name), folder / f"{name}-python"
        item = f"{archive}/{path.stem}/{path.stem}.json"
        commands = {
            "Python `encode`": (*python, f"import stac_hsi_ae as s; s.encode('{path}', '{archive}')"),
            "Python `decode` to an array": (*python, f"import stac_hsi_ae as s; s.decode('{item}')"),
            "xarray `load`": (
                *python,
                f"import xarray; xarray.open_dataset('{item}', engine='stac_hsi_ae', mask_and_scale=False).load()",
            ),
            "`open_archive`, the mean of all": (
                *python,
                f"import stac_hsi_ae as s; s.open_archive('{archive}').mean().compute()",
            ),
            "`rio hsi-ae decode`": (BIN / "rio", "hsi-ae", "decode", item, "-o", f"{archive}.tif"),
            "`encode --master local[2]`": (
                OURS,
                "encode",
                path,
                "-o",
                f"{archive}-spark",
                "--master",
                "local[2]",
            ),
            "`mlflow run`": (
                BIN / "mlflow",
                "run",
                Path(__file__).parents[1],
                "--env-manager",
                "local",
                "-P",
                f"source={path}",
                "-P",
                f"output={archive}-mlflow",
            ),
        }
        for label, command in commands.items():
            rows.setdefault(label, []).append(timed(*command, cwd=folder).seconds)
    for label, seconds in rows.items():
        row(label, *seconds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["make"]:
        make(*sys.argv[2:])
    else:
        for table in sys.argv[1:] or ("inputs", "features", "interfaces"):
            with tempfile.TemporaryDirectory(dir=scenes.paper_size().parent) as name:
                {"inputs": inputs, "features": features, "interfaces": interfaces}[table](Path(name))
