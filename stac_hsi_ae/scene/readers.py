"""Opening a file or a folder as a Scene."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene import missions
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery import names
from stac_hsi_ae.scene.discovery.folders import (
    band_stacks,
    companions_of,
    file_names,
    list_scenes,
    listing,
    scenes_in,
)
from stac_hsi_ae.scene.extras import require_xarray_extra
from stac_hsi_ae.scene.formats.axes import AxesOption
from stac_hsi_ae.scene.formats.envi import esri
from stac_hsi_ae.scene.formats.envi.header import parse_header, read_header, read_header_text
from stac_hsi_ae.scene.formats.envi.metadata import with_header
from stac_hsi_ae.scene.formats.envi.reader import EnviScene
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.formats.matlab import open_mat
from stac_hsi_ae.scene.formats.npy import open_npy
from stac_hsi_ae.scene.formats.spool import streamable
from stac_hsi_ae.scene.formats.stack import StackScene
from stac_hsi_ae.scene.plugins import open_with_plugin
from stac_hsi_ae.scene.selection import Bands, band_indices, band_numbers
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.scene.tags import warn_of_odd_wavelengths

__all__ = ["list_scenes", "open_file", "refuse_array_options"]

# The bytes at the start of a file that tell its format.
_SIGNATURE_BYTES = 8
_CLASSIC_NETCDF_SIGNATURES = (b"CDF\x01", b"CDF\x02")
# An HDF5 file may start with a block of its user's, so these suffixes count as much as the signature.
_HDF5_SUFFIXES = (".h5", ".hdf5", ".he5", ".nc")


def open_file(
    source: storage.Readable,
    *,
    variable: str | None = None,
    axes: AxesOption | None = None,
    bands: Bands | None = None,
    ignore_unused: bool = False,
) -> Scene:
    """Open a file, a folder that holds one scene, or a pattern of band files from ``list_scenes``.

    Parameters
    ----------
    source : str, path-like or open file
        A path, a URL, or a seekable binary file.
    variable : str, optional
        The array of a Zarr store, or of an HDF5, netCDF or .mat file.
    axes : str or sequence of str, optional
        The order of the axes of that array, or of a .npy file or a TIFF of several pages.
    bands : str, int or sequence of int, optional
        The bands to take, counted from 1. For one file a band they are the numbers in the files' names.
    ignore_unused : bool, default=False
        Whether a format that has no use for ``variable`` or ``axes`` ignores them, where it would refuse
        them. This is for options that were given for several sources at once.
    """
    return _open(storage.href_of(source), _ArrayOptions(variable, axes, ignore_unused), bands)


def refuse_array_options(source: str, variable: str | None, axes: AxesOption | None) -> None:
    """Refuse any ``variable`` or ``axes`` for a source that is described as in "x.tif is a GeoTIFF"."""
    if variable is not None:
        raise HsiAeError(
            f"{source}, which has no variables; `variable` is only for HDF5, netCDF, Zarr and .mat files"
        )
    if axes is not None:
        raise HsiAeError(
            f"{source}, which states the order of its axes; "
            "`axes` is only for HDF5, netCDF, Zarr, .mat and .npy files"
        )


@dataclass(frozen=True)
class _ArrayOptions:
    variable: str | None
    axes: AxesOption | None
    ignore_unused: bool

    def refuse(self, href: storage.Href, kind: str, *, allow_axes: bool = False) -> None:
        """Refuse the options that this kind of source has no use for."""
        if not self.ignore_unused:
            axes = None if allow_axes else self.axes
            refuse_array_options(f"{storage.redact(href)} is {kind}", self.variable, axes)


def _open(href: str, options: _ArrayOptions, bands: Bands | None) -> Scene:
    is_local = not storage.is_remote(href)
    if is_local:
        href = os.path.abspath(href)
    if names.is_zarr_store(href):
        require_xarray_extra("reading Zarr", "xarray", "zarr", "dask.array")
        from stac_hsi_ae.scene.formats.xarray.zarr import open_zarr  # xarray is slow to import.

        return _checked_part(open_zarr(href, options.variable, options.axes), href, bands)
    if is_local:
        path = Path(href)
        if os.path.isdir(path):
            return _open_folder(path, options, bands)
        if not os.path.exists(path):
            if "*" in path.name and path.parent.is_dir():
                return _open_stack(path, options, bands)
            raise HsiAeError(f"{href} does not exist")
    scene = open_with_plugin(href, options.variable, options.axes) or _open_format(href, options)
    if is_local and scene.href:
        scene = _with_companions(scene, Path(scene.href))
    return _checked_part(scene, href, bands)


def _checked_part(scene: Scene, href: str, bands: Bands | None) -> Scene:
    """Warn if a scene's wavelengths are in doubt, and take the chosen bands."""
    warn_of_odd_wavelengths(scene.meta, storage.redact(href))
    return scene if bands is None else Subset(scene, bands=band_indices(scene.meta, bands))


