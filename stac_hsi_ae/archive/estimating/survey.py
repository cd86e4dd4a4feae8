"""What the headers of all sources say, and the groups of like scenes from which a sample is drawn."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath

from stac_hsi_ae import storage
from stac_hsi_ae.archive.estimating.kept import list_files
from stac_hsi_ae.archive.estimating.spreading import spread_order
from stac_hsi_ae.archive.product_item import not_restored
from stac_hsi_ae.archive.source_files import find_files
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.bands import Wavelengths, compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.finding import FoundSource, source_label
from stac_hsi_ae.sources.options import SourceOptions

# Within a stratum, the largest scene has less than this many times the samples of the smallest.
_SIZE_RATIO = 4
# Files below this share of the size of their samples are taken to be compressed.
_COMPRESSED_SHARE = 0.9
# Uncompressed files are grouped by what they hold beside their samples, in steps of this ratio of their size.
_EXTRA_RATIO = 1.25
# Each stratum costs at least one trial, so the lightest ones beyond this number are joined.
_MAX_STRATA = 24

Opener = Callable[[FoundSource], Scene]


@dataclass(frozen=True, eq=False)
class Entry:
    """What is known of a scene without reading its samples.

    Attributes
    ----------
    source : what ``open_scene`` takes
        The scene, to be opened again if it is drawn.
    name : str
        The scene's name.
    family : int
        A number that scenes share if they have the same bands, and so can share a model.
    kind : tuple
        What the scenes of one stratum have in common.
    sample_bytes : int
        The size of its samples.
    file_bytes, companion_bytes : int
        The size of its own files, or else of its samples, and that of its companion files.
    not_kept : tuple of str
        What the source holds and the product would not.
    """

    source: FoundSource
    name: str
    family: int
    kind: tuple[object, ...]
    sample_bytes: int
    file_bytes: int
    companion_bytes: int
    not_kept: tuple[str, ...]

    @property
    def label(self) -> str:
        """The name of the source in messages."""
        return source_label(self.source)


class Survey:
    """Opens every source, and reads no more of it than opening does.

    Attributes
    ----------
    entries : list of Entry
        The scenes that could be opened.
    failures : dict of str to Exception
        The errors of the others, by the name of the source.
    """

    def __init__(
        self, sources: Sequence[FoundSource], opener: Opener, options: SourceOptions, progress: bool | None
    ) -> None:
        self.entries: list[Entry] = []
        self.failures: dict[str, Exception] = {}
        self._families: dict[int, list[tuple[int, Wavelengths]]] = defaultdict(list)
        self._files: dict[Entry, dict[str, int]] = {}
        with bar(len(sources), "Opening", "scene", progress) as progress_bar:
            for source in sources:
                try:
                    self._add(source, opener(source), options)
                except Exception as error:  # As in ``encode``, no source stops the others.
                    self.failures[source_label(source)] = error.with_traceback(None)
                progress_bar.update()

    def source_bytes(self, entries: Iterable[Entry]) -> int:
        """Give the size of these scenes' files, each once. A scene without files counts by its samples."""
        files: dict[str, int] = {}
        in_memory = 0
        for entry in entries:
            files |= self._files[entry]
            in_memory += 0 if self._files[entry] else entry.sample_bytes
        return sum(files.values()) + in_memory

    def strata(self) -> list[list[Entry]]:
        """Group the scenes by kind and size. In each group, any first few are spread over all of it."""
        by_kind = defaultdict(list)
        for entry in self.entries:
            by_kind[entry.kind].append(entry)
        groups = list(by_kind.values())
        if len(groups) > _MAX_STRATA:
            groups.sort(key=lambda group: sum(entry.file_bytes for entry in group), reverse=True)
            groups[_MAX_STRATA - 1 :] = [[entry for group in groups[_MAX_STRATA - 1 :] for entry in group]]
        # Scenes of one size stay in the order of their names, which tends to be that of place or time.
        groups = [sorted(group, key=lambda entry: entry.file_bytes) for group in groups]
        return [[group[index] for index in spread_order(len(group))] for group in groups]

    def _add(self, source: FoundSource, scene: Scene, options: SourceOptions) -> None:
        found = find_files(source, scene, options)
        listed = list_files(scene, found)
        sizes = {href: file.size for href, file in listed.items()}
        companion_bytes = sum(file.size for file in listed.values() if file.asset is not None)
        sample_bytes = scene.meta.nbytes
        file_bytes = sum(sizes.values()) - companion_bytes or sample_bytes
        family = self._family_of(scene)
        kind = (
            family,
            scene.meta.dtype.name,
            _format_of(scene),
            _fullness(file_bytes / sample_bytes),
            math.floor(math.log(sample_bytes, _SIZE_RATIO)),
        )
        not_kept = tuple(not_restored(found.not_kept, list(listed.values())))
        entry = Entry(source, scene.name, family, kind, sample_bytes, file_bytes, companion_bytes, not_kept)
        self.entries.append(entry)
        self._files[entry] = sizes

    def _family_of(self, scene: Scene) -> int:
        n_bands, own = scene.shape[0], wavelengths_of(scene)
        # The latest family comes first, since scenes of one sensor tend to follow each other.
        for number, wavelengths in reversed(self._families[n_bands]):
            with suppress(HsiAeError):
                if bool(wavelengths) == bool(own):
                    compare_bands("the family", n_bands, wavelengths, scene)
                    return number
        number = sum(map(len, self._families.values()))
        self._families[n_bands].append((number, own))
        return number


def _fullness(share: float) -> int | None:
    """Class files by their size as a share of that of their samples. All compressed ones have the class None."""
    return None if share < _COMPRESSED_SHARE else round(math.log(share, _EXTRA_RATIO))


def _format_of(scene: Scene) -> str:
    if scene.cube_files:
        return scene.cube_files[0].format
    return PurePath(storage.file_name(scene.files[0])).suffix.lower() if scene.files else ""
