"""TIFF and BigTIFF files, and the .ovr files that hold their overviews.

A *block* is a strip or a tile. The blocks of the cube are left out, with the tables that say where they lie.
``locate`` reads the file's structure and makes a ``Plan``. ``fill`` follows that plan alone, so no TIFF
library ever opens a stranger's file.
"""

from stac_hsi_ae.delivery.formats.tiff.filling import fill
from stac_hsi_ae.delivery.formats.tiff.locating import locate

__all__ = ["fill", "locate"]
