"""What the arrays and attributes around the cube of an HDF5 or netCDF file say about it."""

import posixpath
from pathlib import PurePosixPath

import h5py
import numpy as np

from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.axes import BAND_LAST, AxesOption, named_axes
from stac_hsi_ae.scene.formats.cf.metadata import own_attributes
from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Variable, attributes
from stac_hsi_ae.scene.formats.hdf5.grid import Arrays, stated_grid
from stac_hsi_ae.scene.formats.variables import as_text, is_band_list, leaf
from stac_hsi_ae.scene.metadata import Metadata

# NEON's cube is (row, column, band), although its dimensions have no names.
_NEON_CUBE = "Reflectance_Data"


def read_cube(
    arrays: Arrays, variable: str | None, axes: AxesOption | None, label: str, is_classic: bool
) -> tuple[cf.Cube, Metadata]:
    """Find the cube among the arrays of the file ``label``, and read its metadata."""
    variables = {
        name: Hdf5Variable(array, name, is_classic)
        for name, array in arrays.items()
        if array.ndim != 1 or array.id.get_storage_size()  # A bare netCDF dimension was never written.
    }
    name, members = cf.choose_variables(variables, variable, label)
    # The nearest arrays come first, so that each of several cubes finds its own wavelengths and coordinates.
    paths = sorted(arrays, key=lambda path: _distance(name, path))
    variables = {path: variables[path] for path in paths if path in variables}
    shared = _group_attributes(members[0].data)
    if axes is None and leaf(name) == _NEON_CUBE and not named_axes(members[0].dims[-3:]):
        axes = BAND_LAST
    cube = cf.arrange(name, members, variables, shared, axes, f"{name} in {label}")

    stated = shared | own_attributes(cube)
    tags = {key: as_text(values) for key, values in stated.items() if not is_band_list(key)}
    if "Scale_Factor" in tags and len(cube.first.numbers("Scale_Factor")) == 1:
        tags["reflectance_scale_factor"] = tags.pop("Scale_Factor")  # NEON's divides where CF's multiplies.
    grid = stated_grid({path: arrays[path] for path in paths}, cube.shape[1:])
    return cube, cf.describe(cube, variables, shared, tags, grid)


def _distance(cube: str, path: str) -> tuple[int, bool]:
    """Rank an array by the groups that it shares with the cube, and then by whether it lies above the cube."""
    groups = [posixpath.dirname(f"/{each}") for each in (cube, path)]
    common = posixpath.commonpath(groups)
    return -len(common), common != groups[1]


def _group_attributes(array: h5py.Dataset) -> dict[str, np.ndarray]:
    """Collect the attributes of the groups above an array, where the nearest wins."""
    found: dict[str, np.ndarray] = {}
    for group in reversed(PurePosixPath(array.name).parents):
        found |= attributes(array.file[str(group)])
    return found
