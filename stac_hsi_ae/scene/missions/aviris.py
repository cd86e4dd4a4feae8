"""AVIRIS Classic, -NG, -3 and -5, and JPL's PRISM: the files of a flight line, which may be cut into scenes."""

import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from stac_hsi_ae import storage
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.axes import AxesOption
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.missions.mission import ListFolder, Mission, Sensor
from stac_hsi_ae.scene.tags import interpret

if TYPE_CHECKING:
    from stac_hsi_ae.scene.formats.hdf5.grid import Arrays

# Classic's flight lines are like f180522t01p00r07, and the others' like ang20170228t170016.
_CLASSIC_LINE = r"f\d{6}t\d\dp\d\d_?r\d\d"
_LINE = re.compile(rf"{_CLASSIC_LINE}|(ang|av\d|prm)\d{{8}}t\d{{6}}", re.IGNORECASE)
# What follows the flight line in the name of one of its scenes: _000 at once, or Classic's _sc01.
_SCENE_NUMBER = re.compile(r"(^_|_sc)(?P<number>\d{2,3})(?![a-z\d])", re.IGNORECASE)
_RASTER_COMPANION = re.compile(r"[_.](obs|loc|glt|igm|mask|bandmask)(?![a-z])", re.IGNORECASE)
# How the names of Classic's calibration, navigation and notes end.
_OTHER_COMPANION = re.compile(r"[_.](gain|spc|rcc|geo|eph|nav|eng|info|plog|readme)(\.txt)?$", re.IGNORECASE)
# Classic's radiance as it is delivered. What is made from it keeps the start of its name, and not its units.
_CLASSIC_RADIANCE = re.compile(
    rf"{_CLASSIC_LINE}(?!.*(rfl|refl|corr|h2o)).*(sc\d\d|ort|geo)(\.[a-z])?[_.]img(\.[a-z]+)*", re.IGNORECASE
)
_RADIANCE_UNIT = "uW cm-2 nm-1 sr-1"
# The arrays of a netCDF file of AVIRIS-3 or -5 that is not on the map.
_SWATH_ARRAYS = {"lines", "samples", "lon", "lat", "transverse_mercator", "radiance/radiance"}

_log = logging.getLogger(__name__)


class Aviris(Mission):
    """The deliveries of JPL's airborne spectrometers."""

    sensors: ClassVar[Mapping[str, Sensor]] = {
        _CLASSIC_LINE: Sensor("", "aviris"),
        r"ang\d{8}t": Sensor("", "aviris-ng"),
        r"av(\d)\d{8}t": Sensor("", r"aviris-\1"),
        r"prm\d{8}t": Sensor("", "prism"),
    }

    def companions_of(self, name: str, list_folder: ListFolder) -> list[str]:
        """Take the companions of the whole flight line, and those of the cube's own scene."""
        line = _LINE.match(name)
        if line is None or self.is_companion(name):
            return []
        numbers = (None, _scene_number(name[line.end() :]))
        rests = {other: other[line.end() :] for other in list_folder() if other.startswith(line[0])}
        return [
            other
            for other, rest in rests.items()
            if (_RASTER_COMPANION.search(rest) or _OTHER_COMPANION.search(rest))
            and _scene_number(rest) in numbers
            and other != name
        ]

    def is_companion(self, name: str) -> bool:
        """Know the lookup tables, positions, angles and masks."""
        return bool(_LINE.match(name) and _RASTER_COMPANION.search(name))

    def described(self, meta: Metadata, name: str, companions: Sequence[str]) -> Metadata:
        """Take Classic's wavelengths from its spc file, and the scales of its radiance from its gain file."""
        if not re.match(_CLASSIC_LINE, name, re.IGNORECASE):
            return meta
        spc, gain = (_nearest(kind, name, companions) for kind in ("spc", "gain"))
        if spc and all(band.wavelength is None for band in meta.bands):
            meta = _with_wavelengths(meta, spc)
        is_unscaled = meta.dtype.kind != "f" and all(
            (band.scale, band.offset) == (1, 0) for band in meta.bands
        )
        if gain and is_unscaled and _CLASSIC_RADIANCE.fullmatch(name):
            meta = _with_gains(meta, gain)
        return meta

    def open_hdf5(
        self, href: str, arrays: "Arrays", variable: str | None, axes: AxesOption | None
    ) -> Scene | None:
        """Place a cube in the sensor's geometry by its positions. The file's grid is that of its lookup table."""
        from stac_hsi_ae.scene.formats.hdf5.reader import open_hdf5

        if not arrays.keys() >= _SWATH_ARRAYS:
            return None
        scene = open_hdf5(href, variable, axes)
        longitude, latitude = arrays["lon"], arrays["lat"]
        if scene.meta.transform is None or not longitude.shape == latitude.shape == scene.shape[1:]:
            return scene
        points = cf.swath_control_points(longitude, latitude)
        return scene.replace(meta=replace(scene.meta, crs=None, transform=None, **points))


def _scene_number(rest_of_name: str) -> str | None:
    found = _SCENE_NUMBER.search(rest_of_name)
    return found["number"] if found else None


def _nearest(kind: str, name: str, companions: Sequence[str]) -> str | None:
    """Find the gain or the spc file whose name starts most like the cube's, since a line may have versions."""
    pattern = re.compile(rf".*[_.]{kind}(\.txt)?", re.IGNORECASE)
    hrefs = [href for href in companions if pattern.fullmatch(storage.file_name(href))]

    def shared_length(href: str) -> int:
        return len(os.path.commonprefix([name, storage.file_name(href)]))  # noqa: RUF071

    return max(hrefs, key=shared_length, default=None)


def _with_wavelengths(meta: Metadata, href: str) -> Metadata:
    """Read an spc file, whose first columns are each band's centre and width in nanometres."""
    rows = _read_table(href, len(meta.bands), n_columns=2)
    if rows is None:
        return meta
    bands = []
    for band, (centre, width) in zip(meta.bands, rows, strict=True):
        tags = {"wavelength": str(centre), "fwhm": str(width), "wavelength_units": "Nanometers"}
        bands.append(replace(band, tags=band.tags | tags))
    return interpret(replace(meta, bands=tuple(bands)))


def _with_gains(meta: Metadata, href: str) -> Metadata:
    """Read a gain file, whose first column is the number by which each band is divided."""
    rows = _read_table(href, len(meta.bands), n_columns=1)
    if rows is None:
        return meta
    bands = [
        replace(band, scale=1 / gain, unit=band.unit or _RADIANCE_UNIT)
        for band, (gain,) in zip(meta.bands, rows, strict=True)
    ]
    return replace(meta, bands=tuple(bands))


def _read_table(href: str, n_bands: int, n_columns: int) -> list[list[float]] | None:
    """Read the first columns of a row for each band. Warn and give None if the file has no such rows."""
    rows = []
    for line in storage.read_bytes(href).decode("utf-8-sig", "replace").splitlines():
        with suppress(ValueError):  # A line that is not numbers is a title.
            rows.append([float(word) for word in line.replace(",", " ").split()[:n_columns]])
    rows = [row for row in rows if len(row) == n_columns]
    if len(rows) == n_bands and all(0 < value < math.inf for row in rows for value in row):
        return rows
    _log.warning(
        "%s is kept but not applied: it has %d rows of numbers, and the image needs %d, all above zero",
        storage.redact(href),
        len(rows),
        n_bands,
    )
    return None
