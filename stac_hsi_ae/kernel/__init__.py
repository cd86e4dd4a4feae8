"""Compiling inner loops with Numba, and keeping their machine code on disk for the next process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.core import event
from numba.extending import is_jitted

from stac_hsi_ae.kernel import accelerator
from stac_hsi_ae.kernel.fingerprint import fingerprint
from stac_hsi_ae.progress import note_once

# In a kernel's signature: a machine integer, whose width Numba infers.
Int = Any

# No fastmath: the kernels that decode use integers alone, and the others must round as IEEE 754 says.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def kernel(function: Callable[..., Any] | None = None, *, allocates: bool = True) -> Callable[..., Any]:
    """Compile a function on its first call, and cache the machine code.

    The cache lies beside the package or, if that is read-only, in the user's own cache folder. Where neither
    can be written, or the disk is full, each process compiles the function for itself.

    Parameters
    ----------
    function : callable
        A function that Numba can compile. It may use constants and ``inlined`` functions of any module of its
        package that its own module imports.
    allocates : bool, default=True
        ``@kernel(allocates=False)`` is for a function that makes no array. It then counts no references to the
        slices that it takes, each of which would wait until all earlier writes have reached the cache.
    """
    if function is None:
        return partial(kernel, allocates=allocates)
    options = {} if allocates else accelerator.uncounted_options()
    # Numba notices changes to the function's own file only, but it names its cache files after the function.
    function.__qualname__ += f"_{fingerprint(function.__module__)}"
    try:
        dispatcher: Any = numba.njit(function, cache=True, **_OPTIONS, **options)
    except RuntimeError:  # no cache folder can be written
        dispatcher = numba.njit(function, **_OPTIONS, **options)
    if is_jitted(dispatcher):  # false under NUMBA_DISABLE_JIT
        accelerator.speed_up_loading(dispatcher)
        dispatcher.compile = partial(_load_or_compile, dispatcher.compile)  # type: ignore[method-assign]
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function into each kernel that calls it. It must not allocate, and only kernels may call it."""
    return numba.njit(function, forceinline=True, **_OPTIONS, **accelerator.inlining_options())


class _CompilingNote(event.Listener):
    """Explains the wait when Numba compiles, which it does only if the cache has nothing."""

    def on_start(self, event: event.Event) -> None:
        note_once("Compiling inner loops for this computer. This takes some seconds, once.")

    def on_end(self, event: event.Event) -> None:
        pass


def _load_or_compile(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    with event.install_listener("numba:compile", _CompilingNote()):
        try:
            return compile_for(signature)
        except OSError:
            # The disk is full. Numba keeps the machine code before it saves it, so a second call finds it.
            return compile_for(signature)
