"""``similar`` against a full search of the decoded spectra.

python -m benchmarks.similar            recall on the real scenes
python -m benchmarks.similar --large    recall and time on the paper-size scene
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from rasterio.windows import Window

from benchmarks import scenes
from benchmarks.labelled import row, verdict
from stac_hsi_ae import encode, open_scene, similar
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.sources.archives import choose_items

COUNT = 20
QUERIES = 30
LARGE_QUERIES = 10
ARCHIVES = {"EnMAP, 18 Items": "enmap-potsdam/enmap_potsdam_tile_*.tif", "NEON, 20 Items": "neon-plots/*.tif"}


def usable_bands(product: Product) -> np.ndarray:
    return np.flatnonzero(product.live_bands & [band.good for band in product.meta.bands])


def full_search(products: list[Product], spectrum: np.ndarray) -> dict[tuple[str, int, int], float]:
    """The nearest pixels and their distances, found on all cores and in cache-sized pieces."""

    def nearest(task: tuple[Product, Window]) -> list[tuple[float, tuple[str, int, int]]]:
        product, window = task
        bands = np.intersect1d(usable_bands(product), np.flatnonzero(np.isfinite(spectrum)))
        samples = product.read(window, bands.tolist()).reshape(len(bands), -1)
        target = spectrum[bands, None].astype(np.float32)
        squares = np.empty(samples.shape[1])
        for start in range(0, len(squares), 1024):
            offsets = samples[:, start : start + 1024].astype(np.float32)
            offsets -= target
            squares[start : start + 1024] = np.einsum("ij,ij->j", offsets, offsets) / len(bands)
        best = np.argpartition(squares, COUNT + 1)[: COUNT + 2]
        rows, columns = np.divmod(best, window.width)
        places = zip(rows + window.row_off, columns + window.col_off, strict=True)
        return [(square, (product.name, *place)) for square, place in zip(squares[best], places, strict=True)]

    tasks = [(product, window) for product in products for window in product.chunks(max_bytes=8 << 20)]
    with open_engine() as engine:
        found = sorted(hit for hits in engine.map(nearest, tasks) for hit in hits)
    # Pixels that are just as near as the last are as right as it is.
    return {place: square for square, place in found if square <= found[COUNT - 1][0]}


def queries(products: list[Product], number: int, is_foreign: bool) -> list[np.ndarray]:
    """Spectra of random pixels. Foreign ones are bent by up to 10% along the spectrum, so that no pixel has them."""
    rng, spectra = np.random.default_rng(0), []
    while len(spectra) < number:
        product = products[rng.integers(len(products))]
        n_bands, height, width = product.shape
        pixel = product.read_pixels(Window(rng.integers(width), rng.integers(height), 1, 1))
        bands = usable_bands(product)
        if pixel.valid is None or pixel.valid[0, bands].all():
            bend = 0.1 * np.sin(np.linspace(0, rng.uniform(5, 20), n_bands) + rng.uniform(0, 2 * np.pi))
            spectrum = np.full(n_bands, np.nan)
            spectrum[bands] = (pixel.values[0] * (1 + is_foreign * bend))[bands]
            spectra.append(spectrum)
    return spectra


def recall(archive: Path, number: int, is_foreign: bool) -> tuple[float, float, float]:
    """The share of the true nearest that are found by default and by codes alone, and of the tiles decoded."""
    products = [open_scene(item) for item in choose_items(archive)]
    n_tiles, results = sum(len(product.tiling) for product in products), []
    for spectrum in queries(products, number, is_foreign):
        true = full_search(products, spectrum)
        with mock.patch.object(Product, "_read", autospec=True, side_effect=Product._read) as reads:
            found = [similar(archive, spectrum=spectrum, count=COUNT, on=on) for on in ("spectra", "codes")]
        hits = [[each["properties"] for each in result["features"]] for result in found]
        shares = [
            np.mean([(hit["item"], hit["row"], hit["column"]) in true for hit in each]) for each in hits
        ]
        tiles = {(call.args[0].name, call.args[1]) for call in reads.call_args_list}
        results.append([*shares, len(tiles) / n_tiles])
    return tuple(np.mean(results, axis=0))


def recall_row(name: str, archive: Path, number: int) -> float:
    own, foreign = recall(archive, number, False), recall(archive, number, True)
    row(name, *(f"{found:.3f}; {tiles:.0%}" for found, _, tiles in (own, foreign)), f"{own[1]:.2f}")
    return min(own[0], foreign[0])


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def real_scenes(folder: Path) -> bool:
    sources = {name: scenes.load(name) for name in (*scenes.SIX, *scenes.TUNING)}
    sources |= {name: scenes.files(pattern) for name, pattern in ARCHIVES.items()}
    recalls = []
    for name, source in sources.items():
        encode(source, folder / name)
        recalls.append(recall_row(name, folder / name, QUERIES))
    return verdict(f"at least 95% of the {COUNT} nearest", min(recalls) >= 0.95)


def large_scene(folder: Path) -> bool:
    encode(scenes.paper_size(), folder)
    recall_row("paper-size", folder, LARGE_QUERIES)
    product = open_scene(folder)
    spectra = queries([product], LARGE_QUERIES, False)
    full = min(seconds(partial(full_search, [product], spectrum)) for spectrum in spectra[:2])
    print(f"A full search takes {full:.2f} s")
    means = {}
    for on in ("spectra", "codes"):
        times = [seconds(partial(similar, folder, spectrum=spectrum, on=on)) for spectrum in spectra]
        means[on] = np.mean(times)
        print(
            f"On {on}: {means[on]:.2f} s ({min(times):.2f} to {max(times):.2f}), {full / means[on]:.1f} times faster"
        )
    return verdict("at least 3 times faster than a full search", full >= 3 * means["spectra"])


def main() -> bool:
    row("Recall; tiles decoded", "A pixel's spectrum", "A foreign spectrum", "`--on codes`")
    scenes.SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scenes.SCRATCH) as folder:
        return (large_scene if "--large" in sys.argv else real_scenes)(Path(folder))


if __name__ == "__main__":
    sys.exit(not main())
