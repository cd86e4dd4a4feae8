"""The types of columns that hold JSON, in which a user may have given one field values of any kind.

A type is itself JSON: one of the names below, a list of one type, or an object of types by field. None stands
for a type that no value has shown yet. Where values have no type in common, the column holds them as text.
"""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.json

from stac_hsi_ae.catalog.items import in_utc

Type: TypeAlias = "str | list[Any] | dict[str, Any] | None"

BOOLEAN = "boolean"
INTEGER = "integer"
NUMBER = "number"
TEXT = "text"
TIME = "time"

_ARROW_TYPES = {
    BOOLEAN: pa.bool_(),
    INTEGER: pa.int64(),
    NUMBER: pa.float64(),
    TEXT: pa.string(),
    TIME: pa.timestamp("us", "UTC"),
}
# Fields of one object. Further names get no column, or Items that each have their own would make thousands.
_MAX_FIELDS = 128
# Levels of objects and lists, below which a value is text. An asset's bands need four.
_MAX_DEPTH = 6
# A column of numbers holds every whole number up to this one exactly.
_LARGEST_INTEGER = 2**53


def type_of(value: object, depth: int = 0) -> Type:
    """Give the narrowest type that holds a value."""
    if value is None:
        return None
    if isinstance(value, bool):
        return BOOLEAN
    if isinstance(value, float):
        return NUMBER
    if isinstance(value, int):
        return INTEGER if abs(value) <= _LARGEST_INTEGER else TEXT
    if isinstance(value, str) or depth == _MAX_DEPTH:
        return TEXT
    if isinstance(value, dict):
        fields = {name: type_of(member, depth + 1) for name, member in value.items()}
        return {name: found for name, found in fields.items() if found} or None
    assert isinstance(value, list)
    if _is_floats(value):
        return [NUMBER]
    common = None
    for member in value:
        common = widen(common, type_of(member, depth + 1))
    return [common] if common else None


def widen(known: Type, other: Type) -> Type:
    """Give the narrowest type that holds two. A time stays one, and what is no time is then left out."""
    if other is None or known in (other, TIME):
        return known
    if isinstance(other, dict) and isinstance(known, dict | None):
        return _widen_fields(known or {}, other) or None
    if isinstance(other, list) and isinstance(known, list | None):
        member = widen(known[0] if known else None, other[0])
        return [member] if member else None
    if known is None:
        return other
    return NUMBER if known in (INTEGER, NUMBER) and other in (INTEGER, NUMBER) else TEXT


def agrees(narrow: Type, wide: Type) -> bool:
    """Tell whether a type differs from a wider one only by the fields that it lacks."""
    if isinstance(narrow, dict) and isinstance(wide, dict):
        return all(agrees(field, wide.get(name)) for name, field in narrow.items())
    if isinstance(narrow, list) and isinstance(wide, list):
        return agrees(narrow[0], wide[0])
    return narrow == wide


def as_table(records: Iterable[dict[str, Any]], types: dict[str, Type]) -> pa.Table:
    """Make a table with a column for each of the types, which were widened to hold the records.

    The values go through JSON, since ``pa.array`` imports pandas, which takes longer than adding a scene.
    """
    text = "\n".join(json.dumps(_as_type(record, types)) for record in records).encode()
    return pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema(arrow_type(types))),
    )


def as_binary(values: list[bytes]) -> pa.Array:
    """Make a column of bytes, also without pandas."""
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def _as_type(value: Any, wanted: Type) -> Any:
    """Convert a value to the JSON that Arrow takes for a type that was widened to hold it."""
    if value is None:
        return None
    if wanted == TEXT:
        return _as_utf8(value) if isinstance(value, str) else json.dumps(value)
    if wanted == TIME:
        return _as_time(value)
    if isinstance(wanted, dict) and isinstance(value, dict):
        return {name: _as_type(member, wanted[name]) for name, member in value.items() if name in wanted}
    if isinstance(wanted, list) and isinstance(value, list):
        is_ready = wanted == [NUMBER] and _is_floats(value)
        return value if is_ready else [_as_type(member, wanted[0]) for member in value]
    # An object or a list without content has shown no type, and so may be in a column of any.
    return None if isinstance(value, dict | list) else value


def arrow_type(wanted: Type) -> pa.DataType:
    """Give Arrow's name for a type."""
    if isinstance(wanted, dict):
        return pa.struct([(name, arrow_type(field)) for name, field in wanted.items()])
    if isinstance(wanted, list):
        return pa.list_(arrow_type(wanted[0]))
    return _ARROW_TYPES[str(wanted)]


def _widen_fields(known: dict[str, Type], other: dict[str, Type]) -> dict[str, Type]:
    fields = dict(known)
    for name, field in other.items():
        if name in fields:
            fields[name] = widen(fields[name], field)
        elif len(fields) < _MAX_FIELDS and _may_add(name, fields) and (added := widen(None, field)):
            fields[name] = added
    return fields


def _may_add(name: str, fields: dict[str, Type]) -> bool:
    """Tell whether a name can be that of a column beside others. SQL does not tell upper case from lower."""
    return bool(name) and name.isprintable() and name.lower() not in map(str.lower, fields)


def _is_floats(values: list[object]) -> bool:
    return set(map(type, values)) == {float}


def _as_utf8(text: str) -> str:
    """Replace the surrogates that stand for the bytes of a file's name that are not text."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _as_time(value: Any) -> str | None:
    try:
        return in_utc(datetime.fromisoformat(value)).isoformat()
    except (TypeError, ValueError, OverflowError):
        return None
