"""Compiling inner loops with Numba, and keeping their machine code on disk for the next process."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from numba.core import event
from numba.extending import is_jitted

from stac_hsi_ae.kernel import accelerator
from stac_hsi_ae.kernel.fingerprint import fingerprint
from stac_hsi_ae.kernel.spare_cache import caching_in_temporary_folder
from stac_hsi_ae.kernel.warm_up import WarmUp
from stac_hsi_ae.progress import note_once

# In a kernel's signature: a machine integer, whose width Numba infers.
Int = Any

# No fastmath: the kernels that decode use integers alone, and the others must round as IEEE 754 says.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def kernel(
    function: Callable[..., Any] | None = None,
    *,
    allocates: bool = True,
    warm_up: WarmUp | None = None,
    **options: Any,
) -> Callable[..., Any]:
    """Compile a function on its first call, and cache the machine code.

    The cache lies beside the package, in the user's cache folder or in the temporary folder: in the first that
    can be written. Where none can, or the disk is full, each process compiles the function for itself.

    Parameters
    ----------
    function : callable
        A function that Numba can compile. It may use constants and ``inlined`` functions of any module of its
        package that its own module imports.
    allocates : bool, default=True
        ``@kernel(allocates=False)`` is for a function that makes no array. It then counts no references to the
        slices that it takes, each of which would wait until all earlier writes have reached the cache.
    warm_up : WarmUp, optional
        What to run in another process if this function has to be compiled.
    **options
        Further options of ``numba.njit``.
    """
    if function is None:
        return partial(kernel, allocates=allocates, warm_up=warm_up, **options)
    options |= _OPTIONS | accelerator.kernel_options(allocates)
    # Numba notices changes to the function's own file only, but it names its cache files after the function.
    function.__qualname__ += f"_{fingerprint(function.__module__)}"
    dispatcher = _cached_if_possible(partial(numba.njit, function, **options))
    if is_jitted(dispatcher):  # false under NUMBA_DISABLE_JIT
        accelerator.speed_up_loading(dispatcher)
        listener = _OnCompiling(dispatcher, warm_up if dispatcher.stats.cache_path else None)
        dispatcher.compile = partial(_load_or_compile, dispatcher.compile, listener)  # type: ignore[method-assign]
    return dispatcher


def _cached_if_possible(decorate: Callable[..., Any]) -> Any:
    # Numba raises a RuntimeError if it can write to none of its folders.
    with suppress(RuntimeError):
        return decorate(cache=True)
    with suppress(RuntimeError, OSError), caching_in_temporary_folder():
        return decorate(cache=True)
    return decorate()


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function into each kernel that calls it. It must not allocate, and only kernels may call it."""
    return numba.njit(function, forceinline=True, **_OPTIONS, **accelerator.inlining_options())


class _OnCompiling(event.Listener):
    """Explains the wait when Numba compiles, which it does only if the cache has nothing, and starts a warm-up."""

    def __init__(self, dispatcher: Any, warm_up: WarmUp | None) -> None:
        self._dispatcher = dispatcher
        self._warm_up = warm_up
        self._awaited: threading.Thread | None = None

    def on_start(self, event: event.Event) -> None:
        note_once("Compiling inner loops for this computer. This takes some seconds, once.")
        if self._warm_up:
            thread = self._warm_up.start()
            self._awaited = thread if self._warm_up.is_awaited else None
            self._warm_up = None

    def on_end(self, event: event.Event) -> None:
        # The functions that the kernel calls end before it does. Numba lets no other thread compile meanwhile.
        if self._awaited and event.data["dispatcher"] is self._dispatcher:
            self._awaited.join()


def _load_or_compile(compile_for: Callable[[Any], Any], listener: _OnCompiling, signature: Any) -> Any:
    with event.install_listener("numba:compile", listener):
        try:
            return compile_for(signature)
        except OSError:
            # The disk is full. Numba keeps the machine code before it saves it, so a second call finds it.
            return compile_for(signature)
