"""Finding the source of each product, in time that grows in proportion to their number."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.catalog.provenance import EXACT_KEY, has_layer
from stac_hsi_ae.delivery.rebuild import open_record
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.exact import LayerError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.folders import folder_contents
from stac_hsi_ae.sources.finding import FoundSource, document_in_folder, find_sources, source_label
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, Source, SourceOptions
from stac_hsi_ae.sources.originals import open_original


def pair_sources(
    items: Sequence[Document], source: "Source | None", sign: Signer
) -> list["FoundSource | None"]:
    """Give for each Item the source to compare it with, or None if it is gone.

    Without ``source`` that is the one to which the Item links. Otherwise it is the scene in ``source`` whose
    path ends most like that link or, failing that, the file that has the content which the product records.
    """
    if source is None:
        return [_linked_source(item) for item in items]
    index = _SourceIndex(_scenes_in(source))
    return [index.by_name(item) or index.by_content(item, sign) for item in items]


def open_source_of_one(item: Document, source: "Source | None", options: SourceOptions) -> Scene:
    """Open the scene to compare one product with. Its exact layer stands in for a linked source that is gone."""
    sign = options.get("sign")
    if source is not None:
        return open_reference(item, _pick_source(item, source, sign), options)
    if _linked_source(item) is not None:
        with suppress(FileNotFoundError):  # A remote source is found to be gone only here.
            return open_reference(item, None, options)
    # Without a layer this fails, and says where the source was.
    return open_exact_layer(item, sign) or open_reference(item, None, options)


def open_reference(item: Document, source: "FoundSource | None", options: SourceOptions) -> Scene:
    """Do what ``open_original`` does. A source that is a product cannot do without its exact layer."""
    try:
        return open_original(item, source, **options)
    except LayerError as error:
        raise HsiAeError(f"{error.reason}; bring the file back, or name another `source`") from None


def open_exact_layer(item: Document, sign: Signer) -> Scene | None:
    """Open a product with its exact layer, which gives the source's samples, unless that is not at hand."""
    if not has_layer(item.data):
        return None
    try:
        product = open_product(item, sign=sign, exact=True)
    except LayerError:  # It may be in cold storage.
        return None
    return product.replace(href=product.hrefs[EXACT_KEY])


def _pick_source(item: Document, source: "Source", sign: Signer) -> FoundSource:
    """Pick an Item's source out of a folder of several scenes. Any other source stands for itself."""
    if not _is_folder_of_files(source):
        return source
    (found,) = pair_sources([item], source, sign)
    return found or source


class _SourceIndex:
    """Looks sources up by the end of their path, or by their content, for which it reads each at most once."""

    def __init__(self, sources: Sequence[FoundSource]) -> None:
        self._by_ending: dict[tuple[str, ...], list[FoundSource]] = defaultdict(list)
        self._unhashed_by_size: dict[int, list[str]] = defaultdict(list)
        self._by_hash: dict[str, str] = {}
        for source in sources:
            for ending in _endings(source_label(source)):
                self._by_ending[ending].append(source)
            if isinstance(source, str) and os.path.isfile(source):
                self._unhashed_by_size[os.path.getsize(source)].append(source)

    def by_name(self, item: Document) -> "FoundSource | None":
        """Find the one source whose path shares the longest ending with the Item's link."""
        for ending in _endings(item.link("derived_from") or ""):
            if sources := self._by_ending.get(ending):
                return sources[0] if len(sources) == 1 else None
        return None

    def by_content(self, item: Document, sign: Signer) -> str | None:
        """Find a local file that has the SHA-256 of one that held the product's samples."""
        if not self._unhashed_by_size and not self._by_hash:
            return None
        try:
            record = open_record(open_product(item, sign=sign, exact=False))
        except (HsiAeError, OSError):
            return None
        for file in record.files if record else ():
            if not file.cube and not file.lost:
                continue
            for path in self._unhashed_by_size.pop(file.size, []):
                with suppress(OSError):
                    self._by_hash[storage.sha256(path)] = path
            if file.sha256 in self._by_hash:
                return self._by_hash[file.sha256]
        return None


def _linked_source(item: Document) -> str | None:
    """Give the Item's link to its source, unless nothing is left there. A remote one is not asked for."""
    link = item.link("derived_from")
    if link is None or storage.is_remote(link):
        return link
    folder, name = os.path.split(link)
    # The link to a scene of one file a band is a pattern of names, or their folder.
    if "*" in name and os.path.isdir(folder):
        has_files = any(re.fullmatch(_as_regex(name), file, re.IGNORECASE) for file in os.listdir(folder))
        return link if has_files else None
    if _is_folder_of_files(link):
        return link if folder_contents(link).scenes else None
    return link if os.path.exists(link) else None


def _as_regex(pattern: str) -> str:
    return ".*".join(map(re.escape, pattern.split("*")))


def _scenes_in(source: "Source") -> Sequence[FoundSource]:
    """List the scenes of a folder, which may have none left, or of anything else that stands for scenes."""
    if _is_folder_of_files(source):
        return folder_contents(str(source)).scenes
    if isinstance(source, str | os.PathLike) and not storage.is_remote(source) and not os.path.exists(source):
        raise HsiAeError(f"{source} does not exist")
    return [found for found in find_sources(source) if not isinstance(found, Unreadable)]


def _is_folder_of_files(source: object) -> bool:
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)
    return is_folder and document_in_folder(source) is None


def _endings(href: str) -> list[tuple[str, ...]]:
    """List the endings of a path or URL as tuples of names, from all of it down to the last name."""
    names = [name for name in re.split(r"[/\\]", href) if name]
    return [tuple(names[start:]) for start in range(len(names))]
