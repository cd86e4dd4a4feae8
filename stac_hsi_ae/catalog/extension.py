"""The ``hsi_ae`` STAC extension, for pystac users."""

import json
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

import pystac
from pystac.extensions.base import ExtensionManagementMixin, PropertiesExtension

from stac_hsi_ae.catalog.collection import MARK
from stac_hsi_ae.catalog.documents import PREFIX, Json
from stac_hsi_ae.catalog.fields import fields_of
from stac_hsi_ae.errors import HsiAeError

Value = TypeVar("Value")

_SCHEMA_FILE = Path(__file__).absolute().with_name("schema.json")


def schema() -> Json:
    """Load the JSON schema of the ``hsi_ae:`` fields, which ships with the package.

    Returns
    -------
    dict
        A draft 7 schema of a whole Item, for ``jsonschema.validate``.
    """
    return json.loads(_SCHEMA_FILE.read_bytes())


class _Field(Generic[Value]):
    """A read-only, typed property for the ``hsi_ae:`` field of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, extension: "HsiAeExtension | None", owner: type) -> Value:
        value: Any = self
        if extension is not None:
            value = fields_of({"properties": extension.properties}).get(self._name)
        return value

    def __set__(self, extension: "HsiAeExtension", value: Value) -> None:
        raise AttributeError(f"{PREFIX}{self._name} describes the product's files and cannot be changed")


class HsiAeExtension(PropertiesExtension, ExtensionManagementMixin[pystac.Item]):
    """Typed, read-only access to the ``hsi_ae:`` fields of an Item that ``encode`` wrote.

    Errors are in the source's stored units. The schema has no public URL for validators to fetch, so Items
    do not list it in ``stac_extensions``, and the extension is recognised by its fields.

    Parameters
    ----------
    item : pystac.Item
        The Item. ``HsiAeExtension.ext(item)`` is pystac's way to write the same.

    Attributes
    ----------
    format_version : int
        The version of the product's format.
    mode : {"noise", "max-error", "lossless", "rmse", "codes-only"}
        How the error was limited.
    components : int
        The number of codes of a pixel.
    model : str
        The model's id. Codes can be compared only under one model.
    max_error : float, list of float or None
        The error bound, for all bands or for each. In the mode ``noise`` it is the largest of the local bounds.
        A list is stored as ``hsi_ae:band_max_errors``, and its largest value as ``hsi_ae:max_error``.
    combined_max_error : float, list of float or None
        The bound against the first source, if the source was itself a lossy product.
    target_rmse : float or None
        The RMSE that was asked for.
    measured_max_error, measured_rmse : float
        The error over all valid samples.
    size : int
        The bytes of the codes, the residual and the model.
    exact_size : int or None
        The bytes of the asset ``exact``, which makes the product lossless. The other fields leave it out.
    source_size : int
        The bytes of the raw samples.
    source_bytes : int or None
        The bytes of the source's files. It is None for an array, and in format version 1.
    ratio : float
        ``source_size`` over ``size``.
    bits_per_sample : float
        The bits of ``size`` for each sample of the scene.
    source_digest : str
        A hash of the source's samples.
    datetime_from : {"source", "option", "file", "clock"}
        Where the Item's time came from. The last two are not times of acquisition.
    not_kept : list of str or None
        What the source holds and ``restore`` cannot give back.
    mlflow_run : str or None
        The id of the MLflow run in which the product was encoded.
    mlflow_model : str or None
        The model's URI in MLflow.
    mlflow_model_run : str or None
        The id of the run that logged that model.

    Examples
    --------
    >>> import numpy as np
    >>> import pystac
    >>> from stac_hsi_ae import encode
    >>> from stac_hsi_ae.catalog.extension import HsiAeExtension
    >>> cube = np.random.default_rng(0).integers(0, 1000, (8, 16, 16), dtype="int16")
    >>> result = encode(cube, "archive", max_error=5)
    >>> fields = HsiAeExtension.ext(pystac.Item.from_file(result.items[0]))
    >>> fields.mode, fields.measured_max_error <= 5
    ('max-error', True)
    """

    name: Literal["hsi_ae"] = "hsi_ae"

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
    exact_size = _Field[int | None]()
    source_size = _Field[int]()
    source_bytes = _Field[int | None]()
    ratio = _Field[float]()
    bits_per_sample = _Field[float]()
    source_digest = _Field[str]()
    datetime_from = _Field[Literal["source", "option", "file", "clock"]]()
    not_kept = _Field[list[str] | None]()
    mlflow_run = _Field[str | None]()
    mlflow_model = _Field[str | None]()
    mlflow_model_run = _Field[str | None]()

    def __init__(self, item: pystac.Item) -> None:
        self.ensure_has_extension(item)
        self.item = item
        self.properties = item.properties

    @classmethod
    def ext(cls, obj: pystac.Item, add_if_missing: bool = False) -> Self:
        """Give access to the fields of an Item.

        Parameters
        ----------
        obj : pystac.Item
            An Item that ``encode`` wrote. Any other raises an ``HsiAeError``.
        add_if_missing : bool
            Part of the signature of every pystac extension. Only ``encode`` can add these fields, so an Item
            without them is refused all the same.

        Returns
        -------
        HsiAeExtension
        """
        return cls(obj)

    @classmethod
    def has_extension(cls, obj: pystac.Item) -> bool:
        """Tell whether an Item has the ``hsi_ae:`` fields."""
        return MARK in obj.properties

    @classmethod
    def ensure_has_extension(cls, obj: pystac.Item, add_if_missing: bool = False) -> None:
        """Raise an ``HsiAeError`` unless an Item has the ``hsi_ae:`` fields."""
        if not cls.has_extension(obj):
            raise HsiAeError(f"Item {obj.id} was not written by stac-hsi-ae: it has no {PREFIX} fields")

    @classmethod
    def add_to(cls, obj: pystac.Item) -> None:
        """Refuse an Item that lacks the fields. The schema is never listed in ``stac_extensions``."""
        cls.ensure_has_extension(obj)

    @classmethod
    def get_schema_uri(cls) -> str:
        """Give the ``file://`` URI of the schema inside the installed package."""
        return _SCHEMA_FILE.as_uri()
