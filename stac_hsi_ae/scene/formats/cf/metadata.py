"""All that the conventions say about a cube, as Metadata."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stac_hsi_ae.scene.formats.cf.bands import read_bands
from stac_hsi_ae.scene.formats.cf.cube import Cube
from stac_hsi_ae.scene.formats.cf.grid import place
from stac_hsi_ae.scene.formats.cf.times import first_time, is_time
from stac_hsi_ae.scene.formats.cf.variable import NODATA_KEYS, SCALE_FIELDS, Variables, flat, referred_to
from stac_hsi_ae.scene.formats.variables import as_text, leaf
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.tags import interpret

# The attributes that become fields of the metadata, and so are no tags.
FIELD_KEYS = (*NODATA_KEYS, *SCALE_FIELDS, "_Unsigned", "units")


def describe(
    cube: Cube,
    variables: Variables,
    shared: Mapping[str, Any],
    tags: dict[str, str],
    grid: Mapping[str, Any] | None = None,
) -> Metadata:
    """Read a cube's metadata.

    Parameters
    ----------
    cube : Cube
        The cube.
    variables : mapping of str to Variable
        The variables around it.
    shared : mapping
        The attributes of its file.
    tags : dict of str to str
        The scene's tags.
    grid : mapping, optional
        The fields that place the cube, if another convention has given them.
    """
    missing = cube.first.missing_values()
    nodata = missing[0] if missing else None
    if len(set(filter(math.isfinite, missing))) > 1:  # Other formats have no place for these but a tag.
        tags = tags | {"missing_value": as_text(missing[1:])}
    meta = Metadata.plain(cube.shape, cube.first.dtype, axes=cube.order, tags=tags)
    own = {*cube.first.dims, *referred_to(cube.first, "coordinates")}
    scalars = [each for name, each in variables.items() if each.size == 1 and leaf(name) in own]
    meta = interpret(
        replace(
            meta,
            bands=read_bands(cube, variables, shared, nodata),
            nodata=nodata,
            datetime=first_time(sorted(scalars, key=lambda each: not is_time(each))),
            **(grid or place(cube, variables, {**shared, **cube.first.attrs})),
        )
    )
    # A time that is no coordinate of the cube, such as that of each scan line, counts less than a tag.
    lists = (each for each in variables.values() if len(each.shape) <= 1)
    return replace(meta, datetime=meta.datetime or first_time(filter(is_time, lists)))


def own_attributes(cube: Cube) -> dict[str, Any]:
    """Give the attributes that all of a cube's members agree on, but for those that become fields."""
    return {
        key: value
        for key, value in cube.first.attrs.items()
        if key not in FIELD_KEYS
        and all(_spelled(member.attrs.get(key, ())) == _spelled(value) for member in cube.members[1:])
    }


def _spelled(value: Any) -> str:
    return as_text(flat(value))
