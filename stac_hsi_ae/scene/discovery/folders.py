"""Which files of a folder are scenes, and which only belong to one."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.discovery import names
from stac_hsi_ae.scene.formats.envi.header import read_header
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.formats.npy import read_npy_header
from stac_hsi_ae.scene.plugins import plugin_suffixes

BandFiles = dict[tuple[int, str], str]

_CATALOGUES = ("collection.json", "catalog.json")
_log = logging.getLogger(__name__)


def list_scenes(folder: storage.Href) -> list[str]:
    """What ``open_file`` takes for each scene in a folder and below it, in the order of their names.

    Headers, sidecars, companions, labels and earlier products are not scenes. A file that looks like a scene
    but cannot be read is listed, so that it fails in sight. Files that belong to no scene are logged.
    """
    found: list[str] = []
    strays: list[str] = []
    seen: set[str] = set()
    for parent, children, files in os.walk(os.path.abspath(folder), onerror=_raise, followlinks=True):
        if os.path.realpath(parent) in seen or (seen and set(files) & set(_CATALOGUES)):
            children.clear()
            continue
        seen.add(os.path.realpath(parent))
        children[:] = sorted(child for child in children if not child.startswith("."))
        scenes, others = survey(Path(parent))
        found += [
            parent if len(scenes) == 1 and "*" in scene else os.path.join(parent, scene) for scene in scenes
        ]
        strays += [os.path.relpath(os.path.join(parent, name), folder) for name in others]
    if not found:
        only = f", only {', '.join(strays[:5])}{', ...' * (len(strays) > 5)}" if strays else ""
        packed = any(name.lower().endswith(names.ARCHIVE_SUFFIXES) for name in strays)
        raise HsiAeError(f"{folder} holds no scene{only}{'; unpack archives first' * packed}")
    if strays:
        more = f" and {len(strays) - 20:,} more" * (len(strays) > 20)
        _log.warning("%s: left out, as no part of a scene: %s%s", folder, ", ".join(strays[:20]), more)
    return found


def survey(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the scenes directly in a folder, band files as one pattern, and of the files left over."""
    files = file_names(folder)
    stacks = band_groups(folder, files)
    taken = {name for group in stacks.values() for name in group.values()}
    counts = {name: _band_count(folder / name) for name in files if name not in taken}
    candidates = [name for name, count in counts.items() if count]
    for pattern in stacks:
        taken.update(name for name in names.companions_of(pattern, files.copy) if counts.get(name, 0) < 2)
    for name in candidates:
        taken.update(names.companions_of(name, files.copy))
    candidates = [name for name in candidates if name not in taken]
    # Beside real cubes, a raster of one band holds labels or a mask.
    least = 2 if stacks or any(counts[name] > 1 for name in candidates) else 1
    scenes = sorted([*stacks, *(name for name in candidates if counts[name] >= least)])
    taken.update(scenes)
    stems = taken | {Path(name.removesuffix(".gz")).stem for name in taken}
    described = (".hdr", *names.SIDECAR_SUFFIXES)
    taken.update(
        name
        for name in files
        for end in described
        if name.lower().endswith(end) and name[: -len(end)] in stems
    )
    return scenes, [name for name in files if name not in taken]


def file_names(folder: Path) -> list[str]:
    return sorted(entry.name for entry in os.scandir(folder) if not entry.is_dir() and entry.name[0] != ".")


def band_groups(folder: Path, files: Sequence[str]) -> dict[str, BandFiles]:
    """The scenes that have one file a band: for each pattern of names, the files in numeric order."""
    groups: dict[str, list[tuple[tuple[int, str], str]]] = defaultdict(list)
    for name in files:
        if found := names.band_file(name):
            groups[found[0]].append((found[1], name))
    stacks = {}
    for pattern, members in groups.items():
        if len(members) > 1 and any(_band_count(folder / name) == 1 for _, name in members[:2]):
            stacks[pattern] = dict(sorted(members))
            if len(stacks[pattern]) < len(members):
                raise HsiAeError(f"{folder / pattern}: two files have the same band number")
    return stacks


def _band_count(path: Path) -> int:
    """0 for a file that is no raster, 1 for one of a single band, and otherwise 2."""
    href, suffix = str(path), path.suffix.lower()
    try:
        if suffix in plugin_suffixes():
            return 2
        if suffix in names.RASTER_SUFFIXES:
            return min(RasterScene(href).shape[0], 2)
        if suffix == ".npy":
            return 2 * (len(read_npy_header(href)[0]) == 3)
        if suffix == ".mat":
            from stac_hsi_ae.scene.formats.matlab import holds_cube

            return 2 * holds_cube(href)
        if suffix in names.ARRAY_SUFFIXES:
            return 2
        if suffix == ".hdr":
            names.samples_of(href)
        elif names.may_hold_samples(path.name) and (header := names.header_of(href)):
            entries = read_header(header)
            if "library" not in entries.get("file_type", "").lower():
                return 1 if entries.get("bands") == "1" else 2
    except (HsiAeError, OSError):
        return 2
    return 0


def _raise(error: OSError) -> None:
    raise error
