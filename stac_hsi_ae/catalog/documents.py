"""Reading STAC documents and resolving the hrefs in them.

Documents are read as plain JSON, not by pystac. It refuses Items that lack a field, as many published ones
do, and it fetches their root catalogue unasked.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.hrefs import WEB_SCHEMES, FileHref

Json = dict[str, Any]

PREFIX = "hsi_ae:"
# The most bytes of JSON that are read, so that a raster named by mistake does not fill the memory.
MAX_BYTES = 256 << 20
JSON_SUFFIXES = (".json", ".geojson")

# Bytes: enough for the white space and the first key of a document.
_SNIFFED_BYTES = 256
# A brace alone would also match the first sample of one raw raster in 256.
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"[ -~]+"\s*:')
# The parts of a STAC API's paths that are followed by an id.
_API_FOLDERS = ("collections", "items")


@dataclass(frozen=True)
class Document:
    """An Item, a Collection, a catalogue or a list of Items, which need not be valid STAC.

    Attributes
    ----------
    data : dict
        The JSON, of which only the shape that the methods rely on is checked.
    href : str or None
        The path or URL that the hrefs in it are relative to. Without one it is the current folder.
    """

    data: Json
    href: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, dict):
            raise HsiAeError(f"{self.where} is not a STAC document")
        assets, links = self.data.get("assets", {}), self.data.get("links", [])
        is_well_formed = {
            "properties": isinstance(self.properties, dict),
            "assets": isinstance(assets, dict) and _is_list_of_objects(list(assets.values())),
            "links": _is_list_of_objects(links),
            "features": _is_list_of_objects(self.data.get("features", [])),
        }
        for key, passed in is_well_formed.items():
            if not passed:
                raise HsiAeError(f'{self.where} is not valid STAC: its "{key}" has the wrong form')
        texts = [self.data.get("id", ""), *(link.get("rel", "") for link in links)]
        if not all(isinstance(text, str | int) for text in texts):
            raise HsiAeError(f'{self.where} is not valid STAC: its "id" and each link\'s "rel" must be text')

    @property
    def where(self) -> str:
        """The document's name in messages, without any credential."""
        return storage.redact(self.href or "the document")

    @property
    def id(self) -> str:
        """The id as text, also where the publisher wrote a number."""
        return str(self.data.get("id", "item"))

    @property
    def properties(self) -> Json:
        """An Item's properties."""
        return self.data.get("properties", {})

    @property
    def assets(self) -> dict[str, Json]:
        """The assets that have an href, by key."""
        return {key: asset for key, asset in self.data.get("assets", {}).items() if _has_href(asset)}

    @property
    def is_item(self) -> bool:
        """Whether this is one Item."""
        return self.data.get("type") == "Feature"

    @property
    def is_product(self) -> bool:
        """Whether this is an Item that ``encode`` wrote."""
        return self.is_item and f"{PREFIX}format_version" in self.properties

    def links(self, *relations: str) -> list[str]:
        """List the absolute hrefs of the links that have one of these relations."""
        return list(self._iter_links(relations))

    def link(self, relation: str) -> str | None:
        """Give the absolute href of the first link with this relation, if there is one."""
        return next(self._iter_links([relation]), None)

    def asset_href(self, key: str) -> str:
        """Give the absolute main href of an asset."""
        return self.resolve(self.assets[key]["href"])

    def alternate_hrefs(self, key: str) -> dict[str, str]:
        """Give the absolute hrefs that the alternate-assets extension lists for an asset, by their names."""
        alternates = self.assets[key].get("alternate")
        if not isinstance(alternates, dict):
            return {}
        return {name: self.resolve(entry["href"]) for name, entry in alternates.items() if _has_href(entry)}

    def resolve(self, href: str) -> str:
        """Turn an href of this document into a URL or an absolute path."""
        if "\0" in unquote(href):
            raise HsiAeError(f"{self.where} is not valid STAC: an href holds a NUL character")
        if storage.scheme_of(href) == "file":
            return storage.path_of_file_url(href)
        base = self.href or ""
        literal = storage.join(base, href)
        if not ("%" in href or "\\" in href) or storage.scheme_of(literal) or os.path.exists(literal):
            return literal
        # Writers disagree on whether a local href is percent-encoded, and on Windows some write backslashes.
        others = (storage.join(base, other) for other in (unquote(href), href.replace("\\", "/")))
        return next(filter(os.path.exists, others), literal)

    def _iter_links(self, relations: Sequence[str]) -> Iterator[str]:
        for link in self.data.get("links", []):
            if link.get("rel") in relations and _has_href(link):
                yield self.resolve(link["href"])


