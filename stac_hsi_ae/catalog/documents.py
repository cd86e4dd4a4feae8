"""Reading STAC documents and resolving the hrefs in them."""

import json
import os
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError

Json = dict[str, Any]

PREFIX = "hsi_ae:"
MAX_BYTES = 256 << 20
RASTER_SUFFIXES = {".tif", ".tiff", ".jp2", ".h5", ".he5", ".hdf5", ".nc", ".nc4", ".mat", ".npy"}
RASTER_SUFFIXES |= {".img", ".dat", ".bsq", ".bil", ".bip", ".vrt"}


@dataclass(frozen=True)
class Document:
    """An Item, a Collection, a catalogue or a list of Items, and the place that its hrefs are relative to."""

    data: Json
    href: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, dict):
            raise HsiAeError(f"{self.where} is not a STAC document")
        for key, kind in (("properties", dict), ("assets", dict), ("links", list), ("features", list)):
            value = self.data.get(key, kind())
            members = value.values() if key == "assets" and isinstance(value, dict) else value
            if not isinstance(value, kind) or (
                key != "properties" and not all(isinstance(member, dict) for member in members)
            ):
                raise HsiAeError(f'{self.where} is not valid STAC: its "{key}" has the wrong form')
        texts = [self.data.get("id", ""), *(link.get("rel", "") for link in self.data.get("links", []))]
        if not all(isinstance(text, str | int) for text in texts):
            raise HsiAeError(f'{self.where} is not valid STAC: its "id" and each link\'s "rel" must be text')

    @property
    def where(self) -> str:
        return storage.redact(self.href or "the document")

    @property
    def id(self) -> str:
        return str(self.data.get("id", "item"))

    @property
    def properties(self) -> Json:
        return self.data.get("properties", {})

    @property
    def assets(self) -> dict[str, Json]:
        return {key: a for key, a in self.data.get("assets", {}).items() if isinstance(a.get("href"), str)}

    @property
    def is_item(self) -> bool:
        return self.data.get("type") == "Feature"

    @property
    def is_product(self) -> bool:
        return self.is_item and f"{PREFIX}format_version" in self.properties

    def links(self, *relations: str) -> list[str]:
        return [
            self.resolve(link["href"])
            for link in self.data.get("links", [])
            if link.get("rel") in relations and isinstance(link.get("href"), str)
        ]

    def asset_href(self, key: str) -> str:
        return self.resolve(self.assets[key]["href"])

    def resolve(self, href: str) -> str:
        if "\0" in unquote(href):
            raise HsiAeError(f"{self.where} is not valid STAC: an href holds a NUL character")
        if href.startswith("file://"):
            return unquote(urlsplit(href).path)
        if "://" in href:
            return href
        if self.href and storage.is_remote(self.href):
            # urljoin knows no s3://
            base, relative = urlsplit(self.href), urlsplit(href)
            path = posixpath.normpath(posixpath.join(posixpath.dirname(base.path) or "/", relative.path))
            return urlunsplit((base.scheme, base.netloc, path, relative.query, ""))
        folder = os.path.dirname(self.href or "")
        # Writers disagree on whether a local href is percent-encoded.
        literal, decoded = (os.path.abspath(os.path.join(folder, text)) for text in (href, unquote(href)))
        return decoded if not os.path.exists(literal) and os.path.exists(decoded) else literal


@dataclass(frozen=True)
class Unreadable:
    """Stands in a list of sources for one that could not be read, so that the others go on."""

    href: str
    error: Exception


def is_document(source: Any) -> bool:
    """Whether ``source`` names STAC JSON, as opposed to a raster."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, dict | Document | Unreadable) or hasattr(source, "get_self_href")
    href = os.fspath(source)
    remote = storage.is_remote(href)
    path = urlsplit(href).path.rstrip("/") if remote else href
    if path.lower().endswith((".json", ".geojson")):
        return True
    # An API's ids may hold dots, so its paths are known by their form.
    in_api = posixpath.basename(posixpath.dirname(path)) in ("items", "collections")
    suffix = posixpath.splitext(path)[1].lower()
    is_file = suffix in {*RASTER_SUFFIXES, ".hdr"} if in_api else suffix[1:2].isalpha()
    return remote and href.lower().startswith("http") and not is_file


def read_document(source: Any) -> Document:
    """A path, a URL, a dictionary or a pystac object as a Document."""
    if isinstance(source, Document):
        return source
    if isinstance(source, Unreadable):
        raise source.error
    if isinstance(source, dict):
        return Document(source, next(iter(Document(source).links("self")), None))
    if hasattr(source, "get_self_href"):
        return Document(
            source.to_dict(include_self_link=False, transform_hrefs=False), source.get_self_href()
        )
    href = os.fspath(source)
    if not storage.is_remote(href):
        href = os.path.abspath(href)
        if not Path(href).is_file():
            problem = "holds no Item or Collection" if os.path.exists(href) else "does not exist"
            raise HsiAeError(f"{source} {problem}")
    text = storage.read_bytes(href, 0, MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise HsiAeError(f"{storage.redact(href)} is larger than the limit of {MAX_BYTES:,} bytes of JSON")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise HsiAeError(f"{storage.redact(href)} is not STAC JSON: {error}") from None
    return Document(data, href)
