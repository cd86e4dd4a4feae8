"""Compilation of the inner loops."""

from collections.abc import Callable
from typing import Any

import numba

# No fastmath: the kernels that decode use integers alone, and those that do not must round as IEEE 754 says.
_OPTIONS = {"nogil": True, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, into a cache beside the package or, if that is read-only, in the user's own."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither place is writable
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A piece of a kernel. It allocates nothing, so it goes without reference counts, which are atomic.

    Numba's cache watches only the kernel's own file: keep both in one.
    """
    return numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)
