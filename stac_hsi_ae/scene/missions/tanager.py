"""Planet's Tanager: an HDF-EOS grid or swath, whose axes have no names."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.axes import AxesOption
from stac_hsi_ae.scene.metadata import BAND_FIRST
from stac_hsi_ae.scene.missions.mission import Mission, Sensor

if TYPE_CHECKING:
    from stac_hsi_ae.scene.formats.hdf5.grid import Arrays

_GROUPS = ("HDFEOS/GRIDS/HYP/", "HDFEOS/SWATHS/HYP/")


class Tanager(Mission):
    """Tanager's basic and ortho products, of radiance and of reflectance."""

    # The last number in a scene's id is the satellite's.
    sensors: ClassVar[Mapping[str, Sensor]] = {r"\d{8}_\d{6}_\d\d_4001(?!\d)": Sensor("tanager-1", "")}
    masks = ("beta_cloud_mask", "beta_cirrus_mask", "nodata_pixels")

    def open_hdf5(
        self, href: str, arrays: "Arrays", variable: str | None, axes: AxesOption | None
    ) -> Scene | None:
        """Open a cube with its bands first, also where it has as many rows or columns as bands."""
        from stac_hsi_ae.scene.formats.hdf5.reader import open_hdf5

        if not any(path.startswith(_GROUPS) for path in arrays):
            return None
        return open_hdf5(href, variable, axes or BAND_FIRST)
