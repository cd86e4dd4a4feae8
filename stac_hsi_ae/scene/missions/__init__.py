"""What is particular to a mission: one module each, and the functions that ask them all."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stac_hsi_ae import storage
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.axes import AxesOption
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.missions.aviris import Aviris
from stac_hsi_ae.scene.missions.emit import Emit
from stac_hsi_ae.scene.missions.enmap import Enmap
from stac_hsi_ae.scene.missions.landsat import Landsat
from stac_hsi_ae.scene.missions.mission import ListFolder, Sensor
from stac_hsi_ae.scene.missions.pace import Pace
from stac_hsi_ae.scene.missions.prisma import Prisma
from stac_hsi_ae.scene.missions.tanager import Tanager

if TYPE_CHECKING:
    from stac_hsi_ae.scene.formats.hdf5.swath import Swath

_MISSIONS = (Aviris(), Emit(), Enmap(), Landsat(), Pace(), Prisma(), Tanager())


def companions_of(name: str, list_folder: ListFolder) -> list[str]:
    """Find by their names the files that go with a cube, or with a pattern of band files."""
    return [other for mission in _MISSIONS for other in mission.companions_of(name, list_folder)]


def is_companion(name: str) -> bool:
    """Tell whether the name of a file, or its stem, is that of some mission's masks or geolocation."""
    return any(mission.is_companion(name) for mission in _MISSIONS)


def described(meta: Metadata, name: str, companions: Sequence[str]) -> Metadata:
    """Fill in what the file of this name leaves unsaid from any mission's metadata among these hrefs."""
    for mission in _MISSIONS:
        meta = mission.described(meta, name, companions)
    return meta


def open_hdf5(href: str, variable: str | None, axes: AxesOption | None) -> Scene | None:
    """Open an HDF5 file that is in a mission's own layout, and give None for any other."""
    from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, datasets

    with Hdf5Source(href).open() as file:
        arrays = datasets(file)
        scenes = (mission.open_hdf5(href, arrays, variable, axes) for mission in _MISSIONS)
        return next((scene for scene in scenes if scene is not None), None)


def read_swath(scene: Scene) -> "Swath | None":
    """Describe the positions, masks and lookup table of a swath, or give None if it has no positions."""
    from stac_hsi_ae.scene.formats.hdf5 import swath

    found = swath.read_swath(scene, [name for mission in _MISSIONS for name in mission.masks])
    if found is not None:
        for mission in _MISSIONS:
            found = mission.completed(found, scene)
    return found


def sensor_fields(scene: Scene) -> dict[str, str | list[str]]:
    """Give STAC's ``platform`` and ``instruments``, as far as the scene's name or else its tags tell them."""
    named = _named_sensor(scene.name)
    tags = {key.lower(): storage.redact(text).strip().lower() for key, text in scene.meta.tags.items()}
    fields: dict[str, str | list[str]] = {}
    if platform := named.platform or tags.get("platform"):
        fields["platform"] = platform
    if instrument := named.instrument or tags.get("instrument"):
        fields["instruments"] = [instrument]
    return fields


def _named_sensor(name: str) -> Sensor:
    for mission in _MISSIONS:
        for pattern, sensor in mission.sensors.items():
            if match := re.match(pattern, name, re.IGNORECASE):
                return Sensor(match.expand(sensor.platform), match.expand(sensor.instrument))
    return Sensor("", "")
