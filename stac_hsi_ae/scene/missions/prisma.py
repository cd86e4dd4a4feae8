"""PRISMA at levels 1, 2B, 2C and 2D: a cube for each of two detectors, described by the file's attributes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.axes import INTERLEAVES, AxesOption, parse_axes
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.missions.mission import Mission, Sensor
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.scene.tags import interpret

if TYPE_CHECKING:
    from stac_hsi_ae.scene.formats.hdf5.grid import Arrays

Attributes = Mapping[str, np.ndarray]

# In the swath HCO the detectors are co-registered. Level 1 also has them as they were recorded, in HRC.
_CUBE = re.compile(
    r"(?P<swath>HDFEOS/SWATHS/PRS_(?P<level>L1|L2[BCD])_(?P<kind>HCO|HRC))"
    r"/Data Fields/(?P<detector>VNIR|SWIR)_Cube"
)
_AXES = INTERLEAVES["bil"]
# Level 2 stores the range from L2Scale*Min to L2Scale*Max in this many steps.
_LEVEL_2_STEPS = 65535
_RADIANCE_LEVELS = ("L1", "L2B")
_RADIANCE_UNIT = "W m-2 sr-1 um-1"
# The decimals of a metre that count in a pixel's size, since the corners are float32 and off by decimetres.
_PIXEL_SIZE_DIGITS = 2


class Prisma(Mission):
    """PRISMA's HDF-EOS files."""

    sensors: ClassVar[Mapping[str, Sensor]] = {r"PRS_L\d": Sensor("prisma", "hyc")}
    masks = ("Cloud_Mask", "SunGlint_Mask", "LandCover_Mask")

    def open_hdf5(
        self, href: str, arrays: "Arrays", variable: str | None, axes: AxesOption | None
    ) -> Scene | None:
        """Open both detectors as one cube by wavelength, or else the ``variable`` in its stored order."""
        from stac_hsi_ae.scene.formats.hdf5.reader import open_hdf5

        cubes = [cube for cube in map(_CUBE.fullmatch, arrays) if cube and arrays[cube.string].ndim == 3]
        if not cubes:
            return None
        if axes is not None and parse_axes(axes, arrays[cubes[0].string].shape)[0] != _AXES:
            raise HsiAeError(
                f"{storage.redact(href)} is from PRISMA, whose axes are row,band,column; leave out `axes`"
            )
        cubes.sort(key=lambda cube: (cube["kind"], cube["detector"] != "VNIR"))
        if variable is None:
            return _open_detectors(
                href, arrays, [cube for cube in cubes if cube["swath"] == cubes[0]["swath"]]
            )
        for cube in cubes:
            if variable.strip("/") in (cube.string, f"{cube['detector']}_Cube"):
                return open_hdf5(href, cube.string, _AXES).replace(meta=_metadata(href, arrays, [cube]))
        return open_hdf5(href, variable, _AXES)


def _open_detectors(href: str, arrays: "Arrays", cubes: Sequence[re.Match[str]]) -> Scene:
    """Join the detectors' bands, by rising wavelength and with the unused ones last."""
    from stac_hsi_ae.scene.formats.hdf5.joined import JoinedArrays
    from stac_hsi_ae.scene.formats.hdf5.reader import open_cube

    parts = {
        cube.string: open_cube(href, cube.string, _AXES, _metadata(href, arrays, [cube]), ())
        for cube in cubes
    }
    if len({(part.shape[1:], part.meta.dtype) for part in parts.values()}) > 1:
        raise HsiAeError(
            f"the detectors of {storage.redact(href)} differ in size or type; "
            "choose one with `variable='VNIR_Cube'` or `variable='SWIR_Cube'`"
        )
    meta = _metadata(href, arrays, cubes)
    order = np.argsort([band.wavelength or math.inf for band in meta.bands], kind="stable")
    return Subset(JoinedArrays(href, parts, _AXES, meta), bands=order.tolist())


