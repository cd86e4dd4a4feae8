"""Whether two Items were made from the same source, and in the same way."""

import hashlib
import json
from typing import Any

from stac_hsi_ae.catalog.documents import PREFIX, Json

SUFFIX_DIGITS = 8
PRODUCT_KEYS = ("codes", "residual", "model", "encoder", "thumbnail")


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _field(item: Json, name: str) -> Any:
    return item["properties"].get(PREFIX + name)


def _source(item: Json, name: str) -> Any:
    return (_field(item, "source") or {}).get(name)


def state_of(item: Json) -> str | None:
    return _source(item, "state")


def suffix(item: Json) -> str:
    """What tells the Item's id from that of another source with the same name."""
    return digest(_field(item, "source_digest"), _source(item, "metadata"))[:SUFFIX_DIGITS]


def same_source(old: Json, new: Json) -> bool:
    """The same samples, and either the same metadata (a moved file) or the same place (a mended header).

    A file whose samples have changed is another source: its earlier Item may be the only copy.
    """
    agrees = (
        _source(new, name) and _source(old, name) == _source(new, name) for name in ("metadata", "place")
    )
    return _field(old, "source_digest") == _field(new, "source_digest") and any(agrees)


def other_options(old: Json, options: Json) -> list[str]:
    earlier = _field(old, "options") or {}
    names = [name for name in earlier | options if earlier.get(name) != options.get(name)]
    changes = (f"{name} was {str(earlier.get(name, 'not set'))[:40]}" for name in names)
    return [f"other options ({', '.join(changes)})"] if names else []


def differences(old: Json, new: Json) -> list[str]:
    """How an Item from the same source differs from a new one, in words."""
    found = other_options(old, _field(new, "options"))
    if _source(old, "metadata") != _source(new, "metadata"):
        found.append("other metadata")
    if not _companions(new).items() <= _companions(old).items():
        found.append("other companion files")
    return found


def _companions(item: Json) -> Json:
    return {
        key: asset.get("file:checksum") for key, asset in item["assets"].items() if key not in PRODUCT_KEYS
    }
