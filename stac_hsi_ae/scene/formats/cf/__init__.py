"""What the CF conventions say about a cube, for HDF5, netCDF, Zarr and xarray alike.

A reader wraps its arrays as ``Variable``, finds the ``Cube`` among them, and has ``describe`` give its Metadata.
"""

import lazy_loader

# Most commands read no such file, and need not wait for these modules and cftime.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
