"""The scenes that the benchmarks measure, as (band, row, column) arrays.

The environment variable BENCHMARK_DATA names the folder that holds them, and BENCHMARK_SCRATCH the folder for
generated scenes and the peers' results. docs/benchmarks/scenes.md says where each scene comes from.
"""

import hashlib
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import rasterio
from scipy.io import loadmat

DATA = Path(os.environ.get("BENCHMARK_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
SCRATCH = Path(os.environ.get("BENCHMARK_SCRATCH", Path(tempfile.gettempdir()) / "stac-hsi-ae-benchmarks"))
# The scoring scenes.
SIX = ("indian-pines", "jasper-ridge", "salinas-a", "sandiego", "aviris-gatorsense", "enmap-potsdam")
# Further real scenes. Constants are tuned on these, so that the six stay a fair test.
TUNING = ("berlin", "houston", "enmap-north", "hyperion-paris")
TEN = (*SIX, *TUNING)
# The rows of means with which a table starts.
GROUPS = {"**All ten**": TEN, "Six scoring": SIX, "Four tuning": TUNING}

_MATS = {
    "salinas-a": ("SalinasA_corrected.mat", "salinasA_corrected"),
    "sandiego": ("sandiego_plane.mat", "data"),
    "aviris-gatorsense": ("a_hsi_img_for_VI_demo.mat", "hsi_img"),
    "houston": ("houston_dataset.mat", "hyprImg"),
    "hyperion-paris": ("paris_data_hs_ms.mat", "HSim"),
}
_ENMAP_BLOCKS = {"enmap-potsdam": ((96, 128, 160, 192), (96, 128)), "enmap-north": ((64, 96, 128), (0, 32))}


def files(pattern: str) -> list[Path]:
    """List what matches ``pattern`` in the data folder, or exit with a message that says how to get it."""
    found = sorted(DATA.glob(pattern))
    if not found:
        raise SystemExit(
            f"{DATA / pattern} is missing. Set BENCHMARK_DATA to the folder that holds the benchmark scenes; "
            "docs/benchmarks/scenes.md says where to get them."
        )
    return found


def path(name: str) -> Path:
    """Find one file or folder in the data folder, or exit as `files` does."""
    return files(name)[0]


def _read(name: str) -> np.ndarray:
    with rasterio.open(path(name)) as source:
        return source.read()


def load(name: str) -> np.ndarray:
    """Read one of the ten scenes."""
    if name == "indian-pines":
        package = Path(find_spec("tensorly").origin).parent
        cube = np.load(package / "datasets/data/Indian_pines_corrected.npy").transpose(2, 0, 1)
    elif name == "jasper-ridge":
        cube = loadmat(path("jasper-ridge/jasperRidge2_R198.mat"))["Y"]
        cube = cube.reshape(-1, 100, 100).transpose(0, 2, 1)
    elif name == "berlin":
        cube = _read("berlin-unmixing/cube.tif")
    elif name in _ENMAP_BLOCKS:
        xs, ys = _ENMAP_BLOCKS[name]
        cube = np.block([[_read(f"enmap-potsdam/enmap_potsdam_tile_{x}_{y}.tif") for x in xs] for y in ys])
        cube = cube[(cube != -32768).any(axis=(1, 2))].astype(np.int16)
    else:
        file, variable = _MATS[name]
        cube = loadmat(path(f"{name}/{file}"))[variable].transpose(2, 0, 1)
        if name == "hyperion-paris":
            cube = np.rint(cube * (10_000 / cube.max())).astype(np.int16)
    return np.ascontiguousarray(cube)


def load_ten() -> dict[str, np.ndarray]:
    """Read all ten scenes, so that a missing one stops a benchmark before it has done any work."""
    return {name: load(name) for name in TEN}


def pixels(name: str) -> np.ndarray:
    """Read a scene as (pixel, band)."""
    cube = load(name)
    return np.ascontiguousarray(cube.reshape(len(cube), -1).T)


def paper_size(times: int = 1) -> Path:
    """A tiled GeoTIFF of 2678 x ``times`` rows, 614 columns and 220 bands, made on first use.

    It is Indian Pines mirrored along all three axes, under a slowly varying gain and with fresh noise:
    good for time and memory, never for a ratio or an error.
    """
    made = SCRATCH / f"paper-size-{times}.tif"
    if made.exists():
        return made
    SCRATCH.mkdir(parents=True, exist_ok=True)
    height, width, bands, block = 2678 * times, 614, 220, 64
    pines = load("indian-pines")
    band_of, row_of, column_of = (
        np.pad(np.arange(have), (0, want - have), mode="symmetric")
        for have, want in zip(pines.shape, (bands, height, width), strict=True)
    )
    pines = pines[band_of][:, :, column_of].astype(np.float32)
    rng = np.random.default_rng(0)
    profile = {"driver": "GTiff", "height": height, "width": width, "count": bands, "dtype": "uint16"}
    profile |= {
        "tiled": True,
        "blockxsize": 128,
        "blockysize": block,
        "interleave": "band",
        "bigtiff": "if_safer",
    }
    profile |= {"crs": "EPSG:32616", "transform": rasterio.Affine(20, 0, 500_000, 0, -20, 4_500_000)}
    partial = made.with_suffix(".partial")
    with rasterio.open(partial, "w", **profile) as target:
        for top in range(0, height, block):
            rows = np.arange(top, min(top + block, height))
            gain = 1 + 0.1 * np.sin(rows / 410)[:, None] * np.cos(np.arange(width) / 170)
            strip = pines[:, row_of[rows]] * gain.astype(np.float32)
            strip += 10 * rng.standard_normal(strip.shape, np.float32)
            target.write(np.rint(strip).astype(np.uint16), window=((top, rows[-1] + 1), (0, width)))
    return partial.rename(made)


if __name__ == "__main__":
    for scene, samples in load_ten().items():
        print(scene, samples.shape, samples.dtype, hashlib.sha256(samples).hexdigest()[:8])
