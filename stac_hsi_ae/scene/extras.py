"""The packages of the extra ``xarray``, which an installation may lack."""

from importlib import import_module

from stac_hsi_ae.errors import HsiAeError


def require_xarray_extra(task: str, *modules: str) -> None:
    """Refuse a task whose modules are not installed, and name the extra that brings them."""
    try:
        for module in modules:
            import_module(module)
    except ModuleNotFoundError as error:
        raise HsiAeError(
            f"{task} needs the package {error.name}: pip install 'stac-hsi-ae[xarray]'"
        ) from None
