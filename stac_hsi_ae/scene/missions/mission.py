"""What a mission may add to the readers of formats."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.axes import AxesOption
from stac_hsi_ae.scene.metadata import Metadata

if TYPE_CHECKING:
    from stac_hsi_ae.scene.formats.hdf5.grid import Arrays
    from stac_hsi_ae.scene.formats.hdf5.swath import Swath

# Gives the names of the files beside a cube. A folder may be large, so it is called only for a known name.
ListFolder = Callable[[], Iterable[str]]


class Sensor(NamedTuple):
    """STAC's names for what took a scene. Either is empty if the scene's name does not tell."""

    platform: str
    instrument: str


class Mission:
    """The rules for one mission's deliveries. Each method's default leaves a file to the general readers.

    h5py is slow to import, so a mission imports it, and the modules that need it, inside its methods.

    Attributes
    ----------
    sensors : mapping of str to Sensor
        By a pattern for the start of a scene's name. A sensor's names may refer to the pattern's groups.
    masks : tuple of str
        The names of the arrays in which a swath's file has its masks.
    """

    sensors: ClassVar[Mapping[str, Sensor]] = {}
    masks: ClassVar[tuple[str, ...]] = ()

    def companions_of(self, name: str, list_folder: ListFolder) -> list[str]:
        """Find the names of the masks, the geolocation and the metadata that go with a cube's file."""
        return []

    def is_companion(self, name: str) -> bool:
        """Tell whether a name is that of the mission's masks or geolocation."""
        return False

    def described(self, meta: Metadata, name: str, companions: Sequence[str]) -> Metadata:
        """Fill in what the cube's own file, of this name, leaves unsaid from the companions at these hrefs."""
        return meta

    def open_hdf5(
        self, href: str, arrays: "Arrays", variable: str | None, axes: AxesOption | None
    ) -> Scene | None:
        """Open an HDF5 file that has these arrays, or give None if it is not in the mission's layout."""
        return None

    def completed(self, swath: "Swath", scene: Scene) -> "Swath":
        """Add to a scene's swath the masks and the lookup table that only the mission can find."""
        return swath