def _metadata(href: str, arrays: "Arrays", cubes: Sequence[re.Match[str]]) -> Metadata:
    """Describe the bands of some cubes of one swath, in their stored order."""
    from stac_hsi_ae.scene.formats.hdf5.file import as_text, attributes

    first = arrays[cubes[0].string]
    height, _, width = first.shape
    found = attributes(first.file)
    # The lists go by each detector's stored order, and the bands have what they say.
    tags = {key: as_text(values) for key, values in found.items() if not key.startswith("List_")}
    try:
        bands = [band for cube in cubes for band in _bands(found, cube, arrays[cube.string].shape[1])]
        meta = Metadata(height, width, first.dtype, tuple(bands), tags=tags, axes=_AXES)
        if cubes[0]["level"] == "L2D":
            return interpret(replace(meta, **_grid(found, height, width)))
    except KeyError as error:
        raise HsiAeError(f"{storage.redact(href)} lacks PRISMA's attribute {error.args[0]}") from None
    except (ValueError, ZeroDivisionError) as error:
        raise HsiAeError(f"cannot use PRISMA's attributes in {storage.redact(href)}: {error}") from None
    return interpret(_with_positions(meta, arrays, cubes[0]))


def _bands(found: Attributes, cube: re.Match[str], count: int) -> list[Band]:
    """Describe a detector's bands. One that is not in use has the wavelength 0, and counts as bad."""
    detector = cube["detector"].capitalize()
    if cube["level"] == "L1":
        scale = 1 / _number(found, f"ScaleFactor_{detector}")
        offset = 0 - _number(found, f"Offset_{detector}")
    else:
        offset = _number(found, f"L2Scale{detector}Min")
        scale = (_number(found, f"L2Scale{detector}Max") - offset) / _LEVEL_2_STEPS
    unit = _RADIANCE_UNIT if cube["level"] in _RADIANCE_LEVELS else None
    centres, widths = found[f"List_Cw_{detector}"], found[f"List_Fwhm_{detector}"]
    if not len(centres) == len(widths) == count:
        raise ValueError(f"they list {len(centres)} bands for {cube['detector']}_Cube, which has {count}")
    bands = []
    for number, (centre, width) in enumerate(zip(centres, widths, strict=True), 1):
        tags = {"wavelength": str(centre), "fwhm": str(width), "wavelength_units": "Nanometers"}
        tags["bbl"] = "1" if float(centre) > 0 else "0"
        bands.append(Band(f"{cube['detector']} {number}", scale=scale, offset=offset, unit=unit, tags=tags))
    return bands


def _grid(found: Attributes, height: int, width: int) -> dict[str, Any]:
    """Give the fields of Metadata that place level 2D, whose corners are the centres of their pixels."""
    left, top = _number(found, "Product_ULcorner_easting"), _number(found, "Product_ULcorner_northing")
    right, bottom = _number(found, "Product_LRcorner_easting"), _number(found, "Product_LRcorner_northing")
    across = round((right - left) / (width - 1), _PIXEL_SIZE_DIGITS)
    down = round((bottom - top) / (height - 1), _PIXEL_SIZE_DIGITS)
    return {
        "crs": CRS.from_epsg(int(_number(found, "Epsg_Code"))),
        "transform": Affine(across, 0, left - across / 2, 0, down, top - down / 2),
    }


def _with_positions(meta: Metadata, arrays: "Arrays", cube: re.Match[str]) -> Metadata:
    """Place a swath by its own positions, since the file has those of other swaths too."""
    from stac_hsi_ae.scene.formats.hdf5.swath import POSITION_TAGS

    end = f"_{cube['detector']}" if cube["level"] == "L1" else ""
    paths = [f"{cube['swath']}/Geolocation Fields/{name}{end}" for name in ("Longitude", "Latitude")]
    if not all(path in arrays and arrays[path].shape == meta.shape[1:] for path in paths):
        return meta
    tags = meta.tags | dict(zip(POSITION_TAGS, paths, strict=True))
    return replace(meta, tags=tags, **cf.swath_control_points(*(arrays[path] for path in paths)))


def _number(found: Attributes, key: str) -> float:
    """Read an attribute that is one finite number."""
    number = float(found[key].item())
    if not math.isfinite(number):
        raise ValueError(f"{key} is {number}")
    return number
