"""Classic netCDF, which h5py cannot read, converted to HDF5."""

from typing import Any, BinaryIO

import h5py
import numpy as np

from stac_hsi_ae import storage


def convert_classic(href: str, target: BinaryIO) -> None:
    """Write the variables, attributes and dimension names of a classic netCDF file to ``target`` as HDF5."""
    from scipy.io import netcdf_file

    # SciPy maps the file into memory, so it must be local.
    with storage.local_copy(href) as path, open(path, "rb") as source:
        try:
            classic = netcdf_file(source, mmap=True)
        except (ValueError, TypeError, LookupError) as error:
            raise OSError(f"it is damaged or incomplete ({error})") from None
        # The oldest version of HDF5's format has no room for an attribute of more than 64 kB.
        with classic, h5py.File(target, "w", libver="latest") as copy:
            _copy(classic, copy)


def _copy(classic: Any, copy: h5py.File) -> None:
    copy.attrs.update(_attributes(classic))
    for name, variable in classic.variables.items():
        dataset = copy.create_dataset(name, data=variable.data)
        dataset.attrs.update(_attributes(variable))
        for dimension, label in zip(dataset.dims, variable.dimensions, strict=True):
            dimension.label = label


def _attributes(node: Any) -> dict[str, np.ndarray]:
    """Read the attributes of a SciPy netCDF file or variable.

    SciPy gives an attribute by its name, but has no public way to list the names. This is the only place that
    uses a private name of SciPy.
    """
    return {key: np.array(value) for key, value in node._attributes.items()}
