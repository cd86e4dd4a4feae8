"""The ``hsi_ae:`` fields of an Item, for pystac users."""

import json
from importlib.resources import files
from typing import Any, Generic, Literal, Self, TypeVar

import pystac

from stac_hsi_ae.catalog.documents import PREFIX, Json
from stac_hsi_ae.errors import HsiAeError

Value = TypeVar("Value")


def schema() -> Json:
    """The JSON schema of the fields. It ships with the package, so Items do not list it."""
    return json.loads(files(__package__).joinpath("schema.json").read_bytes())


class _Field(Generic[Value]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._key = PREFIX + name

    def __get__(self, extension: "HsiAeExtension", owner: type) -> Value:
        value: Any = self if extension is None else extension.item.properties.get(self._key)
        return value

    def __set__(self, extension: "HsiAeExtension", value: Value) -> None:
        raise AttributeError(f"{self._key} describes the product's files and cannot be changed")


class HsiAeExtension:
    """Typed, read-only access: ``HsiAeExtension.ext(item).ratio``. Errors are in stored units."""

    format_version = _Field[int]()
    mode = _Field[Literal["noise", "max-error", "lossless", "rmse", "codes-only"]]()
    components = _Field[int]()
    model = _Field[str]()
    max_error = _Field[float | list[float] | None]()
    combined_max_error = _Field[float | list[float] | None]()
    target_rmse = _Field[float | None]()
    measured_max_error = _Field[float]()
    measured_rmse = _Field[float]()
    size = _Field[int]()
    source_size = _Field[int]()
    ratio = _Field[float]()
    bits_per_sample = _Field[float]()
    source_digest = _Field[str]()
    datetime_from = _Field[Literal["source", "option", "file", "clock"]]()
    not_kept = _Field[list[str] | None]()

    def __init__(self, item: pystac.Item) -> None:
        if not self.has_extension(item):
            raise HsiAeError(f"Item {item.id} was not written by stac-hsi-ae: it has no {PREFIX} fields")
        self.item = item

    @classmethod
    def ext(cls, item: pystac.Item) -> Self:
        return cls(item)

    @staticmethod
    def has_extension(item: pystac.Item) -> bool:
        return f"{PREFIX}format_version" in item.properties
