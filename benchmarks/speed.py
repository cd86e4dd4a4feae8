"""Whole commands on the paper-size scene, beside SZ3 and SPERR: python -m benchmarks.speed [TABLE...]

The tables are peers, parts, first-run and longer. The first two are the default.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import OURS, peer, timed
from benchmarks.paths import head, row, source
from benchmarks.scenes import SCRATCH, paper_size
from tests.support.servers import serve

MAX_ERROR = 10
BOUND = ("--max-error", MAX_ERROR)
RUNS = 5
VISIBLE_BANDS = "29,20,12"  # 0.66, 0.57 and 0.49 µm for AVIRIS
THROUGH_DASK = """
import sys, xarray
dataset = xarray.open_dataset(sys.argv[1], engine="stac_hsi_ae", mask_and_scale=False, chunks={})
print(dataset.max().compute())
"""


def remove(*paths):
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def decoding(archive, folder, *options):
    remove(folder / "out.tif")
    return timed(OURS, "decode", archive, "-o", folder / "out.tif", *options)


def ours(scene, folder, *options):
    remove(folder / "archive")
    return timed(OURS, "encode", scene, "-o", folder / "archive", *options), decoding(
        folder / "archive", folder
    )


def theirs(name, scene, folder, **options):
    remove(folder / name, folder / "out.tif")
    encoding = peer(name, "encode", scene, folder / name, MAX_ERROR, **options)
    return encoding, peer(name, "decode", folder / name, folder / "out.tif", **options)


def print_costs(costs):
    head("", "Encode, s", "Peak MB", "Decode, s", "Peak MB")
    for label, (encoding, decoding) in costs.items():
        row(label, encoding.seconds, encoding.megabytes, decoding.seconds, decoding.megabytes)


def peers(folder):
    """Take turns, so that a slow spell of the machine falls on all alike."""
    scene = paper_size()
    runners = {
        "stac-hsi-ae": lambda: ours(scene, folder, *BOUND),
        "stac-hsi-ae, the default": lambda: ours(scene, folder),
        "SZ3": lambda: theirs("sz3", scene, folder),
        "SZ3, with glibc's usual settings": lambda: theirs("sz3", scene, folder, keeps_memory=False),
    }
    turns = [{label: run() for label, run in runners.items()} for _ in range(RUNS)]
    costs = {label: [min(turn[label][step] for turn in turns) for step in (0, 1)] for label in runners}
    print_costs(costs | {"SPERR": theirs("sperr", scene, folder)})
    print()
    for action, target, bounded, default, sz3, _ in zip(
        ("encode", "decode"), (1.25, 2), *costs.values(), strict=True
    ):
        print(f"{action}: {sz3.seconds / bounded.seconds:.2f} times as fast as SZ3 (target {target})")
        print(
            f"{action}: the default takes {default.seconds / bounded.seconds:.2f} of that time (target 1.25)"
        )


def parts(folder):
    """Time three bands and Dask against a whole decode, and count the bytes that each takes from a server."""
    scene, archive = paper_size(), folder / "archive"
    timed(OURS, "encode", scene, "-o", archive, *BOUND)
    item = Path("archive", scene.stem, f"{scene.stem}.json")
    runners = {
        "`decode`": lambda href: decoding(href, folder),
        "`decode`, three visible bands": lambda href: decoding(href, folder, "--bands", VISIBLE_BANDS),
        "Dask, the maximum of all": lambda href: timed(sys.executable, "-c", THROUGH_DASK, href),
    }
    turns = [{label: run(folder / item) for label, run in runners.items()} for _ in range(RUNS)]
    costs = {label: min(turn[label] for turn in turns) for label in runners}
    head("", "Seconds", "CPU seconds", "MB from a server")
    for label, run in runners.items():
        with serve(folder) as server:
            run(f"{server.url}/{item.as_posix()}")
            row(label, costs[label].seconds, costs[label].cpu_seconds, round(server.sent / 1e6))
    whole, three, dask = costs.values()
    print(f"\nThree bands take {three.seconds / whole.seconds:.2f} of the time (target 0.45).")
    print(f"Dask takes {dask.cpu_seconds / whole.cpu_seconds:.2f} times the CPU (target 1.3).")


def first_run(folder):
    """Time commands on Indian Pines with an empty cache of kernels, and then again."""
    head("Seconds", "First run", "Second run")
    commands = {
        "encode": (source("Indian Pines"), "-o", folder / "archive"),
        "decode": (folder / "archive", "-o", folder / "out.tif"),
    }
    for name, arguments in commands.items():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / f"{name}-cache")}
        seconds = []
        for _ in range(2):
            remove(arguments[-1])
            seconds.append(timed(OURS, name, *arguments, env=environment).seconds)
        row(f"`{name}`", *seconds)


def longer(folder):
    print_costs({"stac-hsi-ae on ten times the scene": ours(paper_size(10), folder, *BOUND)})


if __name__ == "__main__":
    tables = {"peers": peers, "parts": parts, "first-run": first_run, "longer": longer}
    SCRATCH.mkdir(parents=True, exist_ok=True)
    for table in sys.argv[1:] or ("peers", "parts"):
        with tempfile.TemporaryDirectory(dir=SCRATCH) as name:
            tables[table](Path(name))
