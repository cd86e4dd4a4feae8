"""Progress bars."""

import os
import sys
import threading
from functools import cache

from tqdm import tqdm


class _Bar(tqdm):
    """A bar with a lock of its own and no monitor thread, so that it changes nothing in the process.

    Creating tqdm's default lock fixes the start method of multiprocessing, and makes a system semaphore
    that Python reports as leaked when a worker is interrupted.
    """

    monitor_interval = 0


def _renew_lock() -> None:
    _Bar.set_lock(threading.RLock())


_renew_lock()
if sys.platform != "win32":
    # A thread that held the lock at a fork does not exist in the child, and would never release it.
    os.register_at_fork(after_in_child=_renew_lock)


def bar(total: float | None, description: str, unit: str, enabled: bool | None = None) -> tqdm:
    """Make a progress bar on standard error that clears itself when it is closed.

    Parameters
    ----------
    total : float or None
        The number of units of work, if it is known.
    description, unit : str
        The text before the bar, and the name of one unit of work.
    enabled : bool, optional
        Whether to show the bar. By default it shows on a terminal only.
    """
    return _Bar(
        total=total,
        desc=description,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        miniters=1,  # tqdm's own choice needs the monitor thread to notice when the work slows down
        disable=None if enabled is None else not enabled,
    )


@cache
def note_once(text: str) -> None:
    """Explain a wait that no bar shows, on a terminal only and once in a process."""
    if sys.stderr and sys.stderr.isatty():
        _Bar.write(text, sys.stderr)
