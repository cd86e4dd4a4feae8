"""Which files of a folder are scenes, and which only belong to one."""

import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE, MARK
from stac_hsi_ae.catalog.documents import MAX_BYTES
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene import missions
from stac_hsi_ae.scene.discovery import names
from stac_hsi_ae.scene.discovery.companions import Companions
from stac_hsi_ae.scene.discovery.content import Content, content_of, holds_no_raster

# A folder that holds one of these is opened as a STAC catalogue.
_CATALOGUE_FILES = {FILE, "catalog.json"}
# What file managers and ``restore`` leave in folders, in lower case. None of it is part of a delivery.
_LITTER = {".ds_store", "thumbs.db", "desktop.ini", names.RESTORE_RECORD}
# How macOS starts the name of the file that holds another's attributes, on a disk that has no place for them.
_APPLE_DOUBLE = "._"
# The most names that an error lists.
_MAX_NAMES_IN_ERROR = 5
# The most names that a warning lists.
_MAX_NAMES_IN_WARNING = 20
# The coarsest step in which file systems note the time of a folder's last change, which is FAT's.
_CLOCK_STEP_SECONDS = 2
_log = logging.getLogger(__name__)


class FolderContents(NamedTuple):
    """What ``encode`` makes of a folder, in the order of the files' names."""

    scenes: list[str]  # what ``open_file`` takes for each scene
    left_out: list[str]  # the files that belong to no scene
    geolocation: list[str]  # the companions that no mission names, which could be taken for scenes


def folder_contents(folder: storage.Href) -> FolderContents:
    """Find the scenes in a folder and below it, and the files that belong to none, as absolute paths.

    Headers, sidecars, companions, labels and hidden files are not scenes. A file that looks like a scene but
    cannot be read counts as one, so that its failure is reported. Litter, and our own archives below the
    folder, are in neither list.
    """
    top = os.path.abspath(folder)
    found: list[str] = []
    left_out: list[str] = []
    geolocation: list[str] = []
    visited: set[str] = set()
    for parent, children, files in os.walk(top, onerror=_raise, followlinks=True):
        if os.path.realpath(parent) in visited or (visited and is_archive(Path(parent))):
            children.clear()
            continue
        visited.add(os.path.realpath(parent))
        if names.is_zarr_store(parent):
            found.append(parent)
            children.clear()
            continue
        hidden = [name for name in files if name.startswith(".") and not is_litter(name)]
        left_out += [
            file for child in children if child.startswith(".") for file in _all_files(parent, child)
        ]
        children[:] = sorted(child for child in children if not child.startswith("."))
        scenes, others, told = scenes_in(Path(parent))
        geolocation += [os.path.join(parent, name) for name in told]
        # A folder that holds only band files stands for them, unless it would be taken for a catalogue.
        if len(scenes) == 1 and "*" in scenes[0] and _CATALOGUE_FILES.isdisjoint(files):
            found.append(parent)
        else:
            found += [os.path.join(parent, scene) for scene in scenes]
        left_out += [os.path.join(parent, name) for name in sorted(hidden + others)]
    return FolderContents(found, left_out, geolocation)


def list_scenes(folder: storage.Href) -> list[str]:
    """List the scenes of ``folder_contents``, log what is not one, and refuse a folder without scenes."""
    found, strays, geolocation = folder_contents(folder)
    left_out = [os.path.relpath(path, folder) for path in strays]
    if not found:
        message = f"{folder} holds no scene"
        if left_out:
            message += f", only {listing(left_out)}"
        if any(name.lower().endswith(names.ARCHIVE_SUFFIXES) for name in left_out):
            message += "; unpack archives first"
        raise HsiAeError(message)
    _warn(folder, "left out, as no part of a scene", strays)
    _warn(
        folder,
        "taken for geolocation, and kept exactly with its scene (name a file to encode it alone)",
        geolocation,
    )
    return found


def _warn(folder: storage.Href, what: str, paths: Sequence[str]) -> None:
    """Say what became of some files of a folder, if there are any."""
    listed = ", ".join(os.path.relpath(path, folder) for path in paths[:_MAX_NAMES_IN_WARNING])
    if len(paths) > _MAX_NAMES_IN_WARNING:
        listed += f" and {len(paths) - _MAX_NAMES_IN_WARNING:,} more"
    if paths:
        _log.warning("%s: %s: %s", folder, what, listed)


