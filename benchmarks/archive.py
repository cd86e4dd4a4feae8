"""The time and the peak memory of each command over archives of many Items with EnMAP's 224 bands.

``python -m benchmarks.archive [COMMAND...] [--items 1000 10000]``. The scenes have 16 x 16 pixels, so the
figures are what an archive costs beside its samples. ``--item-size`` prints the size of a real EnMAP Item instead.
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.commands import OURS, Cost, timed

FIRST = "scene-000000"
# The first ten scenes of the first row, in degrees.
BOX = (14.7064, 52.346, 14.775, 52.349)
TERMS = f"bbox={BOX}, time='2020-01', filter='eo:cloud_cover < 5'"
FINDING = "from stac_hsi_ae.sources.finding import find_sources"
OPENING = "from stac_hsi_ae import open_archive"
# In this order, since the last ones change the archive.
COMMANDS = {
    "index": [OURS, "index", "archive"],
    "info": [OURS, "info", "archive"],
    "search": [sys.executable, "-c", f"{FINDING}; assert len(find_sources('archive', {TERMS})) == 5"],
    "open_archive": [sys.executable, "-c", f"{OPENING}; open_archive('archive')"],
    "open_archive-bbox": [sys.executable, "-c", f"{OPENING}; open_archive('archive', bbox={BOX}).compute()"],
    "rerun": [OURS, "encode", "sources", "-o", "archive", "--max-error", 20],
    "verify": [OURS, "verify", "archive"],
    "restore": [OURS, "restore", "archive", "-o", "output"],
    "similar": [OURS, "similar", "archive", "--pixel", FIRST, 2, 5],
    "extract": [OURS, "extract", "archive", "--points", "points.csv", "-o", "spectra.csv"],
    "copy": [OURS, "copy", "archive", "-o", "output"],
    "encode-one": [OURS, "encode", "new.tif", "-o", "archive", "--max-error", 20],
    "edit-one": [OURS, "edit", "archive", FIRST, "--set", "datetime=2019-01-01"],
    "edit-all": [OURS, "edit", "archive", "--set", "license=CC-BY-4.0"],
    "remove": [OURS, "remove", "archive", FIRST],
}


def prepare(folder: Path, count: int) -> None:
    """Write an archive with its index, its sources, one more source, and a point in each of the first 100 scenes."""
    from stac_hsi_ae import index
    from tests.support.many import ROW, item_name, many_items
    from tests.support.stac import read_json

    archive = many_items(folder / "archive", count, enmap=True, sources=folder / "sources")
    index(archive)
    shutil.copy(folder / "sources" / f"{FIRST}.tif", folder / "new.tif")
    boxes = [read_json(archive / name / f"{name}.json")["bbox"] for name in map(item_name, range(ROW))]
    points = [f"{(west + east) / 2},{(south + north) / 2}" for west, south, east, north in boxes]
    (folder / "points.csv").write_text("\n".join(["lon,lat", *points]))


def measure(names: list[str], count: int) -> dict[str, Cost]:
    costs = {}
    with tempfile.TemporaryDirectory() as scratch:
        # A command's peak memory starts from that of the process that runs it, which therefore stays small.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as helper:
            helper.submit(prepare, Path(scratch), count).result()
        for name in names:
            costs[name] = timed(*COMMANDS[name], cwd=scratch)
            print(f"{name}, {count:,} Items: {cell(costs[name])}", file=sys.stderr)
            shutil.rmtree(Path(scratch, "output"), ignore_errors=True)
    return costs


def cell(cost: Cost) -> str:
    return f"{cost.seconds:.1f} s, {cost.megabytes} MB"


def print_item_size() -> None:
    from benchmarks.scenes import path
    from stac_hsi_ae import encode

    with tempfile.TemporaryDirectory() as scratch:
        (item,) = encode(path("enmap-potsdam/enmap_potsdam_tile_128_96.tif"), scratch).items
        print(f"{Path(item).stat().st_size:,} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", help=f"any of {', '.join(COMMANDS)}; by default all")
    parser.add_argument("--items", type=int, nargs="+", default=[1000, 10_000], help="at least 100")
    parser.add_argument("--item-size", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.commands) - COMMANDS.keys():
        parser.error(f"there is no command {min(unknown)}")
    if arguments.item_size:
        print_item_size()
        return
    names = [name for name in COMMANDS if name in (arguments.commands or COMMANDS)]
    columns = [measure(names, count) for count in arguments.items]
    print("| Command |", " | ".join(f"{count:,} Items" for count in arguments.items), "|")
    print("|---" * (1 + len(columns)) + "|")
    for name in names:
        print(f"| `{name}` |", " | ".join(cell(costs[name]) for costs in columns), "|")


if __name__ == "__main__":
    main()
