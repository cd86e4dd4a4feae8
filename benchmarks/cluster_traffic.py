"""What passes through the driver of a real two-worker cluster, the speed-up, and a projection to 100 nodes.

python -m benchmarks.cluster_traffic    (needs Linux with two cores, Java, and the program ss)
"""

import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import rasterio
from rasterio.windows import Window

from benchmarks import scenes
from benchmarks.labelled import row
from stac_hsi_ae import encode, restore, verify
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.engine.session import spark_session
from stac_hsi_ae.engine.standalone import standalone_cluster

LARGE_SCENES = 6
LARGE_ROWS = 384  # With all 614 columns that is 104 MB, enough for a Spark job of its own.
SMALL_SCENES = 48
SMALL_SIDE = 32  # pixels
WARM_UP_SCENES = 8
EMPTY_JOBS = 40

# What the projection assumes.
ARCHIVE_BYTES = 200e12
ITEMS = 100_000
NODES = 100
CORES_PER_NODE = 16


class Use(NamedTuple):
    """What a call took. All but the first are the driver's."""

    seconds: float
    python_seconds: float  # of CPU
    java_seconds: float  # of CPU
    file_bytes: int  # read and written by Python
    network_bytes: int  # between Java and the cluster, both ways


def network_bytes(java: psutil.Process) -> int:
    """Add up the kernel's counts for the driver's connections, other than those between its Java and its Python."""
    own_ports = {connection.laddr.port for connection in psutil.Process().net_connections()}
    listing = subprocess.check_output(["ss", "-tinpHO", "state", "established"], text=True)
    total = 0
    for line in listing.splitlines():
        peer_port = int(line.split()[3].rpartition(":")[2])
        if f"pid={java.pid}," in line and peer_port not in own_ports:
            total += sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", line)))
    return total


def measure(call: Callable[[], object]) -> Use:
    python = psutil.Process()
    (java,) = [child for child in python.children() if "pyspark-shell" in child.cmdline()]

    def counters() -> np.ndarray:
        files = python.io_counters()
        cpu_seconds = [time.process_time(), sum(java.cpu_times()[:2])]
        return np.array([time.perf_counter(), *cpu_seconds, files.read_chars + files.write_chars])

    sent, before = network_bytes(java), counters()
    call()
    return Use(*(counters() - before), network_bytes(java) - sent)


def cut_scenes(folder: Path, count: int, height: int, width: int, left: int = 0) -> Path:
    """Write parts of the paper-size scene, from the top down, with wavelengths as a real delivery has."""
    folder.mkdir(exist_ok=True)
    with rasterio.open(scenes.paper_size()) as whole:
        for number in range(count):
            window = Window(left, number * height, width, height)
            grid = {"height": height, "width": width, "transform": whole.window_transform(window)}
            with rasterio.open(folder / f"{left}-{number}.tif", "w", **whole.meta | grid) as part:
                part.write(whole.read(window=window))
                for band, centre in enumerate(np.linspace(400, 2500, whole.count), 1):
                    part.update_tags(band, wavelength=f"{centre:.2f}", wavelength_units="Nanometers")
    return folder


def run_commands(sources: Path, archive: Path, master: str) -> dict[str, Use]:
    restored = archive.with_name("restored")
    uses = {
        "`encode`": measure(lambda: encode(sources, archive, master=master)),
        "`verify --source`": measure(lambda: verify(archive, source=sources, master=master)),
        "`restore`": measure(lambda: restore(archive, restored, master=master)),
    }
    shutil.rmtree(restored)
    return uses


def run_empty_jobs() -> None:
    with open_engine() as engine:
        list(engine.map(int, range(EMPTY_JOBS)))


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main() -> None:
    large: dict[int, dict[str, Use]] = {}
    with tempfile.TemporaryDirectory() as scratch, standalone_cluster(2, pinned=True) as cluster:
        root = Path(scratch)
        sources = cut_scenes(root / "large", LARGE_SCENES, LARGE_ROWS, 614)
        warm_up = cut_scenes(root / "warm-up", WARM_UP_SCENES, SMALL_SIDE, SMALL_SIDE)
        many = cut_scenes(root / "small", SMALL_SCENES, SMALL_SIDE, SMALL_SIDE, left=SMALL_SIDE)
        for workers in (1, 2):
            settings = {"spark.cores.max": str(workers), "spark.scheduler.minRegisteredResourcesRatio": "1"}
            with spark_session(cluster.url, settings):
                run_commands(warm_up, root / f"warm-up-{workers}", cluster.url)
                large[workers] = run_commands(sources, root / f"large-{workers}", cluster.url)
                if workers == 2:
                    # This archive has a model already, so that the driver trains none.
                    small = run_commands(many, root / "warm-up-2", cluster.url)
                    empty = measure(run_empty_jobs)
        source_bytes, archive_bytes = folder_bytes(sources), folder_bytes(root / "large-2")

    print(
        f"{LARGE_SCENES} scenes of {source_bytes / 1e6:.0f} MB in all, archive {archive_bytes / 1e6:.0f} MB"
    )
    row(
        "Command", "Driver's files (MB)", "Driver's network (MB)", "1 worker (s)", "2 workers (s)", "Speed-up"
    )
    for name, two in large[2].items():
        one = large[1][name]
        figures = (two.file_bytes / 1e6, two.network_bytes / 1e6, one.seconds, two.seconds)
        row(name, *(f"{each:.1f}" for each in figures), f"{one.seconds / two.seconds:.2f}")

    row("The driver, for each Item", "Python (ms)", "Java (ms)", "Files (kB)", "Network (kB)")
    per_item = {}
    for name, use in small.items():
        if name == "`encode`":
            per_item[name] = Use(*np.divide(use, SMALL_SCENES))
        else:
            # Small Items share Spark jobs here, and a large one has its own.
            per_item[name] = Use(
                *np.divide(use, SMALL_SCENES + WARM_UP_SCENES) + np.divide(empty, EMPTY_JOBS)
            )
        _, python, java, files, network = per_item[name]
        row(name, *(f"{each:.0f}" for each in (python * 1e3, java * 1e3, files / 1e3, network / 1e3)))

    print(
        f"PROJECTION: {ARCHIVE_BYTES / 1e12:.0f} TB, {ITEMS:,} Items, {NODES} nodes of {CORES_PER_NODE} cores"
    )
    row("Command", "MB/s a core", "Executors (h)", "Driver (h)", "Projected (h)", "Sources' storage (GB/s)")
    for name, use in per_item.items():
        rate = source_bytes / large[2][name].seconds / 2
        executors = ARCHIVE_BYTES / (rate * NODES * CORES_PER_NODE)
        driver = ITEMS * (use.python_seconds + use.java_seconds)
        total = max(executors, driver)
        hours = (f"{seconds / 3600:.1f}" for seconds in (executors, driver, total))
        row(name, f"{rate / 1e6:.0f}", *hours, f"{ARCHIVE_BYTES / total / 1e9:.0f}")


if __name__ == "__main__":
    main()
