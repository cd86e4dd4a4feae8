"""The CRS that a grid mapping states, and the units of the coordinates in it."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import rasterio
from rasterio.crs import CRS

from stac_hsi_ae.scene.formats.cf.variable import Variable, Variables, find
from stac_hsi_ae.scene.formats.variables import as_text, leaf

# The attributes that may spell out a CRS: those of CF and GDAL, of odc-geo and stackstac, and of GeoZarr.
CRS_KEYS = ("crs_wkt", "spatial_ref", "crs", "proj:wkt2", "proj:code")
# Those that are no convention's, and count only where nothing else states a CRS.
_INFORMAL_KEYS = ("epsg_code", "epsg", "proj4", "proj4_params", "proj4_string", "proj4text", "esri_pe_string")
_METRES = {
    r"m|met(er|re)s?": 1.0,
    r"km|kilomet(er|re)s?": 1000.0,
    r"cm|centimet(er|re)s?": 0.01,
    r"ft|(international.)?f(oo|ee)t": 0.3048,
    r"us.(survey.)?f(oo|ee)?t|f(oo|ee)?t.?us": 1200 / 3937,
}
_RADIANS = {r"rad(ians?)?": 1.0, r"(micro|[uµμ])rad(ians?)?": 1e-6, r"deg(rees?)?(_\w+)?": math.pi / 180}
_SCALED_UNIT = re.compile(r"(?P<factor>\d+\.?\d*(e[+-]?\d+)?)?[\s*]*(?P<unit>.*)")
# Units that differ by less than this share are taken for one, since "feet" is also said of US survey feet.
_SAME_UNIT = 1e-5
# No false origin is this many metres. The largest, of Gauss-Krüger zones, are some 60,000 km.
_LARGEST_FALSE_ORIGIN = 1e8
_FALSE_ORIGIN = ("false_easting", "false_northing")
# Files mix up these names of one parameter. pyproj knows one for each projection, and takes a default without it.
_SYNONYMS = (
    (
        "longitude_of_projection_origin",
        "longitude_of_central_meridian",
        "straight_vertical_longitude_from_pole",
    ),
    ("scale_factor_at_projection_origin", "scale_factor_at_central_meridian"),
)
_CONICS = ("albers_conical_equal_area", "lambert_conformal_conic")
_ELLIPSOID_KEYS = ("semi_major_axis", "semi_minor_axis", "inverse_flattening")
_WGS84_ELLIPSOID = (6378137.0, 6356752.314245, 298.257223563)
# An ellipsoid's numbers may have been rounded to float32.
_SAME_ELLIPSOID = 1e-7

_log = logging.getLogger(__name__)


def grid_mapping(cube: Variable, dimensions: Sequence[str], variables: Variables) -> Variable | None:
    """Find the mapping that the cube names for these dimensions, or else one with a usual name.

    The attribute may list several with their coordinates, as in ``utm: x y wgs84: lat lon``.
    """
    named = cube.text("grid_mapping")
    if not named:
        return find(variables, "spatial_ref") or find(variables, "crs")
    _, *parts = re.split(r"([^\s:]+)\s*:", named)
    listed = {
        name: set(map(leaf, words.split())) for name, words in zip(parts[::2], parts[1::2], strict=True)
    }
    own = [name for name, coordinates in listed.items() if coordinates >= set(dimensions)]
    return find(variables, [*own, *listed, named][0])


def read_crs(mapping: Variable | None, attrs: Mapping[str, Any], units: str) -> CRS | None:
    """Read the CRS from a grid mapping or else from ``attrs``, for coordinates that have these units."""
    sources = [attrs] if mapping is None else [mapping.attrs, attrs]
    try:
        with rasterio.Env():  # It sends GDAL's messages to the log, and not to stderr.
            crs = _spelled_out(sources[:1], CRS_KEYS)
            if not crs and mapping is not None and mapping.text("grid_mapping_name"):
                crs = _from_parameters(mapping, units)
            return crs or _spelled_out(sources, CRS_KEYS + _INFORMAL_KEYS)
    except (ValueError, KeyError, TypeError, RuntimeError) as error:  # pyproj's errors are RuntimeErrors.
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        _log.warning("the CRS is not understood, and is left out: %s", reason)
        return None


def unit_factor(units: str, crs: CRS | None) -> float:
    """Give the number that turns a coordinate into the units of a CRS, or 1 if either is unknown."""
    if not crs or not (crs.is_projected or crs.is_geographic):
        return 1.0
    if crs.is_geographic:
        size = _unit_size(units, _RADIANS)
    elif (radians := _unit_size(units, _RADIANS)) and crs.to_dict().get("proj") == "geos":
        # PROJ's coordinate is the scanning angle times the satellite's height.
        size = radians * crs.to_dict()["h"]
    else:
        size = _unit_size(units, _METRES)
    factor = size / crs.units_factor[1] if size else 1.0
    return 1.0 if math.isclose(factor, 1, rel_tol=_SAME_UNIT) else factor


def _unit_size(units: str, sizes: Mapping[str, float]) -> float | None:
    """Look up a unit, which may follow a factor as in "100 km"."""
    parts = _SCALED_UNIT.fullmatch(units.lower())
    for pattern, size in sizes.items():
        if parts and re.fullmatch(pattern, parts["unit"]):
            return size * float(parts["factor"] or 1)
    return None


def _spelled_out(sources: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> CRS | None:
    """Parse the first WKT, code or PROJ string. GDAL's parser of any text would open a file that it names."""
    for text in (as_text(source[key]).strip() for source in sources for key in keys if key in source):
        if code := re.fullmatch(r"(?:(?P<authority>[a-z]+):+)?(?P<number>[1-9]\d{3,5})", text, re.I):
            return CRS.from_authority((code["authority"] or "EPSG").upper(), code["number"])
        if re.match(r"\w+\s*\[", text):
            return CRS.from_wkt(text)
        if text.startswith(("+proj=", "+init=epsg:")):
            return CRS.from_proj4(text)
    return None


