"""Recognising a source that an archive already holds, without coding it."""

import os
from collections.abc import Iterable
from typing import cast

from stac_hsi_ae import storage
from stac_hsi_ae.archive.options import BatchOptions
from stac_hsi_ae.catalog import provenance
from stac_hsi_ae.catalog.collection import MARK
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json, is_file_or_url
from stac_hsi_ae.catalog.items import SHA256_MULTIHASH, safe_id
from stac_hsi_ae.catalog.replacing import refuse_losing_layer
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.delivery.file_state import FileState
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.base import HASHED_WHOLE, Scene, stem
from stac_hsi_ae.scene.discovery.geolocation import must_be_lossless
from stac_hsi_ae.sources.finding import FoundSource
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.originals import has_original_samples

# World files and projections. A scene lists them last, and version 1 counted only those that GDAL used.
_PLACING_SUFFIXES = (".tfw", ".tifw", ".j2w", ".wld", ".prj")


def source_identity(scene: Scene, states: Iterable[FileState], selection: Json, is_given: bool) -> Json:
    """Compute the digests of ``hsi_ae:source`` that are known before a source is coded.

    Archives store them, so if what goes into them changed, a rerun would encode every source again.

    Parameters
    ----------
    scene : Scene
        The source.
    states : iterable of FileState
        All its files.
    selection : dict
        The options that chose the scene from those files.
    is_given : bool
        Whether the user gave the Scene itself, which may then be any part of its files.

    Returns
    -------
    dict
        The selection, and the digests ``state``, ``metadata`` and ``place``; see ``catalog.provenance``.
    """
    metadata = metadata_digest(scene)
    if scene.files:
        part = scene.fingerprint() if is_given else None
        state = provenance.digest([file.identity for file in states], metadata, selection, part)
    else:
        state = _version_1_state(scene, selection)
    identity = selection | {"state": state, "metadata": metadata}
    if scene.href:
        identity["place"] = provenance.digest(storage.redact(scene.href), selection)
    return identity


def likely_name(source: FoundSource) -> str:
    """Guess the id that a source's Item will have, without opening the source."""
    if isinstance(source, Document):
        return safe_id(source.id)
    if isinstance(source, Scene):
        return safe_id(source.name)
    if is_file_or_url(source):
        return safe_id(stem(storage.href_of(cast(storage.Readable, source))))
    return safe_id("")


def metadata_digest(scene: Scene) -> str:
    """Hash a scene's metadata."""
    return provenance.digest(metadata_json.to_unchecked_dict(scene.meta))


def find_unchanged(archive: ArchiveWriter, scene: Scene, state: str, options: BatchOptions) -> Json | None:
    """Find the Item that makes it needless to encode a source in this state. One with other options is refused."""
    if archive.is_free(safe_id(scene.name)):
        return None
    item = archive.earlier(safe_id(scene.name), state) or _find_version_1(archive, scene, options)
    if item and _is_lossy(item) and must_be_lossless(scene):
        archive.stands(item, ["a lossy mode, although it holds geolocation or masks"])
    if item and archive.stands(item, provenance.other_options(item, options.recorded_options)):
        return item
    if item and not options.keep_exact and options.request.mode != "lossless":
        # The archive would refuse too, but only after the coding.
        refuse_losing_layer(archive.href(item["id"]), item)
    return None


def refuse_changed_version_1(archive: ArchiveWriter, item: Json, scene: Scene, options: BatchOptions) -> None:
    """Refuse a source that has the samples of an Item of format version 1, if its other bytes are known to differ.

    Such an Item has no hashes of its files. Its state is one, though, where the files are small and local.
    """
    if item["properties"][MARK] != 1 or not scene.files or not _has_small_local_files(scene):
        return
    if any(map(_is_placing, scene.files)):
        return
    if provenance.state_of(item) != _version_1_state(scene, options.recorded_selection):
        archive.stands(item, [provenance.OTHER_BYTES])


def _find_version_1(archive: ArchiveWriter, scene: Scene, options: BatchOptions) -> Json | None:
    """Find an Item of format version 1 that stays, and that holds the source as it is."""
    while scene.files:
        item = archive.earlier(safe_id(scene.name), _version_1_state(scene, options.recorded_selection))
        if item:
            is_held = archive.stands(item, []) and _holds_source(item, archive.href(item["id"]), scene)
            return item if is_held else None
        if not _is_placing(scene.files[-1]):
            break
        scene = scene.replace(files=scene.files[:-1])
    return None


def _is_lossy(item: Json) -> bool:
    return item["properties"][f"{PREFIX}mode"] != "lossless" and not provenance.has_layer(item)


def _is_placing(href: str) -> bool:
    return href.lower().endswith(_PLACING_SUFFIXES)


def _version_1_state(scene: Scene, selection: Json) -> str:
    """Compute the ``state`` that an Item of format version 1 has for a source.

    It takes large files by their size and time, and companions by their size or URL, so a match must be
    confirmed with ``_holds_source``.
    """
    place = storage.redact(scene.href) if scene.href and not _has_small_local_files(scene) else None
    companions = {key: _version_1_companion(href) for key, href in scene.companion_files.items()}
    return provenance.digest(scene.fingerprint(), selection, companions, place)


def _has_small_local_files(scene: Scene) -> bool:
    """Tell whether ``_version_1_state`` takes all of a scene's own files by their content."""
    return all(not storage.is_remote(file) and storage.size(file) <= HASHED_WHOLE for file in scene.files)


def _holds_source(item: Json, href: str, scene: Scene) -> bool:
    """Tell whether the Item at ``href``, which has the scene's ``_version_1_state``, has its samples and companions."""
    checksums = {asset.get("file:checksum") for asset in item["assets"].values()}
    for companion in scene.companion_files.values():
        is_there = storage.exists(companion) and not os.path.isdir(companion)
        if is_there and SHA256_MULTIHASH + storage.sha256(companion) not in checksums:
            return False
    # A server's version changes with the content.
    if _has_small_local_files(scene) or all(map(storage.is_remote, scene.files)):
        return True
    try:
        return has_original_samples(scene, open_product(href, exact=False))
    except DamagedError:
        return False


def _version_1_companion(href: str) -> str | int:
    if storage.is_remote(href):
        return storage.redact(href)
    return storage.size(href) if os.path.isfile(href) else False
