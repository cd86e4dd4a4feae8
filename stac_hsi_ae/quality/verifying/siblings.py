"""Which files of one folder describe or accompany which, as told by their names alone.

No file is opened, since that would read it again, and since a file whose header has been spoiled does not open.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from stac_hsi_ae.quality.verifying.index import Beside
from stac_hsi_ae.scene import missions
from stac_hsi_ae.scene.discovery import names

_HEADER_SUFFIX = ".hdr"
# World files, a projection, and the sensor models and metadata that GDAL finds by a raster's name.
_PLACING_SUFFIXES = (".tfw", ".tifw", ".tiffw", ".j2w", ".jp2w", ".wld", ".prj", ".rpb", "_rpc.txt", ".imd")
_DESCRIBING_SUFFIXES = (_HEADER_SUFFIX, *names.SIDECAR_SUFFIXES, *_PLACING_SUFFIXES)
_ENVI_ENDS = {*names.ENVI_SUFFIXES, *(f"{suffix}.gz" for suffix in names.ENVI_SUFFIXES)}


class Siblings:
    """The files of one folder.

    Parameters
    ----------
    files : iterable of str
        Their names.
    recorded : mapping of str to Beside
        What products record beside a file of samples of each name.
    """

    def __init__(self, files: Iterable[str], recorded: Mapping[str, Beside]) -> None:
        self._files = dict.fromkeys(files)
        self._recorded = recorded
        self._by_pattern: dict[str, list[str]] = {}
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for name in self._files:
            unzipped = name.removesuffix(".gz")
            for stem in dict.fromkeys([name, unzipped, PurePosixPath(unzipped).stem]):
                self._by_stem[stem].append(name)
        self._describers: dict[str, dict[str, None]] = defaultdict(dict)
        for name in self._files:
            for described in self.described_by(name):
                self._describers[described][name] = None
            if name in recorded:
                self._describers[name] |= dict.fromkeys(self._present(recorded[name].sidecars))

    def groups(self) -> dict[str, list[str]]:
        """Give each file that describes no other, with the files that describe it."""
        describers = {name for found in self._describers.values() for name in found}
        groups = {name: self.describers_of(name) for name in self._files if name not in describers}
        # Names from different records may describe each other in a circle.
        grouped = {*groups, *(name for found in groups.values() for name in found)}
        return groups | {name: self.describers_of(name) for name in self._files if name not in grouped}

    def describers_of(self, name: str) -> list[str]:
        """List a file's headers and sidecars, and theirs in turn."""
        found = [name]
        for described in found:
            found += [other for other in self._describers.get(described, ()) if other not in found]
        return found[1:]

    def described_by(self, name: str) -> list[str]:
        """List the files that one describes, after their whole names or their stems."""
        suffix = next((suffix for suffix in _DESCRIBING_SUFFIXES if name.lower().endswith(suffix)), None)
        if suffix is None:
            return []
        stem = name[: -len(suffix)]
        alike = [other for other in self._by_stem.get(stem, ()) if other != name]
        if suffix in names.SIDECAR_SUFFIXES and stem in alike:
            return [stem]
        if suffix == _HEADER_SUFFIX:
            # A header of a file's whole name goes before one of its stem.
            alike = [
                other for other in alike if other == stem or other + name[-len(suffix) :] not in self._files
            ]
        usual = [other for other in alike if other[len(stem) :].lower() in _ENVI_ENDS]
        rasters = [other for other in alike if other.lower().endswith(names.RASTER_SUFFIXES)]
        if suffix != _HEADER_SUFFIX:
            return rasters or usual
        unusual = [other for other in alike if names.may_hold_samples(other) and not _may_describe(other)]
        return usual or unusual or rasters

    def companions_of(self, name: str) -> list[str]:
        """List the masks and metadata that go with a file, if its name or header shows it to hold samples."""
        is_raster = name.lower().endswith(names.RASTER_SUFFIXES + names.ARRAY_SUFFIXES)
        if not (is_raster or name in self._recorded or self._describers.get(name)):
            return []
        band = names.band_file(name)
        found = (
            self._companions_of_bands(band.pattern)
            if band
            else missions.companions_of(name, self._files.keys)
        )
        recorded = self._present(self._recorded[name].companions) if name in self._recorded else []
        return [other for other in dict.fromkeys([*found, *recorded]) if other != name]

    def _companions_of_bands(self, pattern: str) -> list[str]:
        if pattern not in self._by_pattern:
            # The names of the bands themselves, and of their sidecars, start as those of the companions do.
            alike = missions.companions_of(pattern, self._files.keys)
            self._by_pattern[pattern] = [
                other for other in alike if not (names.band_file(other) or _may_describe(other))
            ]
        return self._by_pattern[pattern]

    def _present(self, wanted: set[str]) -> list[str]:
        return sorted(self._files.keys() & wanted)


def _may_describe(name: str) -> bool:
    return name.lower().endswith(_DESCRIBING_SUFFIXES)
