"""Which field of a table or a vector file holds the classes, and which names are the same class."""

import re
from collections.abc import Iterable, Sequence

from stac_hsi_ae.errors import HsiAeError

# Fields that hold classes, the likeliest first, as plain_name spells them.
_CLASS_FIELDS = ("class", "classname", "classes", "label", "category", "landcover", "cover", "level1")
# Fields that identify one spectrum or feature, and so are classes only where there is no other field.
_IDENTIFIER_FIELDS = ("name", "names", "spectranames", "spectrum", "id", "fid", "objectid", "index", "")


def find_class_field(names: Sequence[str], field: str | None, file_name: str, argument: str = "field") -> int:
    """Find the position of the field that holds the classes.

    Parameters
    ----------
    names : sequence of str
        The names of the file's fields.
    field : str or None
        The field that the user named. Without it, only one field may be plausible.
    file_name, argument : str
        What the message of a refusal calls the file and ``field``.
    """
    keys = [plain_name(name) for name in names]
    candidates = _plausible_fields(keys) if field is None else [plain_name(field)]
    if len(candidates) != 1 or keys.count(candidates[0]) != 1:
        problem = f"has no one field {field!r}" if field else "does not say which field holds the classes"
        choices = ", ".join(names) or "(it has none)"
        raise HsiAeError(f"{file_name} {problem}; pass `{argument}` with one of: {choices}")
    return keys.index(candidates[0])


def plain_name(name: str) -> str:
    """Reduce a name to its letters and digits in lower case, so that "Level 1" equals "level_1"."""
    return re.sub(r"[\W_]", "", name.lower())


def unify_spelling(names: Iterable[str]) -> list[str]:
    """Spell names that differ only in case, spacing or a final full stop as the first of them is spelled."""
    first_spellings: dict[str, str] = {}
    unified = []
    for name in names:
        tidy = " ".join(name.split())
        unified.append(first_spellings.setdefault(tidy.casefold().rstrip("."), tidy))
    return unified


def _plausible_fields(keys: list[str]) -> list[str]:
    for key in _CLASS_FIELDS:
        if key in keys:
            return [key]
    not_identifiers = [key for key in keys if key not in _IDENTIFIER_FIELDS]
    return not_identifiers or [key for key in keys if "name" in key] or keys
