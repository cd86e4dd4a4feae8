"""Compiling further kernels in a second process, since Numba compiles on one core only."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

# It is set in the process of a warm-up, which starts no further one.
_INSIDE = "STAC_HSI_AE_WARMING_UP"


class WarmUp(NamedTuple):
    """A program that fills the cache while a kernel is compiled.

    Attributes
    ----------
    module : str
        The module to run. It calls kernels that will be needed after that one.
    is_awaited : bool, default=False
        Whether they are needed at once, so that waiting for the program is quicker than compiling them here too.
    """

    module: str
    is_awaited: bool = False

    def start(self) -> threading.Thread:
        """Start the program, and give a thread that ends when it does."""
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        return thread

    def _run(self) -> None:
        """Run the module with this process's import path. If it fails, this process just compiles more."""
        if _INSIDE in os.environ:
            return
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), _INSIDE: "1"}
        quiet = subprocess.DEVNULL
        with suppress(OSError):
            command = [sys.executable, "-P", "-m", self.module]
            subprocess.run(command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet, check=False)
