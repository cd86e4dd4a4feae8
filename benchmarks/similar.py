"""Search by codes against a search of the full spectra: recall on real scenes, time on the paper-size one.

python -m benchmarks.similar
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from benchmarks import scenes
from benchmarks.labelled import as_pixels, row, verdict
from stac_hsi_ae import encode, open_scene, similar
from stac_hsi_ae.engine import open_engine

COUNT, QUERIES = 20, 30


def recall(name: str, components: int | None) -> str:
    """Of the 20 nearest full spectra: the share among the 20 and the 100 found, and the distance ratio."""
    cube, found = scenes.load(name), []
    pixels = as_pixels(cube)
    with tempfile.TemporaryDirectory() as folder:
        encode(cube, archive := Path(folder, "archive"), components=components)
        for query in np.random.default_rng(0).choice(len(pixels), QUERIES, replace=False):
            distances = np.linalg.norm(pixels - pixels[query], axis=1)
            true = np.argsort(distances, kind="stable")
            true = true[true != query][:COUNT]
            features = similar(archive, spectrum=pixels[query], count=5 * COUNT + 1)["features"]
            hits = np.array(
                [
                    each["properties"]["row"] * cube.shape[2] + each["properties"]["column"]
                    for each in features
                ]
            )
            hits = hits[hits != query]
            shares = [np.isin(true, hits[:count]).mean() for count in (COUNT, 5 * COUNT)]
            found.append([*shares, distances[hits[:COUNT]].mean() / distances[true].mean()])
    return "{:.2f}; {:.2f}; {:.2f}".format(*np.mean(found, axis=0))


def full_search(source: Path, spectrum: np.ndarray) -> np.ndarray:
    """The least squared distances, on all cores and in cache-sized pieces."""
    scene = open_scene(source)

    def nearest(window: Window) -> np.ndarray:
        block = scene.read(window).reshape(len(spectrum), -1)
        squares = []
        for start in range(0, block.shape[1], 1024):
            offsets = block[:, start : start + 1024].astype(np.float32)
            offsets -= spectrum[:, None]
            squares.append(np.einsum("ij,ij->j", offsets, offsets))
        return np.partition(np.concatenate(squares), COUNT)[:COUNT]

    with open_engine() as engine:
        return np.sort(np.concatenate(list(engine.map(nearest, scene.chunks(max_bytes=8 << 20)))))[:COUNT]


def fastest(run: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> bool:
    row("Recall of 20 in 20; in 100; distance ratio", "Default codes", "`--components 16`")
    for name in ("indian-pines", "salinas-a", "jasper-ridge", "enmap-potsdam"):
        row(name, recall(name, None), recall(name, 16))

    source = scenes.paper_size()
    spectrum = open_scene(source).read(Window(300, 1000, 1, 1)).ravel().astype(np.float32)
    with tempfile.TemporaryDirectory(dir=scenes.SCRATCH) as folder:
        encode(source, archive := Path(folder, "archive"))
        codes = fastest(partial(similar, archive, spectrum=spectrum, count=COUNT), 5)
        decoded = fastest(partial(full_search, archive, spectrum), 1)
    plain = fastest(partial(full_search, source, spectrum), 3)
    print(f"Codes {codes:.3f} s")
    print(f"The product's full spectra {decoded:.2f} s ({decoded / codes:.0f} times as long)")
    print(f"The uncompressed GeoTIFF, cached in memory, {plain:.2f} s ({plain / codes:.1f} times as long)")
    return verdict(
        "at least 10 times faster than searching the archive's full spectra", decoded >= 10 * codes
    )


if __name__ == "__main__":
    sys.exit(not main())
