"""Finding the cube and its bands among the named arrays of a .mat, HDF5 or netCDF file."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import Band

WAVELENGTHS = re.compile(
    r"(cent(er|re|ral)_?)?(wave_?lengths?|wl|wvl|wav|wave|lambda)(_?(nm|um|cent(er|re)s?))?", re.I
)
_LISTS = {
    "wavelength": WAVELENGTHS,
    "fwhm": re.compile(r"fwhms?(_?(nm|um))?", re.I),
    "bbl": re.compile(r"good_wavelengths|good_bands|bbl", re.I),
}
_CUBES = re.compile(r"(surface_|toa_)?(reflectance|radiance)(_data)?", re.I)


def leaf(name: str) -> str:
    return name.rpartition("/")[2]


def choose(shapes: Mapping[str, tuple[int, ...]], cubes: list[str], variable: str | None, label: str) -> str:
    """The variable that is asked for, by its path or its name, or else the one that is plainly the cube."""
    if variable is not None:
        found = [name for name in shapes if name == variable.strip("/")]
        found = found or [name for name in shapes if leaf(name) == variable]
        problem = f"has {'several variables' if found else 'no variable'} named {variable!r}"
    else:
        found = [name for name in cubes if _CUBES.fullmatch(leaf(name))] or cubes
        problem = "holds several arrays that may be the cube" if found else "holds no array with three axes"
    if len(found) == 1:
        return found[0]
    listed = ", ".join(f"{name} {shapes[name]}" for name in (found or cubes or list(shapes))[:30])
    raise HsiAeError(f"{label} {problem}; choose with `variable` among: {listed or 'nothing'}")


def is_band_list(name: str) -> bool:
    return any(pattern.fullmatch(leaf(name)) for pattern in _LISTS.values())


def bands_from_lists(
    count: int, lists: Mapping[str, np.ndarray], units: str | None = None
) -> tuple[Band, ...]:
    """Bands tagged from the first list of wavelengths, of widths and of good bands that has their length."""
    bands = [Band()] * count
    for key, pattern in _LISTS.items():
        fitting = (v for name, v in lists.items() if pattern.fullmatch(leaf(name)) and v.size == count)
        values = next((values.ravel() for values in fitting if values.dtype.kind in "biuf"), None)
        if values is not None:
            texts = map(str, (values != 0).astype(int) if key == "bbl" else values)
            extra = {"wavelength_units": units} if units and key == "wavelength" else {}
            bands = [
                replace(b, tags=b.tags | {key: text} | extra) for b, text in zip(bands, texts, strict=True)
            ]
    return tuple(bands)
