"""What the CF conventions say about a cube, for HDF5, netCDF, Zarr and xarray alike.

A reader wraps its arrays as ``Variable``, finds the ``Cube`` among them, and has ``describe`` give its Metadata.
"""

from stac_hsi_ae.scene.formats.cf.choice import choose_variables
from stac_hsi_ae.scene.formats.cf.cube import Cube, arrange, read_samples
from stac_hsi_ae.scene.formats.cf.grid import swath_control_points
from stac_hsi_ae.scene.formats.cf.metadata import describe
from stac_hsi_ae.scene.formats.cf.variable import Variable, Variables

__all__ = [
    "Cube",
    "Variable",
    "Variables",
    "arrange",
    "choose_variables",
    "describe",
    "read_samples",
    "swath_control_points",
]
