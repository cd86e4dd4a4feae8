"""Timing of whole commands."""

import compileall
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import stac_hsi_ae

BIN = Path(sys.executable).parent
OURS = BIN / "stac-hsi-ae"

# An editable install has no bytecode where Python is told to write none, whereas pip has compiled the peers'.
compileall.compile_dir(Path(stac_hsi_ae.__file__).parent, quiet=1)


class Cost(NamedTuple):
    seconds: float
    megabytes: int  # the peak resident memory of the command's own process
    cpu_seconds: float  # those of all its threads, in the program and in the system


def timed(*command, cwd=None, env=None) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, cwd=cwd, env=env)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - started, usage.ru_maxrss // 1024, usage.ru_utime + usage.ru_stime)


def peer(name: str, action: str, *arguments, keeps_memory: bool = True) -> Cost:
    """Time a peer. SZ3 is a seventh faster if glibc keeps freed memory, which makes no difference to us."""
    limits = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 30)}
    command = (sys.executable, "-m", "benchmarks.peer_command", name, action, *arguments)
    return timed(*command, env=os.environ | limits if keeps_memory else None)
