"""Scenes to and from xarray, and through it Zarr and CF netCDF. xarray is slow to import, so import these late."""
