"""A cube in an HDF5 or netCDF file, such as EMIT's and NEON's."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.formats.axes import (
    BAND_LAST,
    INTERLEAVES,
    Axes,
    band_first,
    guess_axes,
    parse_axes,
    role,
)
from stac_hsi_ae.scene.formats.hdf5.file import (
    as_text,
    attributes,
    copy_without,
    datasets,
    left_out,
    open_hdf5_file,
)
from stac_hsi_ae.scene.formats.hdf5.grid import Arrays, find, locate, swath_shape
from stac_hsi_ae.scene.formats.spool import streamable
from stac_hsi_ae.scene.formats.variables import WAVELENGTHS, bands_from_lists, choose, is_band_list, leaf
from stac_hsi_ae.scene.metadata import BAND_FIRST, MAX_BANDS, Band, Metadata
from stac_hsi_ae.scene.tags import interpret

_NODATA = ("_FillValue", "missing_value", "Data_Ignore_Value", "data_ignore_value", "nodata")
_SCALES = {"scale_factor": "scale", "add_offset": "offset"}
_NEON_CUBE = "Reflectance_Data"


def open_hdf5(href: str, variable: str | None = None, axes: str | Sequence[str] | None = None) -> Scene:
    label = storage.redact(href)
    with open_hdf5_file(href) as file:
        arrays = datasets(file)
        shapes = {name: array.shape for name, array in arrays.items() if array.dtype.kind in "iuf"}
        cubes = [name for name, shape in shapes.items() if _is_cube(shape)]
        name = choose(shapes, cubes, variable, label)
        if name not in cubes:
            raise HsiAeError(f"{name} in {label} has the shape {shapes[name]}, but a scene has three axes")
        cube, shape = arrays[name], shapes[name][-3:]
        # Arrays in the cube's own group come first, so that each of several cubes finds its own wavelengths.
        group = name.removesuffix(leaf(name))
        arrays = dict(sorted(arrays.items(), key=lambda entry: not entry[0].startswith(group)))
        order = parse_axes(axes, shape)[0] if axes is not None else _axes(arrays, cube, f"{name} in {label}")
        meta = _describe(arrays, cube, order)
        not_kept = left_out(file)
    return open_variable(href, name, order, meta, carry_rest=len(arrays) > 1, not_kept=not_kept)


def open_variable(
    href: str,
    variable: str,
    order: Axes,
    meta: Metadata,
    *,
    carry_rest: bool = False,
    not_kept: Sequence[str] = (),
) -> Scene:
    with open_hdf5_file(href) as file:
        cube = datasets(file)[variable]
        meta = replace(meta, dtype=cube.dtype)
        # An array that is not chunked is best read in whole lines.
        chunks = cube.chunks[-3:] if cube.chunks else (1, 1, cube.shape[-1])
        packed = cube.compression is not None
    bands, rows, columns = (chunks[axis] for axis in band_first(order))
    scene = _Hdf5Scene(href, variable, order, meta, carry_rest)
    scene.block_shape, scene.not_kept = (rows, columns), not_kept
    return streamable(scene, bands, variable) if packed else scene


class _Hdf5Scene(Scene):
    def __init__(self, href: str, variable: str, order: Axes, meta: Metadata, carry_rest: bool) -> None:
        super().__init__(meta, stem(href), href)
        self.files = [href]
        self._variable, self._order, self._carry_rest = variable, order, carry_rest

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        first, last = min(bands), max(bands)
        cuts = dict(zip(BAND_FIRST, (slice(first, last + 1), *window.toslices()), strict=True))
        with open_hdf5_file(self.files[0]) as file:
            cube = file[self._variable]
            stored = cube[(0,) * (cube.ndim - 3) + tuple(cuts[axis] for axis in self._order)]
        view = stored.transpose(band_first(self._order))
        if bands != list(range(first, last + 1)):
            view = view[[band - first for band in bands]]
        if view.flags.c_contiguous:
            return view
        block = np.empty(view.shape, self.meta.dtype)
        for row in range(window.height):  # a row at a time stays in the processor's cache
            block[:, row] = view[:, row]
        return block

    def _find_companions(self) -> dict[str, str]:
        if not self._carry_rest:
            return {}
        folder = tempfile.mkdtemp(prefix="stac-hsi-ae-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = str(Path(folder, f"ancillary{Path(storage.file_name(self.files[0])).suffix.lower()}"))
        with open_hdf5_file(self.files[0]) as file:
            copy_without(file, self._variable, path)
        return {"ancillary": path}


def _is_cube(shape: tuple[int, ...]) -> bool:
    """Three axes, after any such as time that have the length one."""
    return len(shape) >= 3 and math.prod(shape[:-3]) == 1


def _dimensions(cube: Any) -> list[str]:
    return [leaf(axis[0].name) if len(axis) else axis.label for axis in cube.dims][-3:]


def _band_lists(arrays: Arrays, cube: Any) -> dict[str, Any]:
    lists = {name: array for name, array in arrays.items() if is_band_list(name) and array.size <= MAX_BANDS}
    return attributes(cube) | lists | {key: v for key, v in attributes(cube.file).items() if key not in lists}


def _axes(arrays: Arrays, cube: Any, label: str) -> Axes:
    shape, roles = cube.shape[-3:], [role(name) for name in _dimensions(cube)]
    if len(set(roles) - {None}) == 3 - roles.count(None) >= 2:
        missing = next(iter(set(BAND_FIRST) - set(roles)), "")
        return tuple(found or missing for found in roles)
    for order in INTERLEAVES.values():
        if roles[order.index("band")] == "band":
            return order
    if leaf(cube.name) == _NEON_CUBE:
        return BAND_LAST
    counts = [
        values.size for name, values in _band_lists(arrays, cube).items() if WAVELENGTHS.fullmatch(leaf(name))
    ]
    counts += [
        side for axis, side in enumerate(shape) if shape[:axis] + shape[axis + 1 :] == swath_shape(arrays)
    ]
    return guess_axes(shape, label, counts)


def _describe(arrays: Arrays, cube: Any, order: Axes) -> Metadata:
    meta = Metadata.plain([cube.shape[-3:][axis] for axis in band_first(order)], cube.dtype, axes=order)
    own = attributes(cube)
    numbers = {
        key: values[0].item()
        for key, values in own.items()
        if values.dtype.kind in "iuf" and values.size == 1
    }
    tags: dict[str, str] = {}
    for group in reversed(PurePosixPath(cube.name).parents):
        tags |= {key: as_text(values) for key, values in attributes(cube.file[str(group)]).items()}
    tags |= {key: as_text(values) for key, values in own.items() if key not in (*_NODATA, *_SCALES, "units")}
    if "Scale_Factor" in numbers:  # NEON's, which divides where CF's multiplies
        tags["reflectance_scale_factor"] = tags.pop("Scale_Factor")
    dimensions = dict(zip(order, _dimensions(cube), strict=True))
    return interpret(
        replace(
            meta,
            bands=_bands(arrays, cube, dimensions["band"], meta.shape[0]),
            nodata=next((numbers[key] for key in _NODATA if key in numbers), None),
            tags={key: text for key, text in tags.items() if not is_band_list(key)},
            **locate(arrays, cube, dimensions, meta.shape[1:]),
        )
    )


def _bands(arrays: Arrays, cube: Any, dimension: str, count: int) -> tuple[Band, ...]:
    own, lists = attributes(cube), _band_lists(arrays, cube)
    centres = find(arrays, WAVELENGTHS.pattern, (count,))
    if centres is None and (axis := arrays.get(dimension)) is not None and "units" in axis.attrs:
        centres = lists["wavelength"] = axis
    about = {key.lower(): values for key, values in (own if centres is None else attributes(centres)).items()}
    units = about.get("wavelengths_units" if centres is None else "units")
    values = {name: np.asarray(values[()]) for name, values in lists.items() if values.size == count}
    bands = bands_from_lists(count, values, None if units is None else as_text(units))
    names = find({n: a for n, a in arrays.items() if a.dtype.kind in "OS"}, r"\w*band\w*", (count,))
    columns: dict[str, list[Any]] = {} if names is None else {"name": [as_text(name) for name in names[()]]}
    if (units := own.get("units", own.get("Units"))) is not None:
        columns["unit"] = [as_text(units)] * count
    for key, field in _SCALES.items():
        if (
            key in own
            and own[key].dtype.kind in "iuf"
            and own[key].size in (1, count)
            and np.isfinite(own[key]).all()
        ):
            columns[field] = [float(str(value)) for value in np.broadcast_to(own[key], count)]
    return tuple(
        replace(band, **{field: column[index] for field, column in columns.items()})
        for index, band in enumerate(bands)
    )
