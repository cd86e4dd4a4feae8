"""What a scene is besides its samples."""

import datetime as dt
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.valid_values import ValidValues
from stac_hsi_ae.scene.tag_parts import tags_of_bands, tags_of_window
from stac_hsi_ae.scene.tag_text import DOMAIN_MARK

# The limits lie far beyond any imaging spectrometer. They keep a damaged header from filling memory.
MAX_BANDS = 4096
MAX_SIDE = 1_000_000  # rows, or columns
MAX_PIXELS = 1 << 32
DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64")
BAND_FIRST = ("band", "row", "column")
# What the tags start with that hold rational polynomial coefficients.
RPC_PREFIX = f"RPC{DOMAIN_MARK}"
# The code of longitude and latitude on WGS 84.
WGS84_EPSG = 4326
# The decimals of a degree that are kept, which is about a centimetre.
DEGREE_DIGITS = 7
# The fewest control points that fix an affine transformation.
MIN_CONTROL_POINTS = 3


@dataclass(frozen=True)
class Band:
    """The description of one band.

    Attributes
    ----------
    name : str or None
        The band's name.
    wavelength, fwhm : float or None
        The centre of the band and its full width at half maximum, in µm.
    scale, offset : float
        A physical value is ``stored * scale + offset``.
    unit : str or None
        The unit of the physical values.
    good : bool
        False for a band on the source's list of bad bands.
    color : str or None
        The name of a member of `rasterio.enums.ColorInterp`, such as ``"red"``.
    tags : dict of str to str
        Free text about the band, in the source's own spelling.
    valid : (low, high, missing) or None
        The range of the stored values that are measurements, and values besides nodata that are not.
    """

    name: str | None = None
    wavelength: float | None = None
    fwhm: float | None = None
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    good: bool = True
    color: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    valid: ValidValues | None = None


class ControlPoint(NamedTuple):
    """A ground control point.

    Attributes
    ----------
    row, col : float
        A position in pixels from the scene's upper left corner. The first pixel's centre is at 0.5, 0.5.
    x, y, z : float
        Where that position lies, in the scene's ``gcp_crs``.
    """

    row: float
    col: float
    x: float
    y: float
    z: float = 0.0


