"""Compilation of the inner loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from stac_hsi_ae.progress import note_once

# No fastmath: the kernels that decode use integers alone, and those that do not must round as IEEE 754 says.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_INLINED: dict[str, Any] = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}


class _Cache(FunctionCache):
    """Loads machine code without first importing all of the compiler and SciPy, which takes half a second.

    This rests on Numba's private methods, which is why setup.cfg pins its minor version.
    """

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            if compiled := self._load_overload(signature, target_context):
                return compiled
        note_once("Compiling inner loops for this computer. This takes some seconds, once.")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk is no reason not to decode
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, into a cache beside the package or, if that is read-only, in the user's own."""
    compiled: Any = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # neither place is writable
        compiled._cache = _Cache(function)
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A piece of a kernel. It allocates nothing, so it goes without reference counts, which are atomic.

    Numba's cache watches only the kernel's own file: keep both in one.
    """
    return numba.njit(**_OPTIONS, **_INLINED)(function)
