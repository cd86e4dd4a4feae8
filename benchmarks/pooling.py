"""Small scenes in one archive and each in its own: python -m benchmarks.pooling"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import scenes
from benchmarks.labelled import row
from benchmarks.noise import REACH, regression_noise
from stac_hsi_ae import decode, encode, open_scene

# The terms of ``regression_noise``, each of which fits away a degree of freedom of a small scene.
N_TERMS = 4 * REACH + 2


def on_disk(*paths: Path) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())


def rmse_over_noise(source: Path, item: str) -> float:
    """In the median band, against the noise that a regression finds in this scene alone."""
    cube = open_scene(source).read()
    live = cube.std(axis=(1, 2)) > 0
    cube, decoded = cube[live], decode(item)[live]
    n_pixels = cube[0, 1:].size
    noise = regression_noise(cube, cube != 0) * np.sqrt(n_pixels / (n_pixels - N_TERMS))
    rmse = np.sqrt(np.mean((decoded.astype(float) - cube) ** 2, axis=(1, 2)))
    return float(np.median(rmse[noise > 0] / noise[noise > 0]))


def measure(name: str, sources: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        one, lossless, halves, apart = (Path(folder, each) for each in ("one", "lossless", "halves", "apart"))
        result = encode(sources, one)
        encode(sources, lossless, lossless=True)
        for half in (sources[::2], sources[1::2]):
            encode(half, halves)
        for source in sources:
            encode(source, apart / source.stem)
        ratios = [f"{on_disk(*sources) / on_disk(archive):.2f}" for archive in (one, halves, apart, lossless)]
        errors = [rmse_over_noise(*pair) for pair in zip(sources, result.items, strict=True)]
        row(name, len(sources), *ratios, f"{np.median(errors):.3f}", f"{max(errors):.3f}")


def main() -> None:
    row("Scenes", "Count", "One run", "Two runs", "Each alone", "Lossless", "RMSE over noise", "Its largest")
    print("|---" * 8 + "|")
    measure("neon-plots", scenes.files("neon-plots/*.tif"))
    measure("enmap-potsdam", scenes.files("enmap-potsdam/enmap_potsdam_tile_*.tif"))


if __name__ == "__main__":
    main()
