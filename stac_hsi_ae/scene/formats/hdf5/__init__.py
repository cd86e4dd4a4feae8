"""HDF5 and netCDF files."""