@dataclass(frozen=True)
class Unreadable:
    """The entry, in a list of sources, for one that could not be read. Opening it raises ``error``."""

    href: str
    error: Exception


def is_document(source: object, *, strict: bool = False) -> bool:
    """Tell whether a source is STAC JSON, as opposed to a raster or an array.

    Where the name of a web URL or an open file does not say, one request for its first bytes decides.

    Parameters
    ----------
    source : object
        Anything that may be named as a source.
    strict : bool
        Whether a failure of that request is raised. Otherwise the source counts as a raster, since a
        raster's URL may work only once it is signed.
    """
    if not is_file_or_url(source):
        return isinstance(source, dict | Document | Unreadable) or _is_pystac(source)
    href = storage.href_of(source)  # type: ignore[arg-type]
    by_name = _is_document_by_name(href)
    if by_name is not None:
        return by_name
    try:
        return starts_as_json(href)
    except (HsiAeError, OSError):
        if strict:
            raise
        return False


def is_file_or_url(source: object) -> bool:
    """Tell whether a source is a path, a URL or an open file, all of which have an href."""
    return isinstance(source, str | os.PathLike) or storage.is_open_file(source)


def starts_as_json(href: storage.Href) -> bool:
    """Read the first bytes of a file and tell whether they open a JSON object."""
    return _JSON_START.match(storage.read_bytes(href, 0, _SNIFFED_BYTES)) is not None


def read_document(source: Any) -> Document:
    """Read a path, a URL, an open file, a dictionary or a pystac object as a Document."""
    if isinstance(source, Document):
        return source
    if isinstance(source, Unreadable):
        raise source.error
    if isinstance(source, dict):
        return Document(source, Document(source).link("self"))
    if _is_pystac(source):
        # To transform the hrefs, pystac would fetch the root catalogue.
        data = source.to_dict(include_self_link=False, transform_hrefs=False)
        return Document(data, source.get_self_href())
    href = storage.href_of(source)
    if not storage.is_remote(href):
        if not os.path.isfile(href):
            problem = "holds no Item or Collection" if os.path.exists(href) else "does not exist"
            raise HsiAeError(f"{storage.redact(href)} {problem}")
        href = os.path.abspath(href)
    text = storage.read_bytes(href, 0, MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise HsiAeError(f"{storage.redact(href)} is larger than the limit of {MAX_BYTES:,} bytes of JSON")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise HsiAeError(f"{storage.redact(href)} is not STAC JSON: {error}") from None
    return Document(data, href)


def _is_document_by_name(href: str) -> bool | None:
    """Tell STAC from a raster by the href alone, or give None if it may be either."""
    if storage.file_name(href).lower().endswith(JSON_SUFFIXES):
        return True
    if storage.scheme_of(href) not in WEB_SCHEMES:
        # An open file need not have a name at all.
        return None if isinstance(href, FileHref) else False
    folder, name = posixpath.split(urlsplit(href).path)
    if not name and folder.lower().endswith(".zarr"):
        return False
    if name in ("", "search", *_API_FOLDERS):
        return True
    # What follows the dot in "v1.0" or "L2A_05.00" is not a suffix.
    has_suffix = posixpath.splitext(name)[1][1:2].isalpha()
    if posixpath.basename(folder) in _API_FOLDERS:
        # An id may end like a file's name, as "scene.SAFE" does.
        return None if has_suffix else True
    # An API's landing page has no suffix, and nor have many ENVI files.
    return False if has_suffix else None


def _is_pystac(source: object) -> bool:
    return hasattr(source, "get_self_href")


def _has_href(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("href"), str)


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(member, dict) for member in value)
