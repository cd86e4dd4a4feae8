"""An archive's Collection and Items in the form that a STAC API gets, and the reasons to refuse one."""

import hashlib
import json
import os
import re
from datetime import datetime
from typing import NamedTuple, Self
from urllib.parse import quote, urlsplit

import pystac

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import MODEL_ID
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.errors import HsiAeError

# The field that holds a hash of all else that was sent. APIs add and rewrite fields, but leave this one alone.
DIGEST: str = f"{PREFIX}published_digest"
SOURCE_DIGEST: str = f"{PREFIX}source_digest"
# The models that a published Collection lists. Each takes about 30 of the 1,000 fields of a search index.
MOST_MODELS = 10

_DIGEST_DIGITS = 32  # 128 bits, so that no change goes unnoticed by chance
# The characters that URLs reserve, which stac-fastapi refuses in an id.
_FORBIDDEN_IN_IDS = re.compile(r"[:/?#\[\]@!$&'()*+,;=]")
# The relations of the links that an API writes itself.
_API_RELATIONS = (pystac.RelType.SELF, *pystac.HIERARCHICAL_LINKS)


class Digests(NamedTuple):
    """What tells whether two Items of one id are the same, and whether they have the same source."""

    published: str | None
    source: str | None

    @classmethod
    def of(cls, item: Json) -> Self:
        """Read the digests of an Item, which need not be ours."""
        properties = item.get("properties") or {}
        return cls(properties.get(DIGEST), properties.get(SOURCE_DIGEST))


class PublicForm:
    """Gives an archive's documents their public hrefs, their Collection's id in the API, and their digests.

    Parameters
    ----------
    collection : Document
        The archive's Collection.
    base_url : str or None
        The URL at which readers find the archive's folder, by default the folder's own.
    collection_id : str or None
        The Collection's id in the API, by default its own.
    """

    def __init__(self, collection: Document, base_url: str | None, collection_id: str | None) -> None:
        self._collection = collection
        self._root = os.path.dirname(str(collection.href))
        own_url = self._root if storage.is_remote(self._root) else storage.file_url(self._root)
        self._base_url = _checked_base_url(base_url or own_url)
        self.collection_id = collection_id or collection.id

    def collection(self) -> Json:
        """Build the Collection."""
        public = self._with_public_hrefs(self._collection) | {"id": self.collection_id}
        public["assets"] = collection_assets(public)
        return public | {DIGEST: _digest(public)}

    def item(self, item: Document) -> Json:
        """Build an Item."""
        # An Item that was copied from an API has a digest already.
        properties = {key: value for key, value in item.properties.items() if key != DIGEST}
        public = self._with_public_hrefs(item) | {"collection": self.collection_id, "properties": properties}
        return public | {"properties": properties | {DIGEST: _digest(public)}}

    def problems(self, item: Document) -> list[str]:
        """List the reasons why an API would refuse an Item, or its readers would not find the files."""
        problems = id_problems(item.id)
        if not item.data.get("geometry"):
            problems.append("it has no geometry, because its scene has no place on Earth")
        if not _has_zoned_time(item):
            problems.append("it has no datetime with a zone")
        for key, asset in item.assets.items():
            href = item.asset_href(key)
            if not storage.scheme_of(asset["href"]) and not storage.path_below(href, self._root):
                problems.append(f"its asset {key} lies outside the folder")
            elif not storage.is_remote(href) and not os.path.isfile(href):
                problems.append(f"its asset {key} is missing")
        return problems

    def _with_public_hrefs(self, document: Document) -> Json:
        """Copy a document with its files under the base URL, and without credentials or local links."""
        links = [
            link | {"href": storage.redact(link["href"])}
            for link in document.data.get("links", [])
            if link.get("rel") not in _API_RELATIONS and storage.is_remote(link.get("href", ""))
        ]
        assets = {}
        for key, asset in document.assets.items():
            assets[key] = asset | {"href": self._public(document.asset_href(key))}
            if alternates := document.alternate_hrefs(key):
                assets[key]["alternate"] = {
                    name: asset["alternate"][name] | {"href": self._public(href)}
                    for name, href in alternates.items()
                    if storage.scheme_of(self._public(href))
                }
        return document.data | {"links": links, "assets": assets}

    def _public(self, href: str) -> str:
        path = storage.path_below(href, self._root)
        return f"{self._base_url}/{quote(path)}" if path else storage.redact(href)


def collection_assets(*collections: Json) -> Json:
    """Merge the assets of Collections, and list their first models under numbers in place of their ids.

    stac-fastapi-elasticsearch makes fields of every asset's key, in one index for all its Collections, and
    refuses new fields once that is full. Keys that differ for each model would soon fill it.
    """
    assets = {}
    numbers: dict[str, int] = {}
    for collection in collections:
        for key, asset in (collection.get("assets") or {}).items():
            if MODEL_ID not in asset:
                assets[key] = asset
                continue
            number = numbers.setdefault(asset[MODEL_ID], len(numbers) + 1)
            if number <= MOST_MODELS:
                assets[f"{key.partition('-')[0]}-{number}"] = asset
    return assets


def id_problems(identifier: str) -> list[str]:
    """List the reasons why an API would refuse the id of an Item or a Collection."""
    found = sorted(set(_FORBIDDEN_IN_IDS.findall(identifier)))
    return [f"its id holds {' '.join(found)}"] if found else []


def to_line(document: Json) -> bytes:
    """Serialise a document as one line of strict JSON in ASCII."""
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    # pypgstac halves doubled backslashes before it parses a line, so a backslash gets its other spelling.
    return text.replace("\\\\", "\\u005c").encode()


def _digest(document: Json) -> str:
    try:
        text = json.dumps(document, sort_keys=True, allow_nan=False)
    except ValueError:
        raise HsiAeError(
            f"{document.get('id')} holds NaN or an infinity, which JSON does not allow"
        ) from None
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_DIGITS]


def _checked_base_url(base_url: str) -> str:
    if not storage.scheme_of(base_url):
        raise HsiAeError(f"`base_url` takes a URL such as https://example.org/scenes, not {base_url}")
    parts = urlsplit(base_url)
    if parts.query or "@" in parts.netloc:
        raise HsiAeError("`base_url` would be shown to every reader, so it cannot hold a password or a query")
    return base_url.rstrip("/")


def _has_zoned_time(item: Document) -> bool:
    try:
        moment = datetime.fromisoformat(item.properties.get("datetime") or item.properties["start_datetime"])
    except (KeyError, TypeError, ValueError):
        return False
    return moment.tzinfo is not None
