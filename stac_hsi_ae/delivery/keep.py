"""Recording a source's files as it is encoded."""

import errno
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.file_state import FileState, SourceChangedError
from stac_hsi_ae.delivery.formats import FORMATS, cube_format
from stac_hsi_ae.delivery.placement import Placement, UnknownLayoutError, merge_runs
from stac_hsi_ae.delivery.rebuild import must_be_identical, open_record
from stac_hsi_ae.delivery.record import ASSET_KEY, MAX_LIST_BYTES, KeptCube, KeptFile, write_record
from stac_hsi_ae.errors import DamagedError, RemoteError
from stac_hsi_ae.product.assets import naming
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.subset import Subset

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Companion:
    """A companion asset that has been copied.

    Attributes
    ----------
    origin : str
        The href of the file that it is a copy of.
    copy : str
        The path of the copy.
    sha256 : str
        The hash of the copy, in hexadecimal.
    """

    origin: str
    copy: str
    sha256: str


def keep_files(
    scene: Scene,
    states: Mapping[str, FileState],
    hashes: Mapping[str, str],
    companions: Mapping[str, Companion],
    source_digest: str,
    path: Path,
) -> list[KeptFile]:
    """Write the record of a scene's files, and raise ``SourceChangedError`` if one has left its state.

    Parameters
    ----------
    scene : Scene
        The source.
    states : mapping of str to FileState
        Its files as they were before it was coded, by the path that each is to be restored to.
    hashes : mapping of str to str
        Their SHA-256 in those states, by href.
    companions : mapping of str to Companion
        The product's companion assets, by key.
    source_digest : str
        That of the scene's product.
    path : Path
        The file to write.

    Returns
    -------
    list of KeptFile
        What the record says of each file.
    """
    cubes = {cube.href: cube for cube in scene.cube_files}
    asset_keys = {companion.origin: key for key, companion in companions.items()}
    copies = {key: companion.copy for key, companion in companions.items()}
    unknown_format = _unknown_format(scene)
    files = []
    for name, state in states.items():
        file = KeptFile(name, state.stat.size, hashes[state.href], state.stat.modified)
        if state.href in cubes and cubes[state.href].format in FORMATS:
            file = _without_samples(file, cubes[state.href], scene, copies)
        elif state.href in asset_keys:
            file = replace(file, asset=asset_keys[state.href])
            if companions[asset_keys[state.href]].sha256 != file.sha256:
                raise SourceChangedError.of(state.href)
        elif unknown_format and state.href in scene.files:
            # Any of the scene's files may hold the samples, as those behind a VRT do.
            file = replace(file, lost=unknown_format)
        files.append(file)
    write_record(path, files, source_digest, _kept_bytes(list(states.values()), files))
    return files


def carry_record(
    product: Product,
    bands: Sequence[int],
    companions: Mapping[str, Companion],
    source_digest: str,
    path: Path,
) -> list[KeptFile]:
    """Write the record of a product that is encoded again, so that it still describes the first originals.

    ``bands`` are the indices of the product's bands that are encoded. The other parameters are those of
    ``keep_files``. If the product has no record, nothing is written and the list is empty.
    """
    record = open_record(product)
    if record is None:
        return []
    files = []
    for file in record.files:
        if file.asset is not None:
            companion = companions.get(file.asset)
            if companion is None or companion.sha256 != file.sha256:
                raise DamagedError(f"the companion {file.asset} of {product.name} is missing or damaged")
        files.append(_carried(file, product, bands))
    held = [old for old, new in zip(record.files, files, strict=True) if new.lost is None]
    with naming(ASSET_KEY, product.hrefs[ASSET_KEY]):
        kept = (piece for file in held for _, piece in record.kept_pieces(file))
        write_record(path, files, source_digest, kept)
    return files


def _carried(file: KeptFile, product: Product, bands: Sequence[int]) -> KeptFile:
    """Describe a file of a product's record for a product of some of its bands."""
    if file.cube is None:
        return file
    if product.fields["mode"] == "codes-only" and not product.is_lossless:
        # The new product's mode would hide this, and the original would pass for safe to delete.
        return replace(file, cube=None, lost="an earlier product kept only the codes of its samples")
    indices = {band: index for index, band in enumerate(bands)}
    if n_missing := sum(band not in indices for band in file.cube.bands):
        return replace(file, cube=None, lost=_bands_left_out(n_missing))
    # Samples that were changed once do not give the original bytes, however they are coded afterwards.
    is_exact = must_be_identical(product, file) and not product.salvage
    placement = replace(file.cube.placement, is_exact=is_exact)
    cube = replace(file.cube, bands=[indices[band] for band in file.cube.bands], placement=placement)
    return replace(file, cube=cube)


def _unknown_format(scene: Scene) -> str | None:
    """Say why no format can put the scene's samples back, if that is so."""
    if not scene.cube_files:
        return "its reader does not say where the samples lie"
    unknown = {cube.format for cube in scene.cube_files} - FORMATS
    return f"files of the format {min(unknown)} cannot be rebuilt" if unknown else None


def _bands_left_out(count: int) -> str:
    return f"{count} of its bands {'was' if count == 1 else 'were'} left out"


def _without_samples(file: KeptFile, cube: CubeFile, scene: Scene, companions: Mapping[str, str]) -> KeptFile:
    """Say where a file holds its samples, or else why it is lost. The product is of use either way."""
    bands = [band for band in cube.bands if band is not None]
    if len(bands) < len(cube.bands):
        return replace(file, lost=_bands_left_out(len(cube.bands) - len(bands)))
    try:
        placement = cube_format(cube.format).locate(cube, Subset(scene, bands=bands), companions)
        placement = _storable(placement, file.size, MAX_LIST_BYTES // len(scene.cube_files))
    except UnknownLayoutError as error:
        return replace(file, lost=storage.redact(error))
    except Exception as error:
        # These say nothing about the file, which a later run would skip as done.
        is_disk_full = isinstance(error, OSError) and error.errno in DISK_FULL
        if is_disk_full or isinstance(error, RemoteError):
            raise
        reason = f"its samples could not be located: {type(error).__name__}: {error}"
        return replace(file, lost=storage.redact(reason))
    return replace(file, cube=KeptCube(cube.format, bands, placement))


def _storable(placement: Placement, size: int, max_bytes: int) -> Placement:
    """Give a placement as it is read back from a record, and refuse one that a record cannot hold."""
    holes = merge_runs(placement.holes)
    if holes and (holes[0][0] < 0 or sum(holes[-1]) > size):
        raise UnknownLayoutError("it states that samples lie beyond its end")
    details = json.dumps(placement.details)
    if len(json.dumps(holes)) + len(details) > max_bytes:
        raise UnknownLayoutError("its samples lie in too many pieces")
    return replace(placement, holes=holes, is_exact=bool(placement.is_exact), details=json.loads(details))


def _kept_bytes(states: list[FileState], files: list[KeptFile]) -> Iterator[bytes]:
    for state, file in zip(states, files, strict=True):
        # A companion's copy has been compared with its hash already.
        if file.asset is None:
            yield from state.read_runs(file.kept_runs)
