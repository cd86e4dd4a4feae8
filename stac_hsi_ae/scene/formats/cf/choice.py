"""Which variables hold the cube: one with all bands, or a family of one variable a band."""

import re
from collections import defaultdict
from collections.abc import Sequence

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.cf.times import TIME_NAMES
from stac_hsi_ae.scene.formats.cf.variable import Variable, Variables, referred_to
from stac_hsi_ae.scene.formats.variables import CUBE_NAMES, WAVELENGTH_NAMES, choose_variable, leaf

# A name around its last number, as in rhos_443, Oa08_radiance or B8A.
_NUMBERED = re.compile(r"(?P<before>.*?)(?P<number>\d+(?:[.p]\d+)?)A?(?P<after>[^\d/]*)")
# The names of families whose numbers are those of bands, or their wavelengths.
_SPECTRAL_FAMILY = re.compile(
    r"(rho[a-z]*|rrs|rw|rtoa|n?lw|lt|sr|toa|b|ch|channel|wl)_?\*|.*(band|refl|radiance).*|.*\*_?nm", re.I
)
# The families that are taken without being asked for, the best first: surface and water reflectances.
_PREFERRED_FAMILIES = ("rhos", "rrs", "rhow", "rw", "reflectance", "radiance")
# A number in a name is a wavelength if all of its family's are at least this, in nm. Below, air is opaque.
_SHORTEST_NANOMETRES = 200
# The channels of a quicklook, RGB or RGBA, which is no rival to a family of bands.
_COLOUR_CHANNELS = frozenset({3, 4})


def choose_variables(variables: Variables, wanted: str | None, label: str) -> tuple[str, list[Variable]]:
    """Find the variable or the family that is asked for, or else the one that is plainly the cube.

    Returns
    -------
    name : str
        The variable's path, or a pattern such as ``rhos_*``.
    members : list of Variable
        That variable, or those of the family in the order of their wavelengths.
    """
    numeric = {name: variable for name, variable in variables.items() if variable.is_numeric}
    shapes = {name: variable.shape for name, variable in numeric.items()}
    large = _large_variables(numeric)
    cubes = [name for name in large if CUBE_NAMES.fullmatch(leaf(name)) or _is_one_cube(numeric[name])]
    are_pictures = all(_is_colour_picture(numeric[name]) for name in cubes)
    families = _families(numeric) if wanted or are_pictures else {}
    shapes |= {pattern: (len(members), *members[0].shape) for pattern, members in families.items()}
    spectral = [pattern for pattern, members in families.items() if _is_spectral(pattern, members[0])]
    if wanted is None:
        # A series of cubes is refused, where the pictures beside it would be taken for a scene.
        series = [name for name in large if len(_long_axes(numeric[name])) > 3]
        cubes = _preferred(spectral) or cubes or series or large
    else:
        cubes = [*spectral, *(cubes if spectral else large)]
        if wanted.strip("/") not in shapes and wanted not in map(leaf, shapes):
            wanted = _as_pattern(wanted, list(families))
    name = choose_variable(shapes, cubes, wanted, label)
    return name, _in_order(name, families[name], label) if name in families else [numeric[name]]


