"""Expanding folders, catalogues and searches into single sources."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard, Unpack

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.documents import (
    JSON_SUFFIXES,
    Document,
    Unreadable,
    is_document,
    is_file_or_url,
    read_document,
    starts_as_json,
)
from stac_hsi_ae.catalog.index import named_by_index
from stac_hsi_ae.catalog.search import (
    SearchOptions,
    has_terms,
    is_item_search,
    refuse_terms,
    stream_items,
)
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.folders import carried_files
from stac_hsi_ae.scene.discovery.names import item_in
from stac_hsi_ae.scene.readers import list_scenes
from stac_hsi_ae.sources.arrays import is_array
from stac_hsi_ae.sources.options import Source, Sources, StacSource, check_options

# What ``find_sources`` gives and ``open_scene`` takes.
FoundSource: TypeAlias = "Source | Unreadable"


def find_sources(sources: Sources, **options: Unpack[SearchOptions]) -> list[FoundSource]:
    """Expand folders of scenes, catalogues, Collections and API searches into single scenes.

    Parameters
    ----------
    sources : source or iterable of sources
        Anything that ``open_scene`` takes, a folder of scenes, a STAC catalogue, Collection or API, or a
        pystac-client search.
    **options
        ``collection``, ``bbox``, ``time``, ``filter`` and ``max_items``; see ``SearchOptions``.

    Returns
    -------
    list
        What ``open_scene`` takes, for each scene. So that one bad source among several does not stop the
        others, its entry is an ``Unreadable``, which raises the error when it is opened.

    Examples
    --------
    >>> from pathlib import Path
    >>> import numpy as np
    >>> from stac_hsi_ae.sources.finding import find_sources
    >>> Path("flights").mkdir()
    >>> for name in ("a", "b", "c"):
    ...     np.save(f"flights/{name}.npy", np.ones((8, 16, 16)))
    >>> [Path(source).name for source in find_sources("flights", max_items=2)]
    ['a.npy', 'b.npy']
    """
    return list(stream_sources(sources, options))


def stream_sources(
    sources: Sources, options: SearchOptions, use_index: bool = False
) -> Iterator[FoundSource]:
    """Yield what ``find_sources`` lists, and read each Item only when its turn comes.

    An archive's Items come from its index if there are search terms, or with ``use_index``.
    """
    check_options(options, SearchOptions)
    max_items = options.get("max_items")
    if max_items is not None and max_items < 1:
        raise HsiAeError(f"`max_items` is a count of at least 1, not {max_items}")
    given = as_list(sources)
    if not given:
        raise HsiAeError("there are no sources")
    carried = carried_files(os.fspath(source) for source in given if _is_local_file(source))
    for source in given:
        if carried and _is_local_file(source) and os.fspath(source) in carried:
            continue
        try:
            yield from _expand(source, options, use_index)
        except (HsiAeError, OSError) as error:
            if len(given) == 1:
                raise
            yield Unreadable(source_label(source), error)


def as_list(sources: Sources) -> list[Any]:
    """Put one source into a list, or list several. An open file is one source, though it is iterable."""
    is_one = (
        is_array(sources) or is_file_or_url(sources) or is_item_search(sources) or isinstance(sources, dict)
    )
    if is_one or not isinstance(sources, Iterable):
        return [sources]
    return list(sources)


def one_item(source: "StacSource | FoundSource") -> Document:
    """Read an Item, or the only Item of a folder, a Collection or a catalogue."""
    if _is_local_file(source) and not is_document(source) and not starts_as_json(str(source)):
        raise HsiAeError(f"{source} is not an Item; name the .json file or the folder that encode wrote")
    document = read_document(document_in_folder(source) or source)
    if document.is_item:
        return document
    items = list(stream_items(document, {"max_items": 2}))
    first = read_document(items[0])
    if len(items) > 1:
        raise HsiAeError(f"{document.where} holds several Items; name one, such as {first.where}")
    return first


def document_in_folder(source: object) -> Path | None:
    """Find the STAC document that a local folder stands for: a Collection, a catalogue or a product's Item."""
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
        return None
    folder = Path(os.path.abspath(source))
    catalogues = (folder / name for name in (FILE, "catalog.json"))
    return next((path for path in catalogues if path.is_file()), None) or item_in(folder)


def named_document(archive: StacSource) -> StacSource:
    """Give the Collection or the Item that an index or the URL of a folder stands for, and all else as it is."""
    if collection := named_by_index(archive):
        return collection
    if not isinstance(archive, str) or not storage.is_remote(archive):
        return archive
    name = storage.file_name(archive)
    if name.lower().endswith(JSON_SUFFIXES):
        return archive
    inside = "" if not name or storage.redact(archive).endswith("/") else f"{name}/"
    for file in (FILE, f"{name}.json"):
        href = storage.sibling(archive, inside + file)
        # An API may refuse a path that it does not know, and is then asked by its own URL.
        with suppress(HsiAeError, OSError):
            if storage.exists(href):
                return href
    return archive


def source_label(source: Any) -> str:
    """Name a source for messages, without any credential."""
    if isinstance(source, Document):
        return source.where if source.href else f"Item {source.id}"
    if isinstance(source, Unreadable):
        return storage.redact(source.href)
    if isinstance(source, Scene):
        return storage.redact(source.href or source.name)
    if storage.is_open_file(source):
        # Not its href, which a closed file lacks and for which another may be read into memory.
        return storage.redact(getattr(source, "full_name", None) or getattr(source, "name", "the open file"))
    if isinstance(source, str | os.PathLike):
        return storage.redact(os.fspath(source))
    return "the array" if is_array(source) else "the STAC object"


def _is_local_file(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike) and os.path.isfile(source)


def _expand(source: Any, search: SearchOptions, use_index: bool) -> Iterable[FoundSource]:
    if storage.is_open_file(source):
        # Only once, since it may read the file into memory.
        source = storage.href_of(source)
    source = named_by_index(source) or document_in_folder(source) or source
    # With search terms the source is meant to be an API, so a failure to reach it is the thing to report.
    if is_item_search(source) or is_document(source, strict=has_terms(search)):
        return stream_items(source, search, use_index)
    # Only STAC will do then, so a prefix in a bucket stands for its Collection.
    if (use_index or has_terms(search)) and (document := named_document(source)) is not source:
        return stream_items(document, search, use_index)
    refuse_terms(source_label(source), search)
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        scenes = list_scenes(source)
        # A folder of one scene is opened as a whole, so that its other files are listed as not kept.
        if len(scenes) > 1:
            return list(scenes[: search.get("max_items")])
    return [source]
