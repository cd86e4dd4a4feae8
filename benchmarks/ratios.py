"""High ratios against KLT + JPEG 2000: python -m benchmarks.ratios [--shared] [--bounds] [--times]"""

import argparse
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import peers, scenes
from benchmarks.commands import OURS, timed
from benchmarks.size import RATES, klt_points, ours, table, without_hidden_units
from stac_hsi_ae import open_scene, train

WIDE_BOUNDS = (20, 80, 200)
# On the paper-size scene, the targets that Indian Pines has at 0.06, 0.2 and 0.75 bits.
TIMED_TARGETS = (89, 57, 22)


def sizes() -> None:
    tables: dict[str, dict[str, dict[str, float]]] = {}
    for name, cube in scenes.load_ten().items():
        for rate, (peer_size, rmse) in klt_points(name).items():
            product = ours(cube, rmse=rmse)
            found = {
                "Our bytes over the peer's": product.size / peer_size,
                "The same without the model": (product.size - product.model_size) / peer_size,
                "RMSE over its target": np.sqrt(np.mean((product.decoded.astype(float) - cube) ** 2)) / rmse,
            }
            if rate != RATES[0]:
                with without_hidden_units():
                    found["Over the linear parts alone"] = product.size / ours(cube, rmse=rmse).size
            for title, value in found.items():
                tables.setdefault(title, {}).setdefault(name, {})[f"{rate} bits"] = value
    for title, results in tables.items():
        table(title, results)


def shared_models() -> None:
    """Encode scenes with a model that `train` made of other scenes of their sensor."""
    plots = [open_scene(path).read() for path in scenes.files("neon-plots/*.tif")]
    sensors = {
        "enmap-potsdam by enmap-north": ([scenes.load("enmap-north")], [scenes.load("enmap-potsdam")]),
        "Ten NEON plots by the ten others": (plots[::2], plots[1::2]),
    }
    print(
        "\n| Scenes | Bits | Own models | The other scenes' model | Without that model |\n|---|---|---|---|---|"
    )
    for title, (others, cubes) in sensors.items():
        for rate in RATES[1:]:
            points = [peers.klt_jpeg2000(cube, int(cube.size * rate / 8)) for cube in cubes]
            model = train(others, rmse=geometric_mean(rmse for _, rmse in points), axes="bsq")
            own, shared = (
                [ours(cube, rmse=rmse, **options) for cube, (_, rmse) in zip(cubes, points, strict=True)]
                for options in ({}, {"model": model})
            )
            without = sum(product.size - product.model_size for product in shared)
            totals = sum(product.size for product in own), without + shared[0].model_size, without
            ratios = [total / sum(size for size, _ in points) for total in totals]
            print(f"| {title} | {rate} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")


def wide_bounds() -> None:
    """Naming the number of codes keeps them in the COG."""
    results = {}
    for name, cube in scenes.load_ten().items():
        results[name] = {
            f"max error {bound}": ours(cube, max_error=bound).size
            / ours(cube, max_error=bound, components=4).size
            for bound in WIDE_BOUNDS
        }
    table("Bytes over those with a full COG", results)


def times() -> None:
    print("\n| Mode | Encode, s | Peak MB | Decode, s | Peak MB |\n|---|---|---|---|---|")
    for options in ([], *(["--rmse", target] for target in TIMED_TARGETS)):
        with tempfile.TemporaryDirectory(dir=scenes.SCRATCH) as folder:
            archive, decoded = Path(folder, "archive"), Path(folder, "decoded.tif")
            encoding = min(
                timed(OURS, "encode", scenes.paper_size(), "-o", f"{archive}{run}", *options)
                for run in ("", 2)
            )
            decoding = min(timed(OURS, "decode", archive, "-o", decoded, "--overwrite") for _ in range(3))
        cells = [f"{cost.seconds:.1f} | {cost.megabytes}" for cost in (encoding, decoding)]
        print(f"| {' '.join(map(str, options)) or 'default'} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", action="store_true", help="models that were trained on other scenes")
    parser.add_argument("--bounds", action="store_true", help="what the code stage saves under --max-error")
    parser.add_argument("--times", action="store_true", help="whole commands on the paper-size scene")
    arguments = parser.parse_args()
    parts = {shared_models: arguments.shared, wide_bounds: arguments.bounds, times: arguments.times}
    for part in [part for part, is_wanted in parts.items() if is_wanted] or [sizes]:
        part()


if __name__ == "__main__":
    main()