def _open_format(href: str, options: _ArrayOptions) -> Scene:
    """Choose the reader by the file's name, a header beside it and its first bytes."""
    name = storage.file_name(href).lower()
    label = storage.redact(href)
    if name.endswith(".hdr"):
        samples = names.samples_of(href)
        is_tiff = storage.file_name(samples).lower().endswith(names.TIFF_SUFFIXES)
        return _open_raster(samples, options) if is_tiff else _open_envi(samples, href, options)

    signature = storage.read_bytes(href, 0, _SIGNATURE_BYTES)
    if not signature:
        raise HsiAeError(f"{label} is empty")
    if name.endswith(names.ARCHIVE_SUFFIXES):
        raise HsiAeError(f"{label} is an archive; unpack it and name the folder")
    header = names.header_of(href) if names.may_hold_samples(name) else None
    if header:
        return _open_envi(href, header, options)
    if signature.startswith(b"\x93NUMPY"):
        options.refuse(href, "a .npy file", allow_axes=True)
        return open_npy(href, options.axes)
    if signature.startswith(b"MATLAB"):
        return open_mat(href, options.variable, options.axes)
    is_classic = signature.startswith(_CLASSIC_NETCDF_SIGNATURES)
    if is_classic or signature.startswith(b"\x89HDF") or name.endswith(_HDF5_SUFFIXES):
        from stac_hsi_ae.scene.formats.hdf5.reader import open_hdf5  # h5py is slow to import.

        scene = None if is_classic else missions.open_hdf5(href, options.variable, options.axes)
        return scene or open_hdf5(href, options.variable, options.axes, is_classic=is_classic)
    try:
        return _open_raster(href, options)
    except HsiAeError as error:
        if "not recognized" in str(error) and Path(name).suffix in names.ENVI_SUFFIXES:
            raise HsiAeError(
                f"{label} is in no known format, and has no ENVI header (.hdr) beside it"
            ) from None
        raise


def _open_envi(href: str, header_href: str, options: _ArrayOptions) -> Scene:
    """Open raw samples whose header is ENVI's or ESRI's."""
    text, label = read_header_text(header_href), storage.redact(header_href)
    if not esri.is_esri_header(text):
        options.refuse(href, "an ENVI file")
        return EnviScene(href, header_href, parse_header(text, label))
    if esri.gdal_reads(text, href, header_href):
        return _with_header(_open_raster(href, options), esri.esri_tags(text), header_href)
    options.refuse(href, "an ESRI raster")
    return EnviScene(href, header_href, esri.as_envi_header(text, label))


def _open_raster(href: str, options: _ArrayOptions) -> Scene:
    raster = RasterScene(href)
    is_geotiff = raster.driver == "GTiff"
    pages = raster.pages(options.axes)
    options.refuse(href, "a GeoTIFF" if is_geotiff else f"a {raster.driver} raster", allow_axes=bool(pages))
    scene = pages or raster
    # ENVI saves a GeoTIFF's wavelengths in a header beside it.
    if is_geotiff and not storage.is_remote(href) and (header_href := names.header_of(href)):
        header = read_header(header_href)
        if header.get("file_type", "").upper() == "TIFF" or Path(header_href).stem == Path(href).name:
            scene = _with_header(scene, header, header_href).replace(files=[*scene.files, header_href])
    return streamable(scene) if not pages and raster.reads_whole_blocks else scene


def _with_header(scene: Scene, header: dict[str, str], header_href: str) -> Scene:
    try:
        return scene.replace(meta=with_header(scene.meta, header))
    except HsiAeError as error:
        raise HsiAeError(f"{header_href}: {error}") from None


def _open_folder(folder: Path, options: _ArrayOptions, bands: Bands | None) -> Scene:
    scenes, others, _ = scenes_in(folder)
    found = [str(folder / name) for name in scenes] or list_scenes(folder)
    if len(found) > 1:
        choices = listing([os.path.relpath(path, folder) for path in found])
        raise HsiAeError(f"{folder} holds {len(found)} scenes; name one of them: {choices}")
    scene = _open(found[0], options, bands)
    return scene.replace(not_kept=[*scene.not_kept, *(f"the file {name}" for name in others)])


def _open_stack(pattern: Path, options: _ArrayOptions, bands: Bands | None) -> Scene:
    folder = pattern.parent
    stacks = band_stacks(folder, file_names(folder))
    matching = [files for known, files in stacks.items() if known.lower() == pattern.name.lower()]
    if not matching:
        raise HsiAeError(f"no files of one band each match {pattern}")
    files = matching[0]
    href = str(folder if len(stacks) == 1 else pattern)
    options.refuse(href, "a scene of one file a band")
    chosen = files if bands is None else _choose_band_files(files, bands, pattern)
    stack = StackScene(
        [folder / file.name for file in chosen],
        names.pattern_stem(pattern.name) or folder.name,
        href,
        labels=[str(file.number) for file in chosen],
    )
    left_out = [f"the file {file.name}" for file in files if file not in chosen]
    stack = stack.replace(not_kept=[*stack.not_kept, *left_out])
    all_band_files = {file.name for members in stacks.values() for file in members}
    return streamable(_with_companions(stack, pattern, all_band_files), *chosen)


def _choose_band_files(files: list[names.BandFile], bands: Bands, pattern: Path) -> list[names.BandFile]:
    """Pick band files by the numbers in their names. The number 8 takes both B8 and B8A."""
    numbers = list(dict.fromkeys(file.number for file in files))
    wanted = band_numbers(bands)
    if missing := set(wanted) - set(numbers):
        raise HsiAeError(
            f"{pattern} has no band {min(missing)}; its bands are {', '.join(map(str, numbers))}"
        )
    return [file for number in wanted for file in files if file.number == number]


def _with_companions(scene: Scene, path: Path, band_files: Collection[str] = ()) -> Scene:
    """Add the companions of a local file or pattern, and what a mission's metadata among them says."""
    found = companions_of(path)
    found += [Path(file).name for file in scene.files if file.lower().endswith(".imd")]
    found = [name for name in found if name not in band_files and not name.endswith((".aux.xml", ".ovr"))]
    # A companion's key is its name without the whole words at the start that all the names share.
    shared = re.sub(r"[^_-]*$", "", os.path.commonprefix([path.name, *found]))  # noqa: RUF071
    files = {name.removeprefix(shared): str(path.with_name(name)) for name in found}
    meta = missions.described(scene.meta, path.name, list(files.values()))
    return scene.replace(meta=meta, companion_files=files)