@dataclass(frozen=True)
class Metadata:
    """All that describes a scene. Use `dataclasses.replace` to make a changed copy.

    Attributes
    ----------
    height, width : int
        The numbers of rows and columns.
    dtype : numpy.dtype
        The type of the samples, in this machine's byte order: an integer type, float32 or float64.
    bands : tuple of Band
        One description for each band.
    nodata : float or None
        The stored value that marks a missing sample.
    crs : rasterio.crs.CRS or None
        The coordinate reference system of ``transform``.
    transform : affine.Affine or None
        The map grid, from (column, row) to (x, y).
    gcps : tuple of ControlPoint
        Control points, which place a scene that has no grid.
    gcp_crs : rasterio.crs.CRS or None
        The coordinate reference system of ``gcps``.
    tags : dict of str to str
        Free text about the scene, in the source's own spelling.
    datetime : datetime.datetime or None
        The time of acquisition, in UTC.
    has_mask : bool
        Whether the scene has a mask band.
    axes : tuple of str
        The order of "band", "row" and "column" in a source that is a bare array. Reading always gives
        (band, row, column).

    Examples
    --------
    >>> meta = Metadata(100, 200, "int16", [Band(wavelength=0.45), Band(wavelength=0.55)], nodata=-9999)
    >>> meta.shape, meta.wavelengths.tolist()
    ((2, 100, 200), [0.45, 0.55])
    >>> meta.window(Window(0, 0, 20, 10), bands=[1]).shape
    (1, 10, 20)
    """

    height: int
    width: int
    dtype: np.dtype
    bands: tuple[Band, ...]
    nodata: float | None = None
    crs: CRS | None = None
    transform: Affine | None = None
    gcps: tuple[ControlPoint, ...] = ()
    gcp_crs: CRS | None = None
    tags: dict[str, str] = field(default_factory=dict)
    datetime: dt.datetime | None = None
    has_mask: bool = False
    axes: tuple[str, ...] = BAND_FIRST

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", np.dtype(self.dtype).newbyteorder("="))
        object.__setattr__(self, "bands", tuple(self.bands))
        check_limits(self.shape, self.dtype)

    @classmethod
    def plain(cls, shape: Sequence[int], dtype: DTypeLike, **fields: Any) -> "Metadata":
        """Make metadata whose bands have no description.

        Parameters
        ----------
        shape : sequence of int
            The numbers of bands, rows and columns.
        dtype : data-type
            The type of the samples.
        **fields
            Further attributes, such as ``nodata``, ``crs`` and ``transform``.

        Returns
        -------
        Metadata
            The metadata.
        """
        check_limits(shape, np.dtype(dtype))
        return cls(int(shape[1]), int(shape[2]), np.dtype(dtype), (Band(),) * shape[0], **fields)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of bands, rows and columns."""
        return len(self.bands), self.height, self.width

    @property
    def nbytes(self) -> int:
        """The bytes of all samples, uncompressed."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def wavelengths(self) -> np.ndarray | None:
        """The band centres in µm, of shape (n_bands,), or None unless every band has one."""
        centres = [band.wavelength for band in self.bands]
        return None if None in centres else np.array(centres)

    @property
    def stored_nodata(self) -> np.generic | None:
        """Nodata as a value of the scene's type, or None where no sample can equal it."""
        if self.nodata is None:
            return None
        if self.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return self.dtype.type(self.nodata)
        limits = np.iinfo(self.dtype)
        fits = limits.min <= self.nodata <= limits.max and self.nodata == int(self.nodata)
        return self.dtype.type(int(self.nodata)) if fits else None

    def window(self, window: Window | None = None, bands: Sequence[int] | None = None) -> "Metadata":
        """Make the metadata of a part of the scene, with its grid, control points and RPCs moved to match.

        Parameters
        ----------
        window : rasterio.windows.Window, optional
            Whole pixels inside the scene. By default, all of it.
        bands : sequence of int, optional
            Band indices, counted from 0. By default, all bands.

        Returns
        -------
        Metadata
            The part's metadata. Tags that go by band or by position are cut or renumbered, and statistics of
            whole bands are dropped from a smaller window's.
        """
        part = self
        if bands is not None and list(bands) != list(range(len(self.bands))):
            tags = tags_of_bands(self.tags, len(self.bands), bands)
            part = replace(self, bands=tuple(self.bands[band] for band in bands), tags=tags)
        if window is None or window == Window(0, 0, self.width, self.height):
            return part
        left, top = int(window.col_off), int(window.row_off)
        return replace(
            part,
            height=int(window.height),
            width=int(window.width),
            transform=None if self.transform is None else _shifted(self.transform, left, top),
            gcps=tuple(point._replace(row=point.row - top, col=point.col - left) for point in self.gcps),
            tags=tags_of_window(part.tags, self.height, self.width, window),
            bands=tuple(_without_statistics(band) for band in part.bands),
        )


def check_limits(shape: Sequence[int], dtype: np.dtype) -> None:
    """Refuse a size or a type that is not supported, before anything is allocated.

    Parameters
    ----------
    shape : sequence of int
        The numbers of bands, rows and columns.
    dtype : numpy.dtype
        The type of the samples.
    """
    bands, height, width = map(int, shape)
    if dtype.name not in DTYPES:
        raise HsiAeError(f"samples of type {dtype.name} are not supported; the types are {', '.join(DTYPES)}")
    if min(bands, height, width) < 1:
        raise HsiAeError(f"the scene is empty: {bands} bands, {height} rows, {width} columns")
    if bands > MAX_BANDS:
        raise HsiAeError(f"the scene has {bands:,} bands; the limit is {MAX_BANDS:,}")
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise HsiAeError(
            f"the scene has {height:,} rows and {width:,} columns; "
            f"the limits are {MAX_SIDE:,} a side and {MAX_PIXELS:,} pixels"
        )


def _shifted(grid: Affine, left: int, top: int) -> Affine:
    x = grid.c + grid.a * left + grid.b * top
    y = grid.f + grid.d * left + grid.e * top
    return Affine(grid.a, grid.b, x, grid.d, grid.e, y)


def _without_statistics(band: Band) -> Band:
    tags = {key: text for key, text in band.tags.items() if not key.startswith("STATISTICS_")}
    return replace(band, tags=tags)
