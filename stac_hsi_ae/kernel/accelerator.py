"""Two speed-ups that rest on Numba's private parts. No other module uses any, and nothing depends on these.

Each does nothing unless Numba is of a version that it was checked with, since a change in how machine code is
loaded could end the process instead of raising an error. Each also does nothing if what it needs is gone.
"""

from contextlib import suppress
from typing import Any

import numba

# To raise this, run the tests of kernel/ and codec/ with the newer Numba twice: once to compile, once to load.
NEWEST_CHECKED_NUMBA = (0, 68)


def is_checked() -> bool:
    """Tell whether the installed Numba is one that the speed-ups were checked with."""
    return numba.version_info.short <= NEWEST_CHECKED_NUMBA


def speed_up_loading(dispatcher: Any) -> None:
    """Make a compiled function look in its cache without preparing the compiler first.

    Before it reads the cache, Numba imports all that it could compile, and with that ``scipy.linalg``. This adds
    half as much again to a small decode. Machine code that is already compiled needs only Numba's runtime.
    """
    if not is_checked():
        return
    with suppress(Exception):
        from numba.core.runtime import rtsys

        cache = dispatcher._cache
        load_as_usual = cache.load_overload

        def load(*arguments: Any, **keywords: Any) -> Any:
            with suppress(Exception):
                signature, target_context = arguments
                rtsys.initialize(target_context)
                if compiled := cache._load_overload(signature, target_context):
                    return compiled
            return load_as_usual(*arguments, **keywords)

        cache.load_overload = load


def uncounted_options() -> dict[str, Any]:
    """Give the option of ``numba.njit`` that leaves out reference counts, which are atomic operations."""
    return _if_known(_nrt=False)


def inlining_options() -> dict[str, Any]:
    """Give the options that suit an inlined function, whose entry point for Python would only take time to compile."""
    return uncounted_options() | _if_known(no_cpython_wrapper=True)


def _if_known(**options: Any) -> dict[str, Any]:
    """Keep those of some undocumented options that Numba has."""
    with suppress(Exception):
        if is_checked():
            known = numba.core.cpu.CPUTargetOptions
            return {name: value for name, value in options.items() if hasattr(known, name)}
    return {}
