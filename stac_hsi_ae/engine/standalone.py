"""A real standalone Spark cluster on loopback, for tests and scaling experiments."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from stac_hsi_ae.engine.session import NO_JAVA, environment, has_java
from stac_hsi_ae.errors import HsiAeError

_HOST = "127.0.0.1"
_START_SECONDS = 120


@dataclass(frozen=True)
class Cluster:
    """``url`` is the master to give Spark, ``workers`` are the processes, and ``folder`` holds their logs."""

    url: str
    workers: list[subprocess.Popen]
    folder: Path
    status_url: str

    def status(self) -> dict[str, Any]:
        """The master's own report of its workers and applications."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.status_url, timeout=10) as response:
            return json.load(response)


@contextmanager
def standalone_cluster(
    workers: int = 2, *, memory: str = "2g", python: str | None = None, pinned: bool = False
) -> Iterator[Cluster]:
    """Start a master and ``workers`` workers of one core each, and end them and their executors on leaving.

    While it is open, sessions that this process and its children start run their tasks with ``python``, by
    default this interpreter. ``pinned`` keeps each worker, with its executor and Python, on a core of its
    own (Linux), so that a lone worker cannot borrow an idle core as no real node could.
    """
    if not has_java():
        raise HsiAeError(NO_JAVA)
    cores = sorted(os.sched_getaffinity(0)) if pinned else []
    if pinned and workers > len(cores):
        raise HsiAeError(f"{workers} workers need a core each, and this machine has {len(cores)}")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stac-hsi-ae-cluster-")))
        stack.enter_context(environment(PYSPARK_PYTHON=python or sys.executable, SPARK_LOCAL_IP=_HOST))
        port, status_port = free_port(), free_port()
        url = f"spark://{_HOST}:{port}"
        master = _daemon("master.Master", "--port", str(port), "--webui-port", str(status_port))
        processes = [stack.enter_context(spark_process(master, folder / "master.log"))]
        for index in range(workers):
            home = folder / f"worker-{index}"
            options = ("--cores", "1", "--memory", memory, "--work-dir", str(home), "--webui-port", "0")
            pin = [shutil.which("taskset") or "taskset", "--cpu-list", str(cores[index])] if pinned else []
            command = [*pin, *_daemon("worker.Worker", *options, url)]
            processes.append(stack.enter_context(spark_process(command, home.with_suffix(".log"))))
        cluster = Cluster(url, processes[1:], folder, f"http://{_HOST}:{status_port}/json/")
        _wait_for_workers(cluster, processes)
        yield cluster


def spark_script(name: str) -> str:
    """The path of ``spark-submit`` or ``spark-class`` in the installed pyspark."""
    return str(distribution("pyspark").locate_file(f"pyspark/bin/{name}"))


def free_port() -> int:
    with socket.create_server((_HOST, 0)) as server:
        return server.getsockname()[1]


@contextmanager
def spark_process(command: list[str], log: Path) -> Iterator[subprocess.Popen]:
    """Run a Spark daemon in the folder of ``log``; on leaving, end it with all that it started."""
    settings = {
        "SPARK_HOME": str(Path(spark_script("spark-class")).parents[1]),
        "SPARK_LOCAL_IP": _HOST,
        "SPARK_LOCAL_DIRS": str(log.parent),
        # The REST port is fixed, and would clash between two clusters.
        "SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false -XX:TieredStopAtLevel=1",
    }
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=os.environ | settings,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _daemon(name: str, *arguments: str) -> list[str]:
    return [spark_script("spark-class"), f"org.apache.spark.deploy.{name}", "--host", _HOST, *arguments]


def _wait_for_workers(cluster: Cluster, processes: list[subprocess.Popen]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline and all(process.poll() is None for process in processes):
        with suppress(OSError, ValueError):
            if cluster.status()["aliveworkers"] == len(cluster.workers):
                return
        time.sleep(0.2)
    last_lines = (
        log.read_text(errors="replace").strip().rpartition("\n")[2] for log in cluster.folder.glob("*.log")
    )
    raise HsiAeError(f"the cluster did not start; its logs end with: {' | '.join(last_lines)}")
