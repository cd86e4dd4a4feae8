"""Which axis of the cube's variables is the band, the row and the column, and reading them in that order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.axes import (
    Axes,
    AxesOption,
    axis_named,
    band_first,
    guess_axes,
    named_axes,
    parse_axes,
)
from stac_hsi_ae.scene.formats.cf.marks import is_longitude, marked_axis
from stac_hsi_ae.scene.formats.cf.times import TIME_NAMES
from stac_hsi_ae.scene.formats.cf.variable import Variable, Variables, find, flat
from stac_hsi_ae.scene.formats.variables import WAVELENGTH_NAMES, leaf
from stac_hsi_ae.scene.metadata import BAND_FIRST

# For each axis of a variable "band", "row" or "column", or None for a further one of length one.
StoredAxes = tuple[str | None, ...]


@dataclass(frozen=True)
class Cube:
    """The variables that hold a scene's samples.

    Attributes
    ----------
    name : str
        The path of the one variable, or the pattern of a family's.
    members : sequence of Variable
        That variable, or one for each band.
    axes : tuple
        What each axis of a member is. It lacks "band" if each member is one.
    """

    name: str
    members: Sequence[Variable]
    axes: StoredAxes

    @property
    def first(self) -> Variable:
        """The member whose dimensions, type and place stand for all."""
        return self.members[0]

    @property
    def order(self) -> Axes:
        """The order of the band, the row and the column."""
        named = tuple(filter(None, self.axes))
        return named if "band" in named else ("band", *named)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of bands, rows and columns."""
        lengths = {"band": len(self.members)} | dict(zip(self.axes, self.first.shape, strict=True))
        return tuple(lengths[axis] for axis in BAND_FIRST)

    def dimension(self, axis: str) -> str:
        """Give the name that the band, the row or the column has in the file, or the empty string."""
        return self.first.dims[self.axes.index(axis)] if axis in self.axes else ""


def arrange(
    name: str,
    members: Sequence[Variable],
    variables: Variables,
    shared: Mapping[str, Any],
    axes: AxesOption | None,
    label: str,
) -> Cube:
    """Find what each axis is: from the option ``axes``, the dimensions, or the lengths of other variables.

    ``shared`` has the attributes of the file, and ``label`` is what messages call the cube.
    """
    first = members[0]
    roles = [_role(*dimension, variables) for dimension in zip(first.dims, first.shape, strict=True)]
    if len(members) == 1:
        roles = _beside_positions(first, roles, variables)
    are_pictures = len(members) > 1 or sorted(map(str, roles)) == ["column", "row"]
    kept = _scene_axes(first, roles, 2 if are_pictures else 3, label)
    shape, names = [first.shape[axis] for axis in kept], [roles[axis] or "" for axis in kept]
    if are_pictures:
        shape, names = [len(members), *shape], ["band", *names]
    if axes is None:
        order = named_axes(names) or guess_axes(shape, label, _band_counts(first, shape, variables, shared))
    else:
        order, _ = parse_axes(axes, shape)
    if are_pictures and order[0] != "band":
        raise HsiAeError(f"{label} has one variable a band, so `axes` must start with band")
    by_axis = dict(zip(kept, order[-len(kept) :], strict=True))
    return Cube(name, members, tuple(by_axis.get(axis) for axis in range(len(roles))))


def read_samples(
    member: Callable[[int], Any], axes: StoredAxes, dtype: np.dtype, window: Window, bands: list[int]
) -> np.ndarray:
    """Read a window as (band, row, column). ``member`` gives the array of a cube's member by its index."""
    first, last = min(bands), max(bands)
    slices = dict(zip(BAND_FIRST, (slice(first, last + 1), *window.toslices()), strict=True))
    index = tuple(slices[axis] if axis else 0 for axis in axes)
    order = tuple(filter(None, axes))
    if "band" not in order:
        samples = np.empty((len(bands), window.height, window.width), dtype)
        for plane, band in zip(samples, bands, strict=True):
            stored = np.asarray(member(band)[index])
            plane[:] = stored if order[0] == "row" else stored.T
        return samples
    view = np.asarray(member(0)[index]).transpose(band_first(order))
    if bands != list(range(first, last + 1)):
        view = view[[band - first for band in bands]]
    if view.flags.c_contiguous:
        return view.astype(dtype, copy=False)  # To the other sign, this keeps the bits.
    samples = np.empty(view.shape, dtype)
    for row in range(window.height):  # Transposing a row at a time stays in the processor's cache.
        samples[:, row] = view[:, row]
    return samples


def _role(dimension: str, length: int, variables: Variables) -> str | None:
    """Tell which of our axes a dimension is, or that it is time."""
    if not dimension:
        return None
    for name, variable in variables.items():
        if WAVELENGTH_NAMES.fullmatch(leaf(name)) and variable.dims == (dimension,):
            return "band"
    coordinate = find(variables, dimension, (length,))
    marked = None if coordinate is None else marked_axis(coordinate)
    return marked or axis_named(dimension) or ("time" if TIME_NAMES.fullmatch(dimension) else None)


def _beside_positions(cube: Variable, roles: list[str | None], variables: Variables) -> list[str | None]:
    """Take the dimensions of a table of longitudes for the row and the column, whatever their names suggest."""
    for table in variables.values():
        if (
            len(table.shape) == 2
            and all(table.dims)
            and set(table.dims) < set(cube.dims)
            and is_longitude(table)
        ):
            named = {role for dim, role in zip(cube.dims, roles, strict=True) if dim in table.dims}
            if named != {"row", "column"} and len(cube.dims) == 3:
                own = iter(("row", "column"))
                return [next(own) if dim in table.dims else "band" for dim in cube.dims]
    return roles


def _scene_axes(variable: Variable, roles: list[str | None], count: int, label: str) -> list[int]:
    """Find the ``count`` axes that are left without further ones of length one, such as a time."""
    single = [axis for axis, length in enumerate(variable.shape) if length == 1]
    dropped = sorted(single, key=lambda axis: roles[axis] in BAND_FIRST)[: max(len(roles) - count, 0)]
    kept = [axis for axis in range(len(roles)) if axis not in dropped]
    has_time_for_band = "band" in (roles[axis] for axis in dropped) and "time" in roles
    further = [axis for axis in kept if roles[axis] not in BAND_FIRST]
    if len(kept) == count and not (has_time_for_band and further):
        return kept
    if len(kept) < count or not further or not all(variable.dims):
        raise HsiAeError(f"{label} has the shape {variable.shape}, but a scene has three axes")
    lengths = dict(zip(variable.dims, variable.shape, strict=True))
    series = variable.dims[min(further, key=lambda axis: roles[axis] != "time")]
    raise HsiAeError(
        f"{label} has the dimensions {lengths}, but a scene has a band, a row and a column and no more than one "
        f"{series}; pass one scene at a time, such as array.isel({series}=0) in xarray"
    )


def _band_counts(
    cube: Variable, shape: list[int], variables: Variables, shared: Mapping[str, Any]
) -> list[int]:
    """List the lengths of any lists of wavelengths, and of the axis that a table of longitudes lacks."""
    counts = [each.size for name, each in variables.items() if WAVELENGTH_NAMES.fullmatch(leaf(name))]
    attrs = {**shared, **cube.attrs}
    counts += [flat(value).size for key, value in attrs.items() if WAVELENGTH_NAMES.fullmatch(key)]
    for axis, length in enumerate(shape):
        others = (*shape[:axis], *shape[axis + 1 :])
        if find(variables, "lon", others) or find(variables, "longitude", others):
            counts.append(length)
    return counts
