"""PACE OCI at level 2, whose cubes have only some of the sensor's bands."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.axes import BAND_LAST, AxesOption
from stac_hsi_ae.scene.missions.mission import Mission, Sensor
from stac_hsi_ae.scene.tags import interpret

if TYPE_CHECKING:
    from stac_hsi_ae.scene.formats.hdf5.grid import Arrays

# The wavelengths of the cubes in nanometres. The array ``wavelength`` beside it has those of the whole sensor.
_WAVELENGTHS = "sensor_band_parameters/wavelength_3d"
# The reflectances of water and of the surface. Beside each there may be other cubes, such as its uncertainty.
_CUBES = ("geophysical_data/Rrs", "geophysical_data/rhos")


class Pace(Mission):
    """OCI's level 2 files."""

    sensors: ClassVar[Mapping[str, Sensor]] = {"PACE_OCI": Sensor("pace", "oci")}
    masks = ("l2_flags",)

    def open_hdf5(
        self, href: str, arrays: "Arrays", variable: str | None, axes: AxesOption | None
    ) -> Scene | None:
        """Open the reflectance, or the cube that is asked for, with its own wavelengths."""
        from stac_hsi_ae.scene.formats.hdf5.reader import open_hdf5

        if _WAVELENGTHS not in arrays:
            return None
        cubes = [path for path in _CUBES if path in arrays and arrays[path].ndim == 3]
        if variable is None and len(cubes) == 1:
            variable = cubes[0]
        scene = open_hdf5(href, variable, axes or BAND_LAST)
        centres = arrays[_WAVELENGTHS]
        if scene.meta.wavelengths is not None or centres.shape != scene.shape[:1]:
            return scene
        bands = [
            replace(band, tags=band.tags | {"wavelength": str(centre), "wavelength_units": "nm"})
            for band, centre in zip(scene.meta.bands, centres[()], strict=True)
        ]
        return scene.replace(meta=interpret(replace(scene.meta, bands=tuple(bands))))