def wavelength_of(member: Variable) -> tuple[float, str] | None:
    """Give the wavelength that a band's variable has as an attribute, and any unit that is stated for it."""
    keys = [key for key in member.attrs if WAVELENGTH_NAMES.fullmatch(key.removeprefix("radiation_"))]
    for key in sorted(keys, key=lambda key: (key != "wavelength", key)):
        # Satpy gives a band's start, centre and end.
        if len(numbers := member.numbers(key)) in (1, 3) and (centre := numbers[len(numbers) // 2]) > 0:
            return centre, member.text(f"{key}_units") or member.text(f"{key}_unit")
    return None


def family_wavelengths(pattern: str, members: Sequence[Variable]) -> list[tuple[float, str] | None]:
    """Give each member's wavelength and its unit, from its attributes or else from its name."""
    numbers = list(map(_number_in_name, members))
    are_named = _SPECTRAL_FAMILY.fullmatch(leaf(pattern)) and min(numbers) >= _SHORTEST_NANOMETRES
    return [
        wavelength_of(member) or ((number, "nm") if are_named else None)
        for member, number in zip(members, numbers, strict=True)
    ]


def _large_variables(numeric: Variables) -> list[str]:
    """List those with three axes or more, but for the cells' bounds and what only accompanies another."""
    large = [name for name, variable in numeric.items() if len(variable.shape) >= 3]
    if not large or (len(large) == 1 and CUBE_NAMES.fullmatch(leaf(large[0]))):
        return large
    lesser = {word for name in large for word in referred_to(numeric[name], "ancillary_variables")}
    lesser |= {leaf(name) for name in large if name.endswith(("_bnds", "_bounds"))}
    return [name for name in large if leaf(name) not in lesser]


def _long_axes(variable: Variable) -> list[str]:
    return [name for name, length in zip(variable.dims, variable.shape, strict=True) if length != 1]


def _is_one_cube(variable: Variable) -> bool:
    names = _long_axes(variable)
    return len(names) == 3 and not any(map(TIME_NAMES.fullmatch, names))


def _is_colour_picture(variable: Variable) -> bool:
    is_rgb = variable.dtype.itemsize == 1 and not _COLOUR_CHANNELS.isdisjoint(variable.shape)
    return is_rgb and not CUBE_NAMES.fullmatch(leaf(variable.name))


def _families(numeric: Variables) -> dict[str, list[Variable]]:
    """Group pictures whose names differ only in a number, by the name with a star for that."""
    families = defaultdict(list)
    for name, variable in numeric.items():
        if len(variable.shape) >= 2 and (parts := _NUMBERED.fullmatch(name)):
            families[f"{parts['before']}*{parts['after']}"].append(variable)
    return {pattern: members for pattern, members in sorted(families.items()) if len(members) > 1}


def _is_spectral(pattern: str, member: Variable) -> bool:
    return bool(_SPECTRAL_FAMILY.fullmatch(leaf(pattern)) or wavelength_of(member))


def _bare(pattern: str) -> str:
    return re.sub(r"_?\*", "", pattern).strip("/_")


def _preferred(patterns: list[str]) -> list[str]:
    for word in _PREFERRED_FAMILIES:
        if found := [pattern for pattern in patterns if _bare(leaf(pattern)).lower() == word]:
            return found
    return patterns


def _as_pattern(wanted: str, patterns: list[str]) -> str:
    """Complete a family's name, so that ``rhos`` stands for ``rhos_*``."""
    spellings = [*patterns, *map(leaf, patterns)]
    return next((pattern for pattern in spellings if _bare(pattern) == _bare(wanted)), wanted)


def _number_in_name(member: Variable) -> float:
    parts = _NUMBERED.fullmatch(member.name)
    return float(parts["number"].replace("p", ".")) if parts else 0


def _in_order(pattern: str, members: list[Variable], label: str) -> list[Variable]:
    """Sort a family by wavelength, or else by number, and refuse one whose members do not stack."""
    first = members[0]
    for member in members:
        if (member.shape, member.dims, member.dtype.name) != (first.shape, first.dims, first.dtype.name):
            raise HsiAeError(
                f"the variables {pattern} in {label} are not one cube: {first.name} is {first.dtype.name} "
                f"{first.shape}, and {member.name} is {member.dtype.name} {member.shape}"
            )
    members = sorted(members, key=lambda member: (_number_in_name(member), member.name))
    centres = [found[0] for found in family_wavelengths(pattern, members) if found]
    if len(centres) < len(members):
        return members
    return [members[index] for index in sorted(range(len(members)), key=centres.__getitem__)]
