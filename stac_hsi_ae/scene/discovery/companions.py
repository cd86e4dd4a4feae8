"""Which files of a folder go with which scene: those that a mission names, and any geolocation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from stac_hsi_ae.scene import missions
from stac_hsi_ae.scene.discovery import names
from stac_hsi_ae.scene.discovery.content import Content, content_of, holds_spectra, is_geolocation


class Companions:
    """The companions among the ``files`` of a local ``folder``.

    A file of geolocation goes with the cubes whose names share the most words with its own. A word with a
    digit numbers a flight or a scene, so the cube's name must have each of those. A file that shares no word
    goes with a cube only if the folder has no other.
    """

    def __init__(self, folder: Path, files: Sequence[str]) -> None:
        self._folder = folder
        self._files = dict.fromkeys(files)
        self._verdicts: dict[tuple[object, ...], bool] = {}  # by the question, and the file's name and state

    def of(self, name: str) -> list[str]:
        """List the companions of a cube, or of a pattern of band files, with their headers."""
        found = self._named_by_missions(name)
        for other in self.told_by_content(name):
            found += [other, *self.header_of(other)]
        return list(dict.fromkeys(found))

    def told_by_content(self, name: str) -> list[str]:
        """List the files of geolocation that go with a cube although no mission names them so."""
        candidates = [] if "*" in name else self._candidates(name)
        named = missions.companions_of(name, self._files.keys) if candidates else []
        return [other for other in candidates if other not in named and self._goes_with(other, name)]

    def _named_by_missions(self, name: str) -> list[str]:
        """List what the missions take for a cube's companions, less any scene such as ``..._rfl_glt``."""
        found = missions.companions_of(name, self._files.keys)
        if "*" in name:
            return found
        scenes = [other for other in found if self._ask(holds_spectra, other)]
        describers = {scene + end for scene in scenes for end in names.SIDECAR_SUFFIXES}
        describers.update(header for scene in scenes for header in names.header_names(scene))
        return [other for other in found if other not in scenes and other not in describers]

    @cached_property
    def _words(self) -> dict[str, frozenset[str]]:
        """The words in the name of each file that may be a raster."""
        suffixes = names.RASTER_SUFFIXES + names.ARRAY_SUFFIXES
        rasters = [name for name in self._files if name.lower().endswith(suffixes) or self.header_of(name)]
        return {name: names.words_of(name) for name in rasters}

    @cached_property
    def _by_rarest_number(self) -> dict[str, list[str]]:
        """Those files by their rarest word with a digit, or by "", so that no scene has to try them all."""
        counts = Counter(word for words in self._words.values() for word in words)
        index = defaultdict(list)
        for name, words in self._words.items():
            index[min(_numbers(words), key=counts.__getitem__, default="")].append(name)
        return dict(index)

    def header_of(self, name: str) -> list[str]:
        """Give the header of an ENVI file as a list of one name, which is empty for any other file."""
        headers = names.header_names(name) if names.may_hold_samples(name) else []
        return [header for header in headers if header in self._files][:1]

    def _candidates(self, name: str) -> list[str]:
        """List the other rasters whose names have no number that this one lacks."""
        words = names.words_of(name)
        near = (other for word in ("", *words) for other in self._by_rarest_number.get(word, ()))
        return sorted(other for other in near if other != name and _numbers(self._words[other]) <= words)

    def _goes_with(self, other: str, name: str) -> bool:
        words = self._words[other]
        shared = len(words & names.words_of(name))
        rivals = (file for file in self._words if file not in (name, other))
        if shared:
            numbers = _numbers(words)
            rivals = (
                file
                for file in rivals
                if len(words & self._words[file]) > shared and numbers <= self._words[file]
            )
            return self._is_geolocation(other) and self._is_cube(name) and not any(map(self._is_cube, rivals))
        return not any(map(self._is_cube, rivals)) and self._is_geolocation(other) and self._is_cube(name)

    def _is_cube(self, name: str) -> bool:
        """Tell whether a file is a scene of several bands, which a mission's masks are not."""
        if missions.is_companion(name):
            return self._ask(holds_spectra, name)
        return self._ask(_has_several_bands, name) and not self._is_geolocation(name)

    def _is_geolocation(self, name: str) -> bool:
        return self._ask(is_geolocation, name)

    def _ask(self, question: Callable[[Path], bool], name: str) -> bool:
        """Put a question to a file, once for as long as the file stays the same."""
        path = self._folder / name
        try:
            state = path.stat()
        except OSError:  # It is a broken link, or has just been deleted.
            return False
        key = (question, name, state.st_size, state.st_ctime_ns)
        if key not in self._verdicts:
            self._verdicts[key] = question(path)
        return self._verdicts[key]


def _has_several_bands(path: Path) -> bool:
    return content_of(path) == Content.CUBE


def _numbers(words: frozenset[str]) -> frozenset[str]:
    return frozenset(word for word in words if not word.isalpha())
