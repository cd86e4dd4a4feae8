"""The speed-ups that rest on Numba's private parts. No other module uses any, and nothing depends on these.

Each does nothing unless Numba is of a version that it was checked with, since a change in how machine code is
loaded could end the process instead of raising an error. Each also does nothing if what it needs is gone.
"""

from contextlib import suppress
from typing import Any

import numba
from numba.core.compiler import Compiler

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


def kernel_options(allocates: bool) -> dict[str, Any]:
    """Give the options of ``numba.njit`` that leave out an entry point for C, and any needless reference counts."""
    return _if_known(no_cfunc_wrapper=True) | ({} if allocates else _if_known(_nrt=False))


def inlining_options() -> dict[str, Any]:
    """Give the options that suit an inlined function, whose own machine code would only take time to compile."""
    if not _if_known(no_cpython_wrapper=True, no_cfunc_wrapper=True):
        return {}
    return (
        kernel_options(allocates=False)
        | _if_known(no_cpython_wrapper=True)
        | {"pipeline_class": _ForInlining}
    )


class _ForInlining(Compiler):
    """Translates a function for LLVM, and leaves it to be optimised and assembled inside the kernels that call it."""

    def compile_extra(self, function: Any) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)

        def keep_for_inlining() -> None:
            for defined in library.get_defined_functions():
                if "alwaysinline" in b" ".join(defined.attributes).decode():
                    defined.linkage = "available_externally"

        library._optimize_final_module = keep_for_inlining
        self.state.library = library
        return super().compile_extra(function)


def _if_known(**options: Any) -> dict[str, Any]:
    """Keep those of some undocumented options that Numba has."""
    with suppress(Exception):
        if is_checked():
            known = numba.core.cpu.CPUTargetOptions
            return {name: value for name, value in options.items() if hasattr(known, name)}
    return {}
