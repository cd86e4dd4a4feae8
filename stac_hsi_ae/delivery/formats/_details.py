"""Writing a placement's details as JSON, and reading them as a stranger's."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from stac_hsi_ae.delivery.formats._deflate import deflate_chunk, inflate_chunk
from stac_hsi_ae.delivery.placement import UnknownLayoutError
from stac_hsi_ae.errors import DamagedError

Details = Mapping[str, Any]

# No file is this many bytes long, so no position or length is either.
_COUNT_LIMIT = 1 << 48
# What a table may unpack to. It has room for a million chunks.
_MAX_TABLE_BYTES = 40 << 20
_TABLE_TYPE = np.dtype("<i8")
_TABLE_LEVEL = 6


def read_count(details: Details, key: str) -> int:
    """Read a whole number that is not negative."""
    return _checked_count(details.get(key), key)


def read_counts(details: Details, key: str) -> tuple[int, ...]:
    """Read a list of whole numbers that are not negative."""
    return tuple(_checked_count(value, key) for value in read_value(details, key, list))


def read_value(details: Details, key: str, kind: type) -> Any:
    """Read a value of one of JSON's types."""
    if type(details.get(key)) is not kind:
        raise _invalid(key)
    return details[key]


def binary_text(data: bytes) -> str:
    """Write bytes as Base64."""
    return base64.b64encode(data).decode()


def read_binary(details: Details, key: str) -> bytes:
    """Read what ``binary_text`` wrote."""
    try:
        return base64.b64decode(read_value(details, key, str), validate=True)
    except ValueError:
        raise _invalid(key) from None


def table_text(rows: np.ndarray) -> str:
    """Write integers of shape (n_rows, n_columns) column by column, shuffled and deflated."""
    columns = rows.T.astype(_TABLE_TYPE).tobytes()
    if len(columns) > _MAX_TABLE_BYTES:
        raise UnknownLayoutError("its samples lie in too many pieces")
    return binary_text(deflate_chunk(columns, _TABLE_TYPE.itemsize, _TABLE_LEVEL))


def read_table(details: Details, key: str, n_columns: int) -> np.ndarray:
    """Read what ``table_text`` wrote."""
    columns = inflate_chunk(read_binary(details, key), _TABLE_TYPE.itemsize, _MAX_TABLE_BYTES)
    values = np.frombuffer(columns, _TABLE_TYPE)
    if len(values) % n_columns or not np.all((values > -_COUNT_LIMIT) & (values < _COUNT_LIMIT)):
        raise _invalid(key)
    return values.reshape(n_columns, -1).T


def _checked_count(value: Any, key: str) -> int:
    if type(value) is not int or not 0 <= value < _COUNT_LIMIT:
        raise _invalid(key)
    return value


def _invalid(key: str) -> DamagedError:
    return DamagedError(f"the detail {key!r} of where the samples lie is invalid")
