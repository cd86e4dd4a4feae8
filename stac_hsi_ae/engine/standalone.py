"""A real standalone Spark cluster on loopback, for tests and scaling experiments."""

import json
import os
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
from stac_hsi_ae.storage.paths import is_windows

_HOST = "127.0.0.1"
_START_SECONDS = 120  # the longest wait for the workers, whose JVMs start slowly on a busy machine
_POLL_SECONDS = 0.2  # between two questions to the master while it starts
_STATUS_SECONDS = 10  # the longest wait for the master's answer


@dataclass(frozen=True)
class Cluster:
    """A running standalone cluster.

    Attributes
    ----------
    url : str
        The master to give to Spark, as ``spark://127.0.0.1:PORT``.
    workers : list of subprocess.Popen
        The workers' processes.
    folder : Path
        A temporary folder with the daemons' logs and the executors' files.
    status_url : str
        Where the master reports its state as JSON.
    """

    url: str
    workers: list[subprocess.Popen]
    folder: Path
    status_url: str

    def status(self) -> dict[str, Any]:
        """Ask the master for its state.

        Returns
        -------
        dict
            The master's own report, with keys such as ``aliveworkers`` and ``activeapps``.
        """
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(self.status_url, timeout=_STATUS_SECONDS) as response:
            return json.load(response)


@contextmanager
def standalone_cluster(
    workers: int = 2, *, memory: str = "2g", python: str | None = None, pinned: bool = False
) -> Iterator[Cluster]:
    """Start a master and workers on this machine, and end them and their executors on leaving.

    While the cluster is open, ``PYSPARK_PYTHON`` and ``SPARK_LOCAL_IP`` are set for this process and its
    children, so that their sessions stay on loopback and run their tasks with ``python``.

    Parameters
    ----------
    workers : int, default=2
        The number of workers, each with one core.
    memory : str, default="2g"
        The memory that each worker offers to executors, in Spark's notation.
    python : str, optional
        The interpreter that runs the tasks, by default this one.
    pinned : bool, default=False
        Whether to keep each worker, with its executor and Python, on a core of its own, so that a lone
        worker cannot borrow an idle core as no real node could. This needs Linux.

    Yields
    ------
    Cluster
        The cluster, once all its workers have registered.

    Raises
    ------
    HsiAeError
        If there is no Java, there are too few cores to pin, or the cluster does not start.

    Examples
    --------
    This needs Java::

        with standalone_cluster(workers=2) as cluster:
            train("scene.tif", "model.npz", master=cluster.url)
    """
    if is_windows():
        raise HsiAeError("a standalone cluster cannot be started on Windows; use `master='local[*]'`")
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
        master = _daemon_command("master.Master", "--port", str(port), "--webui-port", str(status_port))
        processes = [stack.enter_context(spark_process(master, folder / "master.log"))]
        for index in range(workers):
            home = folder / f"worker-{index}"
            options = ("--cores", "1", "--memory", memory, "--work-dir", str(home), "--webui-port", "0")
            command = _daemon_command("worker.Worker", *options, url)
            if pinned:
                command = ["taskset", "--cpu-list", str(cores[index]), *command]
            processes.append(stack.enter_context(spark_process(command, home.with_suffix(".log"))))
        cluster = Cluster(url, processes[1:], folder, f"http://{_HOST}:{status_port}/json/")
        _wait_for_workers(cluster, processes)
        yield cluster


def spark_script(name: str) -> str:
    """Find a script of the installed pyspark.

    Parameters
    ----------
    name : str
        ``"spark-submit"`` or ``"spark-class"``.

    Returns
    -------
    str
        The script's path.
    """
    return str(distribution("pyspark").locate_file(f"pyspark/bin/{name}"))


def free_port() -> int:
    """Find a loopback port on which nothing listens.

    Returns
    -------
    int
        The port's number.
    """
    with socket.create_server((_HOST, 0)) as server:
        return server.getsockname()[1]


@contextmanager
def spark_process(command: list[str], log: Path) -> Iterator[subprocess.Popen]:
    """Run one of Spark's scripts, and on leaving end it with all the processes that it started.

    Parameters
    ----------
    command : list of str
        The script and its arguments.
    log : Path
        The file that takes its output. It runs in that file's folder.

    Yields
    ------
    subprocess.Popen
        The running script.
    """
    settings = {
        "SPARK_HOME": str(Path(spark_script("spark-class")).parents[1]),
        "SPARK_LOCAL_IP": _HOST,
        "SPARK_LOCAL_DIRS": str(log.parent),
        # The REST port is fixed, and would clash between two clusters. The daemons do too little to gain
        # from the JVM's optimising compiler.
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


def _daemon_command(name: str, *arguments: str) -> list[str]:
    return [spark_script("spark-class"), f"org.apache.spark.deploy.{name}", "--host", _HOST, *arguments]


def _wait_for_workers(cluster: Cluster, processes: list[subprocess.Popen]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline and all(process.poll() is None for process in processes):
        with suppress(OSError, ValueError):
            if cluster.status()["aliveworkers"] == len(cluster.workers):
                return
        time.sleep(_POLL_SECONDS)
    last_lines = (
        log.read_text(errors="replace").strip().rpartition("\n")[2] for log in cluster.folder.glob("*.log")
    )
    raise HsiAeError(f"the cluster did not start; its logs end with: {' | '.join(last_lines)}")
