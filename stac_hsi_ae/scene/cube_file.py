"""Where a scene's samples lie in a file, as a reader reports it so that ``restore`` can put them back."""

import dataclasses
from collections.abc import Mapping

from stac_hsi_ae.scene.metadata import BAND_FIRST


@dataclasses.dataclass(frozen=True)
class CubeFile:
    """A file that holds samples of a scene, and what its reader knows of where they lie.

    Attributes
    ----------
    href : str
        The file's path or URL.
    format : str
        One of ``delivery.formats.FORMATS`` if the file can be rebuilt, and otherwise any name for messages.
    bands : tuple of int or None
        For each band of the file, its index in the scene, or None if it was left out.
    order : tuple of str
        The axes as they are stored, from the slowest to the fastest.
    variable : str or None
        The name of the array, in a file that may hold several.
    offset : int
        For the formats ``raw`` and ``gzip``, the bytes before the first sample.
    is_big_endian : bool
        For those formats, the byte order.
    arrays : tuple of (str, int)
        If the bands lie in several arrays of an HDF5 or netCDF file, the path of each and its number of bands.
        ``bands`` runs through them in turn.
    """

    href: str
    format: str
    bands: tuple[int | None, ...]
    order: tuple[str, ...] = BAND_FIRST
    variable: str | None = None
    offset: int = 0
    is_big_endian: bool = False
    arrays: tuple[tuple[str, int], ...] = ()

    def renumbered(self, indices: Mapping[int, int]) -> "CubeFile":
        """Describe the file for another scene, given the index there of each band that it has of this one."""
        bands = tuple(None if band is None else indices.get(band) for band in self.bands)
        return dataclasses.replace(self, bands=bands)
