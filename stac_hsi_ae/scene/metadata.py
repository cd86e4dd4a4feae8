"""What a scene is besides its samples."""

import datetime as dt
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError

MAX_BANDS = 4096
MAX_SIDE = 1_000_000
MAX_PIXELS = 1 << 32
DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64")
BAND_FIRST = ("band", "row", "column")
DOMAIN_MARK = "::"  # a tag of another GDAL metadata domain is named DOMAIN::KEY


@dataclass(frozen=True)
class Band:
    """A physical value is ``stored * scale + offset``. ``tags`` keep the source's own spelling."""

    name: str | None = None
    wavelength: float | None = None  # µm
    fwhm: float | None = None  # µm
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    good: bool = True  # False on a bad-band list
    color: str | None = None  # the name of a rasterio ColorInterp
    tags: dict[str, str] = field(default_factory=dict)


class ControlPoint(NamedTuple):
    row: float
    col: float
    x: float
    y: float
    z: float = 0.0


@dataclass(frozen=True)
class Metadata:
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
    datetime: dt.datetime | None = None  # of acquisition, in UTC
    has_mask: bool = False
    axes: tuple[str, ...] = BAND_FIRST  # the order of a source that is a bare array

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", np.dtype(self.dtype).newbyteorder("="))
        object.__setattr__(self, "bands", tuple(self.bands))
        check_limits(self.shape, self.dtype)

    @classmethod
    def plain(cls, shape: Sequence[int], dtype: Any, **fields: Any) -> "Metadata":
        """Metadata for a (band, row, column) shape whose bands have no description."""
        check_limits(shape, np.dtype(dtype))
        return cls(int(shape[1]), int(shape[2]), np.dtype(dtype), (Band(),) * shape[0], **fields)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.bands), self.height, self.width

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def wavelengths(self) -> np.ndarray | None:
        """Band centres in µm, or None unless every band has one."""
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
        """The metadata of a part of the scene. Bands are zero-based."""
        part = self if bands is None else replace(self, bands=tuple(self.bands[band] for band in bands))
        if window is None or window == Window(0, 0, self.width, self.height):
            return part
        left, top = int(window.col_off), int(window.row_off)
        shifts = {f"RPC{DOMAIN_MARK}LINE_OFF": top, f"RPC{DOMAIN_MARK}SAMP_OFF": left}
        moved = {
            key: repr(float(self.tags[key].split()[0]) - by) for key, by in shifts.items() if key in self.tags
        }
        return replace(
            part,
            height=int(window.height),
            width=int(window.width),
            transform=None if self.transform is None else _shifted(self.transform, left, top),
            gcps=tuple(point._replace(row=point.row - top, col=point.col - left) for point in self.gcps),
            tags=self.tags | moved,
            bands=tuple(_without_statistics(band) for band in part.bands),
        )


def check_limits(shape: Sequence[int], dtype: np.dtype) -> None:
    """Refuse a (band, row, column) shape or a type that is not supported, before anything is allocated."""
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
    x, y = grid.c + grid.a * left + grid.b * top, grid.f + grid.d * left + grid.e * top
    return Affine(grid.a, grid.b, x, grid.d, grid.e, y)


def _without_statistics(band: Band) -> Band:
    return replace(
        band, tags={key: text for key, text in band.tags.items() if not key.startswith("STATISTICS_")}
    )
