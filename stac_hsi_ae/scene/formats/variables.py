"""Finding the cube and its bands among the named arrays of a .mat, HDF5 or netCDF file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import Band
from stac_hsi_ae.scene.tags import interpret_bands

WAVELENGTH_NAMES = re.compile(
    r"(cent(er|re|ral)_?)?(wave_?lengths?|wl|wvl|wav|wave|lambda)(_?(nm|um|cent(er|re)s?))?", re.I
)
_FWHM_NAMES = re.compile(r"fwhms?(_?(?P<unit>nm|um))?", re.I)
_GOOD_BAND_NAMES = re.compile(r"good(_wavelengths|_bands)?|bbl", re.I)
CUBE_NAMES = re.compile(r"(surface_|toa_)?(reflectance|radiance)(_data)?", re.I)
# The most variables that a message lists.
_MAX_LISTED = 30
# The values of one attribute that go into a tag: enough for one for each band.
_MAX_TAG_VALUES = 4096


def leaf(path: str) -> str:
    """Give the name of a variable without the groups that hold it."""
    return path.rpartition("/")[2]


def as_text(values: Any) -> str:
    """Join numbers or strings with commas, and replace any byte that is not UTF-8."""
    members = [
        member if isinstance(member, bytes) else str(member).encode("utf-8", "surrogateescape")
        for member in np.ravel(values)[:_MAX_TAG_VALUES]
    ]
    return b", ".join(members).decode("utf-8", "replace").strip("\0")


def choose_variable(
    shapes: Mapping[str, tuple[int, ...]], cubes: list[str], variable: str | None, label: str
) -> str:
    """Find the variable that is asked for, by its path or its name, or else the one that is plainly the cube.

    ``shapes`` has every numeric array of the file ``label``, and ``cubes`` those that could be a scene.
    """
    if variable is not None:
        found = [name for name in shapes if name == variable.strip("/")]
        found = found or [name for name in shapes if leaf(name) == variable]
        problem = f"has {'several variables' if found else 'no variable'} named {variable!r}"
    else:
        found = [name for name in cubes if CUBE_NAMES.fullmatch(leaf(name))] or cubes
        problem = "holds several arrays that may be the cube" if found else "holds no array with three axes"
    if len(found) == 1:
        return found[0]
    choices = found or cubes or list(shapes)
    listed = ", ".join(f"{name} {shapes[name]}" for name in choices[:_MAX_LISTED])
    raise HsiAeError(f"{label} {problem}; choose with `variable` among: {listed or 'nothing'}")


def is_band_list(path: str) -> bool:
    """Tell whether a variable is named like a list of wavelengths, of widths or of good bands."""
    return any(names.fullmatch(leaf(path)) for names in (WAVELENGTH_NAMES, _FWHM_NAMES, _GOOD_BAND_NAMES))


def bands_from_lists(
    count: int,
    lists: Mapping[str, np.ndarray],
    wavelength_units: str | None = None,
    list_units: Mapping[str, str] | None = None,
) -> tuple[Band, ...]:
    """Tag bands from the first list of wavelengths, of widths and of good bands that has their length.

    ``list_units`` has the unit that a list states for itself, by the list's name.
    """
    bands: Sequence[Band] = [Band()] * count
    if name := _first_list(lists, WAVELENGTH_NAMES, count):
        bands = _tagged(bands, "wavelength", lists[name].ravel())
        if wavelength_units:
            bands = _tagged(bands, "wavelength_units", [wavelength_units] * count)
    if name := _first_list(lists, _FWHM_NAMES, count):
        bands = _tagged(bands, "fwhm", lists[name].ravel())
        if units := (list_units or {}).get(name) or _FWHM_NAMES.sub(r"\g<unit>", leaf(name)):
            bands = _with_fwhm_units(bands, units)
    if name := _first_list(lists, _GOOD_BAND_NAMES, count):
        bands = _tagged(bands, "bbl", (lists[name].ravel() != 0).astype(int))
    return tuple(bands)


def _first_list(lists: Mapping[str, np.ndarray], names: re.Pattern[str], count: int) -> str | None:
    for name, values in lists.items():
        if names.fullmatch(leaf(name)) and values.size == count and values.dtype.kind in "biuf":
            return name
    return None


def _tagged(bands: Sequence[Band], key: str, values: np.ndarray | Sequence[str]) -> list[Band]:
    return [
        replace(band, tags=band.tags | {key: str(value)}) for band, value in zip(bands, values, strict=True)
    ]


def _with_fwhm_units(bands: Sequence[Band], units: str) -> Sequence[Band]:
    """Tag the unit of the widths, unless it is that of the wavelengths, which they have without a tag."""
    tagged = _tagged(bands, "fwhm_units", [units] * len(bands))
    with_tag = [band.fwhm for band in interpret_bands(tagged, {})]
    without_tag = [band.fwhm for band in interpret_bands(bands, {})]
    return bands if with_tag == without_tag else tagged