def scenes_in(folder: Path) -> FolderContents:
    """Sort the files directly in a folder, and give their names. Band files stand as one pattern."""
    files = file_names(folder)
    stacks = band_stacks(folder, files)
    used = {file.name for members in stacks.values() for file in members}
    companions = Companions(folder, files)
    # To look into a header would list the folder again, so one that describes exactly one file is passed over.
    described = Counter(header for name in files for header in companions.header_of(name))
    contents = {
        name: content_of(folder / name) for name in files if name not in used and described[name] != 1
    }
    for pattern in stacks:
        used.update(name for name in companions.of(pattern) if contents.get(name) != Content.CUBE)
    rasters = [name for name in contents if contents[name] != Content.NO_RASTER and name not in used]
    claims = {name: companions.of(name) for name in rasters}
    claimed = set().union(*claims.values())

    free = [name for name in rasters if name not in claimed]
    cubes = [*stacks, *(name for name in free if contents[name] == Content.CUBE)]
    scenes = sorted(cubes or free)  # Beside real cubes, a raster of one band holds labels or a mask.
    used.update(scenes, *(claims.get(scene, ()) for scene in scenes))
    # A cube that only a label or another companion has claimed would be in no product.
    orphans = [name for name in rasters if name not in used and contents[name] == Content.CUBE]
    used.update(orphans, *(claims[name] for name in orphans))
    used.update(_headers_and_sidecars(used, files))
    told = {name for scene in scenes for name in companions.told_by_content(scene)}
    return FolderContents(
        sorted(scenes + orphans), [name for name in files if name not in used], sorted(told)
    )


def companions_of(path: Path) -> list[str]:
    """Name the files that go with a local cube, or with a pattern of band files.

    A batch asks for each scene of a folder, so the listing is kept for as long as the folder stays the same.
    """
    folder = path.parent
    try:
        state = folder.stat()
        if time.time() - state.st_mtime < _CLOCK_STEP_SECONDS:
            return Companions(folder, file_names(folder)).of(path.name)
        return _settled_companions(folder, state.st_mtime_ns, state.st_ctime_ns).of(path.name)
    except PermissionError:  # A folder may let its files be read, and not be listed.
        return []


def carried_files(paths: Iterable[str]) -> set[str]:
    """Find among local paths the files that are no rasters, and that a mission names as another's companions.

    A shell's ``*`` names these along with their scenes.
    """
    by_folder: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        folder, name = os.path.split(path)
        by_folder[folder][name] = path
    companions: set[str] = set()
    for files in by_folder.values():
        for name, path in files.items():
            others = missions.companions_of(name, files.keys)
            if others and not holds_no_raster(Path(path)):
                companions.update(files[other] for other in others)
    return {path for path in companions if holds_no_raster(Path(path))}


@lru_cache(maxsize=1)
def _settled_companions(folder: Path, *times_of_change: int) -> Companions:
    return Companions(folder, file_names(folder))


def file_names(folder: Path) -> list[str]:
    """List the files directly in a folder that are neither hidden nor litter, sorted."""
    files = (entry.name for entry in os.scandir(folder) if not entry.is_dir())
    return sorted(name for name in files if not name.startswith(".") and not is_litter(name))


def is_litter(name: str) -> bool:
    """Tell whether a file's name is one that a file manager or ``restore`` leaves beside the data."""
    return name.lower() in _LITTER or name.startswith(_APPLE_DOUBLE)


def is_archive(folder: Path) -> bool:
    """Tell whether ``encode`` wrote a folder, as a Collection or for one product.

    Its document is not parsed, since it may be damaged.
    """
    documents = filter(None, [folder / FILE, names.item_in(folder)])
    mark = f'"{MARK}"'.encode()
    return any(path.is_file() and mark in storage.read_bytes(path, 0, MAX_BYTES) for path in documents)


def band_stacks(folder: Path, files: Sequence[str]) -> dict[str, list[names.BandFile]]:
    """Find the scenes that have one file a band: for each pattern of names, the files in numeric order."""
    by_pattern: dict[str, list[names.BandFile]] = defaultdict(list)
    for name in files:
        if file := names.band_file(name):
            by_pattern[file.pattern].append(file)
    stacks = {}
    for pattern, members in by_pattern.items():
        # Cubes may be named like bands. Two files are tried, since one that is broken counts as a cube.
        if len(members) > 1 and any(
            content_of(folder / file.name) == Content.ONE_BAND for file in members[:2]
        ):
            if len({(file.number, file.variant) for file in members}) < len(members):
                raise HsiAeError(f"{folder / pattern}: two files have the same band number")
            stacks[pattern] = sorted(members)
    return stacks


def listing(files: Sequence[str]) -> str:
    """List the first few names for an error message."""
    listed = ", ".join(files[:_MAX_NAMES_IN_ERROR])
    return f"{listed}, ..." if len(files) > _MAX_NAMES_IN_ERROR else listed


def _all_files(parent: str, child: str) -> list[str]:
    """List the paths of the files at any depth of a subfolder, except litter."""
    walk = os.walk(os.path.join(parent, child))
    return sorted(
        os.path.join(place, name) for place, _, files in walk for name in files if not is_litter(name)
    )


def _headers_and_sidecars(owners: set[str], files: Sequence[str]) -> list[str]:
    """Find the files that describe one of ``owners``, after its whole name or its stem."""
    stems = owners | {Path(name.removesuffix(".gz")).stem for name in owners}
    found = []
    for suffix in (".hdr", *names.SIDECAR_SUFFIXES):
        found += [name for name in files if name.lower().endswith(suffix) and name[: -len(suffix)] in stems]
    return found


def _raise(error: OSError) -> None:
    raise error
