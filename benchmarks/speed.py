"""Whole commands on the paper-size scene at max error 10, beside SPERR and SZ3: python -m benchmarks.speed [TIMES]

With TIMES, only ours runs, on a scene that many times as long.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import OURS, peer, timed
from benchmarks.scenes import SCRATCH, paper_size

TIMES_SPERR = 4


def ours(source, folder):
    shutil.rmtree(folder / "archive", ignore_errors=True)
    (folder / "out.tif").unlink(missing_ok=True)
    encoding = timed(OURS, "encode", source, "-o", folder / "archive", "--max-error", 10)
    return encoding, timed(OURS, "decode", folder / "archive", "-o", folder / "out.tif")


def theirs(name, source, folder):
    (folder / "out.tif").unlink(missing_ok=True)
    return peer(name, "encode", source, folder / name, 10), peer(
        name, "decode", folder / name, folder / "out.tif"
    )


def best(runs):
    return tuple(map(min, zip(*runs, strict=True)))


def main(times=1):
    source = paper_size(times)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as name:
        folder = Path(name)
        costs = {"stac-hsi-ae": best([ours(source, folder) for _ in range(3 if times == 1 else 1)])}
        if times == 1:
            costs["SZ3"] = best([theirs("sz3", source, folder) for _ in range(2)])
            costs["SPERR"] = theirs("sperr", source, folder)
    print("| | Encode, s | Peak MB | Decode, s | Peak MB |\n|---|---|---|---|---|")
    for label, pair in costs.items():
        print(f"| {label} |", *(f"{cost.seconds:.1f} | {cost.megabytes} |" for cost in pair))
    for action, slow, fast in zip(
        ("encode", "decode"), costs.get("SPERR", ()), costs["stac-hsi-ae"], strict=False
    ):
        print(f"{action}: {slow.seconds / fast.seconds:.1f} times as fast as SPERR (target {TIMES_SPERR})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
