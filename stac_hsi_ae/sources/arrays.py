"""Arrays of NumPy and xarray as scenes."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import ArrayScene, Scene
from stac_hsi_ae.scene.formats.axes import BAND_LAST, band_first, guess_axes, parse_axes, shown_axes
from stac_hsi_ae.scene.formats.variables import bands_from_lists
from stac_hsi_ae.scene.metadata import BAND_FIRST, Band, Metadata
from stac_hsi_ae.scene.tags import interpret_bands

if TYPE_CHECKING:
    import xarray as xr

Array: TypeAlias = "np.ndarray | xr.DataArray | xr.Dataset"

# The length from which the first two axes may be a picture's sides, where the samples do not tell.
_LEAST_PICTURE_SIDE = 64
# The bands of a colour picture or a multispectral scene, which are too few to be known by their samples.
_FEW_BANDS = range(3, 8)
# A lead of the last axis that is too small to choose the order by, but nearly always right on real scenes.
_SUSPICIOUS_LEAD = 2


def as_scene(
    array: Array,
    *,
    name: str | None = None,
    wavelengths: Sequence[float] | np.ndarray | None = None,
    fwhm: Sequence[float] | np.ndarray | None = None,
    crs: CRS | str | int | None = None,
    transform: Affine | None = None,
    nodata: float | None = None,
    variable: str | None = None,
    axes: str | None = None,
) -> Scene:
    """Describe an array, so that `encode` and every other function take it as they would a file.

    What is given here replaces what a DataArray or a Dataset says of itself. No sample is copied or computed.

    Parameters
    ----------
    array : ndarray, xarray.DataArray or xarray.Dataset
        The samples. A NumPy array has the shape (n_bands, n_rows, n_columns), unless ``axes`` or the number
        of ``wavelengths`` says otherwise.
    name : str, optional
        The id of the scene's Item. By default it is the name of the DataArray, or else "scene".
    wavelengths, fwhm : array-like of shape (n_bands,), optional
        The bands' centres and widths, both in nm or both in µm.
    crs : rasterio.crs.CRS, str or int, optional
        The CRS of the grid, such as ``"EPSG:32633"``.
    transform : affine.Affine, optional
        The grid, from (column, row) to (x, y), as rasterio gives it.
    nodata : float, optional
        The value that marks a missing sample. NaN always does.
    variable : str, optional
        The cube of a Dataset that has several.
    axes : str, optional
        The order of the axes, such as ``"row,column,band"``.

    Returns
    -------
    Scene
        The array with its description.

    Examples
    --------
    >>> import numpy as np
    >>> from rasterio import Affine
    >>> from stac_hsi_ae import encode
    >>> cube = np.random.default_rng(0).integers(1000, size=(20, 30, 4), dtype="int16")
    >>> grid = {"crs": "EPSG:32633", "transform": Affine(30, 0, 400_000, 0, -30, 5_800_000)}
    >>> scene = as_scene(cube, name="plot", wavelengths=[460, 550, 640, 860], nodata=-9999, **grid)
    >>> scene.shape, scene.meta.wavelengths.tolist()
    ((4, 20, 30), [0.46, 0.55, 0.64, 0.86])
    >>> encode(scene, "plots").scenes[0].id
    'plot'
    """
    if not is_array(array):
        raise TypeError(f"a {type(array).__name__} is not an array of NumPy or xarray")
    if isinstance(array, np.ndarray):
        if variable is not None:
            raise HsiAeError(
                "the source is an array, which has no variables; `variable` is only for a Dataset"
            )
        scene: Scene = ArrayScene(_band_first(array, axes, wavelengths))
    else:
        from stac_hsi_ae.scene.formats.xarray.reader import open_xarray  # xarray is slow to import.

        scene = open_xarray(array, variable, axes)
    meta = _with_grid(scene.meta, crs, transform)
    if wavelengths is not None:
        meta = replace(meta, bands=_with_wavelengths(meta.bands, wavelengths, fwhm))
    elif fwhm is not None:
        raise HsiAeError("`fwhm` needs `wavelengths`, whose unit it has")
    if nodata is not None:
        meta = replace(meta, nodata=np.asarray(nodata).item())
        if meta.stored_nodata is None:
            raise HsiAeError(f"no sample of the type {meta.dtype} can equal `nodata={nodata}`")
    return scene.replace(meta=meta, name=name or scene.name)


def is_array(source: object) -> TypeGuard[Array]:
    """Tell whether a source is an array of NumPy or xarray, without importing xarray."""
    xarray = sys.modules.get("xarray")
    is_labelled = xarray is not None and isinstance(source, xarray.DataArray | xarray.Dataset)
    return is_labelled or isinstance(source, np.ndarray)


def is_dataset(source: object) -> bool:
    """Tell whether a source is an xarray Dataset, which is the only kind of array that has variables."""
    return is_array(source) and not hasattr(type(source), "shape")


def _band_first(
    array: np.ndarray, axes: str | None, wavelengths: Sequence[float] | np.ndarray | None
) -> np.ndarray:
    """Put the bands first, and refuse an array that seems to have them elsewhere if nothing says where."""
    if axes is not None:
        order, shape = parse_axes(axes, array.shape)
        return array.reshape(shape).transpose(band_first(order))
    if array.ndim != len(BAND_FIRST):
        return array  # The scene refuses it.
    if wavelengths is not None and array.shape.count(len(wavelengths)) == 1:
        return array.transpose(band_first(guess_axes(array.shape, "the array", [len(wavelengths)])))
    order = shown_axes(np.asarray(array)) or (BAND_LAST if _may_be_band_last(array) else BAND_FIRST)
    if order != BAND_FIRST:
        raise HsiAeError(
            f"the array of shape {array.shape} looks like ({', '.join(order)}); pass `axes='{','.join(order)}'` "
            f"for {array.shape[order.index('band')]} bands, or `axes='band,row,column'` for {len(array)}"
        )
    return array


def _may_be_band_last(array: np.ndarray) -> bool:
    """Tell whether the shape or the samples hint at (row, column, band), where the samples leave a doubt."""
    first, middle, last = array.shape
    is_picture = min(first, middle) >= _LEAST_PICTURE_SIDE and (first == middle != last or last in _FEW_BANDS)
    return is_picture or shown_axes(np.asarray(array), _SUSPICIOUS_LEAD) == BAND_LAST


def _with_grid(meta: Metadata, crs: CRS | str | int | None, transform: Affine | None) -> Metadata:
    if transform is not None:
        if not isinstance(transform, Affine):
            raise HsiAeError("`transform` takes an Affine; Affine.from_gdal makes one of GDAL's six numbers")
        meta = replace(meta, transform=transform, gcps=(), gcp_crs=None)
    if crs is None:
        return meta
    if meta.transform is None:
        raise HsiAeError("`crs` needs a grid; pass `transform` too")
    try:
        return replace(meta, crs=CRS.from_user_input(crs))
    except ValueError as error:
        raise HsiAeError(f"cannot use `crs={str(crs)!r}`: {error}") from None


def _with_wavelengths(
    bands: Sequence[Band],
    wavelengths: Sequence[float] | np.ndarray,
    fwhm: Sequence[float] | np.ndarray | None,
) -> tuple[Band, ...]:
    given = {"wavelengths": wavelengths, "fwhm": fwhm}
    lists = {name: np.asarray(values) for name, values in given.items() if values is not None}
    for name, values in lists.items():
        if values.shape != (len(bands),) or values.dtype.kind not in "iuf":
            raise HsiAeError(f"`{name}` takes a number for each of the array's {len(bands)} bands")
    described = interpret_bands(bands_from_lists(len(bands), lists), {})
    return tuple(
        replace(band, wavelength=new.wavelength, fwhm=new.fwhm, tags=new.tags)
        for band, new in zip(bands, described, strict=True)
    )
