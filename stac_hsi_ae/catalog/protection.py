"""Knowing the files of an archive by their name or their mark, so that no output replaces one."""

import os
import re
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import MARK
from stac_hsi_ae.catalog.documents import MAX_BYTES
from stac_hsi_ae.catalog.layout import INDEX_PART
from stac_hsi_ae.errors import HsiAeError

# An archive names its files after their content, so they are known even where their Item is damaged.
# A sidecar of such a file counts too, since GDAL would read it with the codes.
_PRODUCT_FILE = re.compile(
    r"(?P<folder>.*)/((codes|residual|thumbnail|original|exact)-[0-9a-f]{12}\.[^/]+|companions-[0-9a-f]{12}/[^/]+)"
)
_SHARED_FILE = re.compile(rf".*/(models/[0-9a-f]{{16}}\.(hsm|npz)|{INDEX_PART.pattern})")


def refuse_archive_file(target: storage.Href) -> None:
    """Refuse a path or URL that is an archive's Item or Collection, or is named as one of its assets."""
    if has_archive_name(target) or (not os.path.isdir(target) and _is_archive_document(target)):
        raise refusal(target, "an archive")


def has_archive_name(href: storage.Href) -> bool:
    """Tell whether a file, which need not exist, has the name and the place of an asset, a model or an index."""
    name = canonical_href(href)
    if _SHARED_FILE.fullmatch(name):
        return True
    match = _PRODUCT_FILE.fullmatch(name)
    if match is None:
        return False
    # A user's own file may have such a name, since a time of twelve digits looks like a hash.
    folder = match["folder"]
    if storage.is_remote(folder):
        return storage.exists(f"{folder}/{storage.file_name(folder)}.json")
    return any(Path(folder).glob("residual-*.hsr")) or _is_archive_document(
        Path(folder, f"{Path(folder).name}.json")
    )


def refusal(target: storage.Href, owner: str) -> HsiAeError:
    """Make the error for a target that belongs to ``owner``, such as "an archive"."""
    return HsiAeError(
        f"{storage.redact(target)} is a file of {owner}, which is never replaced; choose another output"
    )


def canonical_href(href: storage.Href) -> str:
    """Spell a path without its links, or a URL without its credentials, so that equal places compare equal."""
    return storage.redact(href) if storage.is_remote(href) else Path(os.path.realpath(href)).as_posix()


def _is_archive_document(href: storage.Href) -> bool:
    """Whether a file is one of our Items or Collections. It is not parsed, since it may be damaged."""
    is_json = storage.file_name(href).lower().endswith(".json")
    return is_json and storage.exists(href) and f'"{MARK}"'.encode() in storage.read_bytes(href, 0, MAX_BYTES)
