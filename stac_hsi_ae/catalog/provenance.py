"""Whether two of our Items were made from the same source, and in the same way.

``hsi_ae:source_digest`` is a hash of the source's samples. ``hsi_ae:source`` holds three more: of its
``metadata``, of its ``place``, and of its ``state``, which changes whenever the source does.
"""

import hashlib
import json
from typing import Any

from stac_hsi_ae.catalog.documents import PREFIX, Json

# The assets that ``encode`` makes. Any other asset is a companion, copied from the source.
PRODUCT_KEYS = ("codes", "residual", "model", "encoder", "thumbnail", "original")
# Hexadecimal digits appended to an id that is taken: 32 bits tell apart the few sources of one name.
SUFFIX_DIGITS = 8
# Hexadecimal digits of a digest: 128 bits do not collide by chance.
_DIGEST_DIGITS = 32
# Characters of an option's value in a message, since a bound for each band would fill the screen.
_SHOWN_CHARACTERS = 40


def digest(*values: object) -> str:
    """Hash values by their JSON, whatever the order of their keys."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_DIGITS]


def state_of(item: Json) -> str | None:
    """Give the hash of the state in which the Item's source was encoded."""
    return _source_hash(item, "state")


def id_suffix(item: Json) -> str:
    """Give the digits that tell the Item's id from that of another source with the same name."""
    return digest(_field(item, "source_digest"), _source_hash(item, "metadata"))[:SUFFIX_DIGITS]


def same_source(old: Json, new: Json) -> bool:
    """Tell whether two Items were made from one source.

    The samples must agree, and also the metadata (the file may have moved) or the place (its header may have
    been mended). A file whose samples have changed is another source: its earlier Item may be the only copy.
    """
    if _field(old, "source_digest") != _field(new, "source_digest"):
        return False
    stated = [name for name in ("metadata", "place") if _source_hash(new, name)]
    return any(_source_hash(old, name) == _source_hash(new, name) for name in stated)


def other_options(old: Json, options: Json) -> list[str]:
    """Describe how the Item's options differ from these, as a list of one phrase or none."""
    earlier = _field(old, "options") or {}
    changes = []
    for name in earlier | options:
        if earlier.get(name) != options.get(name):
            value = str(earlier.get(name, "not set"))
            changes.append(f"{name} was {value[:_SHOWN_CHARACTERS]}")
    return [f"other options ({', '.join(changes)})"] if changes else []


def differences(old: Json, new: Json) -> list[str]:
    """Describe how an Item differs from a new one of the same source, in one phrase for each way."""
    found = other_options(old, _field(new, "options"))
    if _source_hash(old, "metadata") != _source_hash(new, "metadata"):
        found.append("other metadata")
    if not _companion_checksums(new) <= _companion_checksums(old):
        found.append("other companion files")
    return found


def _field(item: Json, name: str) -> Any:
    return item["properties"].get(PREFIX + name)


def _source_hash(item: Json, name: str) -> str | None:
    return (_field(item, "source") or {}).get(name)


def _companion_checksums(item: Json) -> set[tuple[str, str | None]]:
    assets = item["assets"]
    return {(key, assets[key].get("file:checksum")) for key in assets if key not in PRODUCT_KEYS}
