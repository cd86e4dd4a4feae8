"""Whether two of our Items were made from the same source, and in the same way.

``hsi_ae:source_digest`` is a hash of the source's samples. ``hsi_ae:source`` holds more: of its ``metadata``,
of its ``place``, of its ``state``, which changes whenever the source does, and since format version 2 of each of
its ``files`` that is not a companion asset.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.fields import fields_of

# The asset that makes a lossy product lossless, and the field that states its bytes.
EXACT_KEY = "exact"
EXACT_SIZE = f"{PREFIX}exact_size"
# The assets that ``encode`` makes. Any other asset is a companion, copied from the source.
PRODUCT_KEYS = ("codes", "residual", "model", "encoder", "thumbnail", "original", EXACT_KEY)
# Hexadecimal digits appended to an id that is taken: 32 bits tell apart the few sources of one name.
SUFFIX_DIGITS = 8
# Hexadecimal digits of a digest: 128 bits do not collide by chance.
_DIGEST_DIGITS = 32
# Hexadecimal digits of a file's SHA-256: 64 bits tell its versions apart, and an Item may list hundreds.
_FILE_DIGITS = 16
# Characters of an option's value in a message, since a bound for each band would fill the screen.
_SHOWN_CHARACTERS = 40

OTHER_BYTES = "other bytes in its files"


def digest(*values: object) -> str:
    """Hash values by their JSON, whatever the order of their keys."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_DIGITS]


def file_hashes(sha256s: Iterable[str]) -> list[str]:
    """Shorten the hashes of a source's files, or of their names, for ``files`` or ``names`` of ``hsi_ae:source``."""
    return [sha256[:_FILE_DIGITS] for sha256 in sha256s]


def has_layer(item: Json) -> bool:
    """Tell whether an Item lists an exact layer. In format version 1, a companion may have that key."""
    asset = Document(item).assets.get(EXACT_KEY)
    return asset is not None and asset.get("roles") != ["metadata"]


def state_of(item: Json) -> str | None:
    """Give the hash of the state in which the Item's source was encoded."""
    return _source_hash(item, "state")


def id_suffix(item: Json) -> str:
    """Give the digits that tell the Item's id from that of another source with the same name."""
    parts = [_field(item, "source_digest"), _source_hash(item, "metadata")]
    if files := _source_hash(item, "files"):
        parts += [files, sorted(_companion_checksums(item))]
    return digest(*parts)[:SUFFIX_DIGITS]


def same_source(old: Json, new: Json) -> bool:
    """Tell whether two Items were made from one source.

    The samples must agree, and also the place (a header may have been mended) or else all the rest (the files
    may have moved). A file whose samples have changed is another source: its earlier Item may be the only copy.
    """
    if _field(old, "source_digest") != _field(new, "source_digest"):
        return False
    agreeing = {
        name
        for name in ("metadata", "place")
        if _source_hash(new, name) and _source_hash(old, name) == _source_hash(new, name)
    }
    return "place" in agreeing or ("metadata" in agreeing and not _other_content(old, new))


def source_marks(item: Json) -> list[str]:
    """Give an Item's state, and two hashes of which Items that have the ``same_source`` share at least one."""
    samples = _field(item, "source_digest")
    return [str(state_of(item)), *(digest(samples, _source_hash(item, key)) for key in ("metadata", "place"))]


def other_options(old: Json, options: Json) -> list[str]:
    """Describe how the Item's options differ from these, as a list of one phrase or none."""
    earlier = fields_of(old).get("options") or {}
    changes = []
    for name in earlier | options:
        if earlier.get(name) != options.get(name):
            value = str(earlier.get(name, "not set"))
            changes.append(f"{name} was {value[:_SHOWN_CHARACTERS]}")
    return [f"other options ({', '.join(changes)})"] if changes else []


def differences(old: Json, new: Json) -> list[str]:
    """Describe how an Item differs from a new one of the same source, in one phrase for each way."""
    return other_options(old, fields_of(new).get("options") or {}) + _other_content(old, new)


def _other_content(old: Json, new: Json) -> list[str]:
    """Describe what a new Item holds beside its samples and the old one does not. Files may have been deleted."""
    found = []
    old_files, new_files = _source_hash(old, "files"), _source_hash(new, "files")
    if _source_hash(old, "metadata") != _source_hash(new, "metadata"):
        found.append("other metadata")
    elif old_files and new_files and not set(new_files) <= set(old_files):
        found.append(OTHER_BYTES)
    if not _companion_checksums(new) <= _companion_checksums(old):
        found.append("other companion files")
    return found


def _field(item: Json, name: str) -> Any:
    return item["properties"].get(PREFIX + name)


def _source_hash(item: Json, name: str) -> Any:
    return (_field(item, "source") or {}).get(name)


def _companion_checksums(item: Json) -> set[tuple[str, str | None]]:
    assets = item["assets"]
    return {(key, assets[key].get("file:checksum")) for key in assets if key not in PRODUCT_KEYS}
