"""What may be named as a source, and the options for opening and searching that all commands share."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypedDict

import numpy as np

from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.catalog.search import SearchOptions
from stac_hsi_ae.scene.base import Scene

if TYPE_CHECKING:
    import pystac
    import pystac_client
    import xarray as xr

# A STAC document: its path or URL, the folder that holds it, its dictionary or its pystac object.
StacSource: TypeAlias = "str | os.PathLike[str] | dict[str, Any] | Document | pystac.STACObject"
# One scene: a raster's path or URL, a folder of band files, an open file, an array, a Scene or an Item.
Source: TypeAlias = "StacSource | IO[bytes] | np.ndarray | xr.DataArray | xr.Dataset | Scene"
# Any number of scenes: also folders of scenes, catalogues, APIs, searches, and lists of all these.
Sources: TypeAlias = "Source | Iterable[Source] | pystac_client.ItemSearch"
Signer: TypeAlias = Callable[[str], str] | str | None


class SourceOptions(TypedDict, total=False):
    """The keyword arguments that say how to open a source.

    Attributes
    ----------
    asset : str or list of str
        The key of the Item's asset that holds the cube, or the keys of its assets of one band each.
    variable : str
        The name or path of the cube's array in a Dataset, a Zarr store, or an HDF5, netCDF or .mat file.
    axes : str
        The order of that array's axes, or of those of a .npy file or an array, such as ``"row,column,band"``.
    bands : int, list of int or str
        The bands to take, counted from 1, such as ``[29, 20, 12]`` or ``"1-5,7"``.
    sign : callable or str
        A function that turns an href into the one to request, or its name as ``"module:function"``.
    """

    asset: str | Sequence[str] | None
    variable: str | None
    axes: str | None
    bands: str | int | Sequence[int] | None
    sign: Signer


class SourceAndSearchOptions(SourceOptions, SearchOptions, total=False):
    """The keyword arguments of ``SourceOptions`` and those of ``SearchOptions``."""


def check_options(options: Mapping[str, object], known: type) -> None:
    """Raise the TypeError that Python would, for a keyword that the TypedDict ``known`` does not list."""
    for name in options:
        if name not in known.__annotations__:
            raise TypeError(f"got an unexpected keyword argument {name!r}")


def split_options(options: SourceAndSearchOptions) -> tuple[SourceOptions, SearchOptions]:
    """Part the options for opening from those for searching, and refuse any other."""
    check_options(options, SourceAndSearchOptions)
    opening: Any = {name: value for name, value in options.items() if name in SourceOptions.__annotations__}
    search: Any = {name: value for name, value in options.items() if name not in opening}
    return opening, search
