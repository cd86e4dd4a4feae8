"""Opens a file or a folder as a Scene."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, Subset
from stac_hsi_ae.scene.discovery import names
from stac_hsi_ae.scene.discovery.folders import band_groups, file_names, list_scenes, survey
from stac_hsi_ae.scene.formats.envi.header import is_esri_header, read_header
from stac_hsi_ae.scene.formats.envi.reader import EnviScene, with_header
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.formats.matlab import open_mat
from stac_hsi_ae.scene.formats.npy import open_npy
from stac_hsi_ae.scene.formats.spool import streamable
from stac_hsi_ae.scene.formats.stack import StackScene
from stac_hsi_ae.scene.missions import with_mission_metadata
from stac_hsi_ae.scene.plugins import open_with_plugin
from stac_hsi_ae.scene.selection import Bands, band_indices, band_numbers

__all__ = ["list_scenes", "open_file"]


def open_file(
    href: storage.Href,
    *,
    variable: str | None = None,
    axes: str | Sequence[str] | None = None,
    bands: Bands | None = None,
) -> Scene:
    """Open a file, a folder that holds one scene, or a pattern of band files from ``list_scenes``.

    ``variable`` and ``axes`` pick and orient an array of an HDF5, netCDF, .mat or .npy file. ``bands`` are
    counted from 1; for one file a band they are the numbers in the files' names.
    """
    href = str(href) if storage.is_remote(href) else os.path.abspath(href)
    if os.path.isdir(href):
        return _open_folder(Path(href), variable, axes, bands)
    if not storage.is_remote(href) and not os.path.exists(href):
        if "*" in Path(href).name and Path(href).parent.is_dir():
            return _open_stack(Path(href), bands)
        raise HsiAeError(f"{href} does not exist")
    scene = open_with_plugin(href, variable=variable, axes=axes) or _open_format(href, variable, axes)
    if scene.href and not storage.is_remote(href):
        _add_companions(scene, Path(scene.href))
    return scene if bands is None else Subset(scene, bands=band_indices(scene.meta, bands))


def _open_format(href: str, variable: str | None, axes: str | Sequence[str] | None) -> Scene:
    name, label = storage.file_name(href).lower(), storage.redact(href)
    if name.endswith(".hdr"):
        header, href = href, names.samples_of(href)
        tiff = href.lower().endswith(names.TIFF_SUFFIXES)
        return _open_raster(href) if tiff or is_esri_header(header) else EnviScene(header, href)
    start = storage.read_bytes(href, 0, 8)
    if not start:
        raise HsiAeError(f"{label} is empty")
    if name.endswith(names.ARCHIVE_SUFFIXES):
        raise HsiAeError(f"{label} is an archive; unpack it and name the folder")
    if names.may_hold_samples(name) and (beside := names.header_of(href)) and not is_esri_header(beside):
        return EnviScene(beside, href)
    if start.startswith(b"\x93NUMPY"):
        return open_npy(href, axes)
    if start.startswith(b"MATLAB"):
        return open_mat(href, variable, axes)
    if start.startswith((b"\x89HDF", b"CDF\x01", b"CDF\x02")) or name.endswith(
        (".h5", ".hdf5", ".he5", ".nc")
    ):
        from stac_hsi_ae.scene.formats.hdf5.reader import open_hdf5

        return open_hdf5(href, variable, axes)
    try:
        return _open_raster(href)
    except HsiAeError as error:
        if "not recognized" in str(error) and Path(name).suffix in names.ENVI_SUFFIXES:
            raise HsiAeError(
                f"{label} is in no known format, and has no ENVI header (.hdr) beside it"
            ) from None
        raise


def _open_raster(href: str) -> Scene:
    scene = RasterScene(href)
    # ENVI saves a GeoTIFF's wavelengths in a header beside it.
    if scene.driver == "GTiff" and not storage.is_remote(href) and (header := names.header_of(href)):
        entries = read_header(header)
        if entries.get("file_type", "").upper() == "TIFF" or Path(header).stem == Path(href).name:
            try:
                scene.meta, scene.files = with_header(scene.meta, entries), [*scene.files, header]
            except HsiAeError as error:
                raise HsiAeError(f"{header}: {error}") from None
    return streamable(scene) if scene.packed else scene


def _open_folder(
    folder: Path, variable: str | None, axes: str | Sequence[str] | None, bands: Bands | None
) -> Scene:
    scenes, others = survey(folder)
    found = [str(folder / name) for name in scenes] or list_scenes(folder)
    if len(found) > 1:
        listed = ", ".join(os.path.relpath(path, folder) for path in found[:5]) + ", ..." * (len(found) > 5)
        raise HsiAeError(f"{folder} holds {len(found)} scenes; name one of them: {listed}")
    scene = open_file(found[0], variable=variable, axes=axes, bands=bands)
    scene.not_kept = [*scene.not_kept, *(f"the file {name}" for name in others)]
    return scene


def _open_stack(pattern: Path, bands: Bands | None) -> Scene:
    folder = pattern.parent
    groups = band_groups(folder, file_names(folder))
    group = next((group for known, group in groups.items() if known.lower() == pattern.name.lower()), None)
    if group is None:
        raise HsiAeError(f"no files of one band each match {pattern}")
    numbers = list(dict.fromkeys(number for number, _ in group))
    wanted = numbers if bands is None else band_numbers(bands)
    if missing := set(wanted) - set(numbers):
        raise HsiAeError(
            f"{pattern} has no band {min(missing)}; its bands are {', '.join(map(str, numbers))}"
        )
    chosen = [band for number in wanted for band in group if band[0] == number]
    name, href = names.pattern_stem(pattern.name) or folder.name, folder if len(groups) == 1 else pattern
    labels = [str(number) for number, _ in chosen]
    stack = StackScene([folder / group[band] for band in chosen], name, str(href), labels=labels)
    stack.not_kept = [*stack.not_kept, *(f"the file {group[band]}" for band in group if band not in chosen)]
    _add_companions(stack, pattern, [file for members in groups.values() for file in members.values()])
    return streamable(stack, variable=str(chosen))


def _add_companions(scene: Scene, path: Path, bands: Sequence[str] = ()) -> None:
    found = names.companions_of(path.name, lambda: file_names(path.parent))
    found += [Path(file).name for file in scene.files if file.lower().endswith(".imd")]
    found = [name for name in found if name not in bands and not name.endswith((".aux.xml", ".ovr"))]
    shared = len(re.sub(r"[^_-]*$", "", os.path.commonprefix([path.name, *found])))  # noqa: RUF071
    scene.companion_files = {name[shared:]: str(path.with_name(name)) for name in found}
    scene.meta = with_mission_metadata(scene.meta, scene.name, scene.companion_files.values())
