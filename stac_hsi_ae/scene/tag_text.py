"""The spelling of tags: their keys, and the lists in their values."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

# A tag of a GDAL metadata domain other than the default one is named DOMAIN::KEY.
DOMAIN_MARK = "::"
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"

# The keys whose simple form is remembered. All bands repeat the same few.
_CACHED_KEYS = 1024
_BRACKETS = ("{}", "[]", "()")
_NUMBER_OR_FILL = re.compile(rf"{NUMBER}|nan|[+-]?inf", re.IGNORECASE)


class TagList(NamedTuple):
    """The members of a list, and the brackets and the separator with which it was written."""

    members: list[str]
    brackets: str
    separator: str

    @classmethod
    def parse(cls, text: str) -> "TagList":
        """Split text at its commas or, if it holds only numbers, at its spaces or semicolons."""
        text = text.strip()
        brackets = text[:1] + text[-1:]
        if brackets in _BRACKETS:
            text = text[1:-1].strip()
        else:
            brackets = ""
        words = text.replace(";", " ").split()
        if "," not in text and all(map(_NUMBER_OR_FILL.fullmatch, words)):
            return cls(words, brackets, ";" if ";" in text else " ")
        members = [member.strip() for member in text.removesuffix(",").split(",")]
        return cls(members, brackets, ", " if re.search(r",\s", text) else ",")

    def spell(self, members: Iterable[object]) -> str:
        """Write other members in the manner of this list."""
        return self.brackets[:1] + self.separator.join(map(str, members)) + self.brackets[1:]


@lru_cache(maxsize=_CACHED_KEYS)
def simple_key(key: str) -> str:
    """Reduce a key to the lower-case letters and digits after any domain or netCDF variable."""
    bare_key = key.rpartition(DOMAIN_MARK)[2].rpartition("#")[2]
    return re.sub(r"[^a-z0-9]", "", re.sub("[µμ]", "u", bare_key.lower()))


def by_simple_key(tags: Mapping[str, str]) -> dict[str, str]:
    """Key tags by ``simple_key``, and strip the braces and quotes from their values. The first one wins."""
    simple: dict[str, str] = {}
    for key, text in tags.items():
        simple.setdefault(simple_key(key), text.replace("\xa0", " ").strip(" {}\"'\n\0"))
    return simple


def numbers_in(text: str) -> list[float]:
    """Read a list of numbers. Any other text gives an empty list."""
    members = TagList.parse(text).members
    return [float(member) for member in members] if all(map(_NUMBER_OR_FILL.fullmatch, members)) else []