def _from_parameters(mapping: Variable, units: str) -> CRS:
    """Have pyproj build the CRS, from parameters that are restated where it would misread them."""
    import pyproj  # Most files have WKT, and need not wait for this import.

    stated: dict[str, Any] = {}
    for key in mapping.attrs.keys() - set(CRS_KEYS):
        numbers = [] if key.endswith("name") else mapping.numbers(key)
        stated[key] = numbers[0] if len(numbers) == 1 else numbers or mapping.text(key)

    # CF states the false origin in the coordinates' units, though some files keep it in metres.
    origin = {key: stated[key] * (_unit_size(units, _METRES) or 1) for key in _FALSE_ORIGIN if key in stated}
    if all(abs(metres) < _LARGEST_FALSE_ORIGIN for metres in origin.values()):
        stated |= origin
    # With one parallel, pyproj ignores Lambert's latitude of origin, and puts Albers's second on the equator.
    if stated["grid_mapping_name"] in _CONICS and len(parallels := mapping.numbers("standard_parallel")) == 1:
        stated.setdefault("latitude_of_projection_origin", parallels[0])
        stated["standard_parallel"] = parallels * 2
    for keys in _SYNONYMS:
        if values := [stated[key] for key in keys if key in stated]:
            stated = dict.fromkeys(keys, values[0]) | stated
    return CRS.from_wkt(pyproj.CRS.from_cf(_with_datum(stated)).to_wkt())


def _with_datum(stated: dict[str, Any]) -> dict[str, Any]:
    """Take a lone axis for a sphere's radius, and WGS 84's ellipsoid for its datum, so that a code is found."""
    ellipsoid = [key for key in _ELLIPSOID_KEYS if key in stated]
    if ellipsoid == ["semi_major_axis"]:
        return stated | {"semi_minor_axis": stated["semi_major_axis"]}
    wgs84 = dict(zip(_ELLIPSOID_KEYS, _WGS84_ELLIPSOID, strict=True))
    is_wgs84 = all(math.isclose(stated[key], wgs84[key], rel_tol=_SAME_ELLIPSOID) for key in ellipsoid)
    is_plain = not (stated.get("longitude_of_prime_meridian") or stated.get("towgs84"))
    if ellipsoid and is_wgs84 and is_plain and stated.get("horizontal_datum_name", "unknown") == "unknown":
        return stated | {"horizontal_datum_name": "World Geodetic System 1984"}
    return stated
