"""The bytes of a lossy product with its exact layer, over those of a lossless one: python -m benchmarks.exact

With --others it measures the other real scenes, and with --times whole commands on the paper-size scene.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import scenes
from benchmarks.commands import OURS, timed
from stac_hsi_ae import decode, encode, open_scene

MODES = {
    "default": {},
    "noise 1": {"noise": 1},
    "noise 4": {"noise": 4},
    "RMSE of noise 4": None,  # the one that the mode before it leaves
    "codes only": {"codes_only": True},
}
EMIT_RAW = "emit-raw"


def load(name: str) -> np.ndarray:
    if name == EMIT_RAW:
        return open_scene(scenes.path("emit-raw/emit20220305t002601_subset_raw")).read()
    return scenes.load(name)


def shares(cube: np.ndarray) -> dict[str, float]:
    """For each mode, the bytes of both layers over those of a lossless product. Every bit is checked."""
    found: dict[str, float] = {}
    fields: dict = {}
    with tempfile.TemporaryDirectory() as folder:
        lossless = encode(cube, Path(folder, "lossless"), lossless=True).scenes[0].fields["size"]
        for mode, options in MODES.items():
            options = {"rmse": fields["measured_rmse"]} if options is None else options
            scene = encode(cube, Path(folder, mode), keep_exact=True, **options).scenes[0]
            assert decode(scene.item).tobytes() == cube.tobytes()
            fields = scene.fields
            found[mode] = (fields["size"] + fields["exact_size"]) / lossless
    return found


def print_sizes(names: tuple[str, ...]) -> None:
    by_scene = [shares(load(name)) for name in names]
    print(f"| Both layers over lossless | {' | '.join(names)} | Geometric mean |")
    print("|---" * (len(names) + 2) + "|")
    for mode in MODES:
        row = [found[mode] for found in by_scene]
        print(f"| {mode} | {' | '.join(f'{share:.3f}' for share in row)} | **{geometric_mean(row):.3f}** |")


def print_times() -> None:
    source = scenes.paper_size()
    with tempfile.TemporaryDirectory(dir=scenes.SCRATCH) as folder:
        archive, output = Path(folder, "archive"), Path(folder, "decoded.tif")
        costs = {"encode --keep-exact": timed(OURS, "encode", source, "-o", archive, "--keep-exact")}
        for flag in ("--exact", "--no-exact"):
            costs[f"decode {flag}"] = timed(OURS, "decode", archive, "-o", output, "--overwrite", flag)
    for name, cost in costs.items():
        print(f"| `{name}` | {cost.seconds:.1f} s | {cost.megabytes} MB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--others", action="store_true")
    parser.add_argument("--times", action="store_true")
    arguments = parser.parse_args()
    if arguments.times:
        print_times()
    else:
        print_sizes((*scenes.TUNING, EMIT_RAW) if arguments.others else scenes.SIX)
