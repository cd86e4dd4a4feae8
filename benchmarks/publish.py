"""What ``publish`` costs as an archive grows: ``python -m benchmarks.publish [COUNT ...]``."""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

from benchmarks.commands import OURS, timed

COUNTS = (1000, 10_000)
SERVERS = ("pgstac", "stac-server")
CHANGED_EVERY = 100  # one Item in so many is deleted from the API, and another is made to differ there


class _DigestsOnly(dict):
    """The Items of a mock API, without the bulk that it is never asked for."""

    def __setitem__(self, key: str, item: dict) -> None:
        digests = {name: value for name, value in item["properties"].items() if name.endswith("_digest")}
        super().__setitem__(key, {"id": key, "properties": digests})


def measure(*arguments: object) -> tuple[float, int]:
    """Run ``publish``, and give its CPU seconds and its peak memory in MB."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = timed(OURS, "publish", *arguments, "--base-url", "s3://scenes/archive")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, cost.megabytes


def print_rows(count: int, folder: Path, launcher: Executor) -> None:
    """Print the table's rows for an archive of ``count`` Items."""
    from tests.support.fake_api import fake_api
    from tests.support.many import many_items

    archive = many_items(folder / "archive", count, enmap=True)

    def row(case: str, routes: list[str], *arguments: object) -> None:
        routes.clear()
        seconds, megabytes = launcher.submit(measure, archive, *arguments).result()
        reads = sum(route.startswith("GET") for route in routes)
        print(
            f"| {count:,} | {case} | {reads} | {len(routes) - reads} | {seconds:.1f} | {megabytes} |",
            flush=True,
        )

    for server in SERVERS:
        with fake_api(server) as api:
            api.items = _DigestsOnly()
            row(f"{server}: the first run", api.routes, "--api", api.url)
            row(f"{server}: nothing changed", api.routes, "--api", api.url)
            ids = list(api.items)
            for deleted, changed in zip(ids[::CHANGED_EVERY], ids[1::CHANGED_EVERY], strict=False):
                del api.items[deleted]
                api.items[changed]["properties"]["hsi_ae:published_digest"] = "other"
            row(f"{server}: 1% new and 1% changed", api.routes, "--api", api.url)
    row("NDJSON", [], "--ndjson", folder / "ndjson")
    print(f"\nAn Item is {(folder / 'ndjson/items.ndjson').stat().st_size / count / 1000:.1f} kB.\n")


def main() -> None:
    """Print the table of docs/benchmarks/publishing.md."""
    print("| Items | Case | Reads | Writes | CPU seconds | Peak MB |\n|--:|---|--:|--:|--:|--:|")
    # A command's peak memory includes that of the process that starts it, so a small one does.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as launcher:
        for count in list(map(int, sys.argv[1:])) or COUNTS:
            with tempfile.TemporaryDirectory() as folder:
                print_rows(count, Path(folder), launcher)


if __name__ == "__main__":
    main()
