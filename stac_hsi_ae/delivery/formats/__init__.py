"""One module for each way in which files hold samples. Each is a ``CubeFormat``."""

import pkgutil
from importlib import import_module
from typing import cast

from stac_hsi_ae.delivery.placement import CubeFormat

# The values of ``CubeFile.format`` that can be rebuilt. Products store them, and each names a module here.
FORMATS = frozenset(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")


def cube_format(name: str) -> CubeFormat:
    """Load the module of one of the ``FORMATS``. Several need a library that is slow to import."""
    return cast(CubeFormat, import_module(f"{__name__}.{name}"))
