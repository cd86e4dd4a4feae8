"""Recording a source's files as it is encoded."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats import FORMATS, cube_format
from stac_hsi_ae.delivery.placement import UnknownLayoutError, merge_runs
from stac_hsi_ae.delivery.record import BLOCK_BYTES, KeptCube, KeptFile, write_record
from stac_hsi_ae.scene.base import CubeFile, Scene, Subset


def keep_files(
    scene: Scene, root: str | None, companions: Mapping[str, str], source_digest: str, path: Path
) -> list[KeptFile]:
    """Write the record of a scene's files.

    Parameters
    ----------
    scene : Scene
        The source.
    root : str or None
        The local folder that was encoded, whose subfolders are to be restored too. None for one file.
    companions : mapping of str to str
        For each companion asset's key, the href of the file that it is a copy of.
    source_digest : str
        That of the scene's product.
    path : Path
        The file to write.

    Returns
    -------
    list of KeptFile
        What the record says of each file.
    """
    hrefs = list(dict.fromkeys([*scene.files, *scene.companion_files.values()]))
    hrefs = [href for href in hrefs if storage.exists(href)]
    cubes = {cube.href: cube for cube in scene.cube_files}
    asset_keys = {href: key for key, href in companions.items()}
    files = []
    for href, name in zip(hrefs, relative_paths(hrefs, root), strict=True):
        found = storage.stat(href)
        file = KeptFile(name, found.size, storage.sha256(href), found.modified)
        if href in cubes:
            try:
                file = replace(file, cube=_locate(cubes[href], scene, companions))
            except UnknownLayoutError as error:
                file = replace(file, lost=str(error))
        elif href in asset_keys:
            file = replace(file, asset=asset_keys[href])
        elif not cubes:
            file = replace(file, lost="its reader does not say where the samples lie")
        files.append(file)
    write_record(path, files, source_digest, _kept_bytes(hrefs, files))
    return files


def relative_paths(hrefs: list[str], root: str | None) -> list[str]:
    """Name files from ``root`` on if they all lie in it, and otherwise from the folder that they share."""
    if any(map(storage.is_remote, hrefs)):
        names = [storage.file_name(href) for href in hrefs]
        return [name if name not in names[:at] else f"{at}/{name}" for at, name in enumerate(names)]
    paths = [Path(os.path.abspath(href)) for href in hrefs]
    if root is None or not all(path.is_relative_to(root) for path in paths):
        root = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(root).as_posix() for path in paths]


def _locate(cube: CubeFile, scene: Scene, companions: Mapping[str, str]) -> KeptCube:
    bands = [band for band in cube.bands if band is not None]
    if len(bands) < len(cube.bands):
        raise UnknownLayoutError(f"{len(cube.bands) - len(bands)} of its bands were left out")
    if cube.format not in FORMATS:
        raise UnknownLayoutError(f"files of the format {cube.format} cannot be rebuilt")
    placement = cube_format(cube.format).locate(cube, Subset(scene, bands=bands), companions)
    return KeptCube(cube.format, bands, replace(placement, holes=merge_runs(placement.holes)))


def _kept_bytes(hrefs: list[str], files: list[KeptFile]) -> Iterator[bytes]:
    for href, file in zip(hrefs, files, strict=True):
        with storage.open_binary(href) as source:
            for start, length in file.kept_runs:
                source.seek(start)
                for done in range(0, length, BLOCK_BYTES):
                    yield source.read(min(BLOCK_BYTES, length - done))
