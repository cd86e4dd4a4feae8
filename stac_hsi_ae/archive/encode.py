"""Compressing scenes into a STAC Collection."""

import datetime as dt
import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from stac_hsi_ae.archive.batch import Batch, Settings
from stac_hsi_ae.archive.outcomes import EncodeResult
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.items import timestamp
from stac_hsi_ae.catalog.writer import writing_archive
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.sources.opening import find_sources, signer
from stac_hsi_ae.sources.options import Signer
from stac_hsi_ae.storage.stores import open_store


def encode(
    sources: Any,
    output: str | os.PathLike[str],
    *,
    max_error: float | Sequence[float] | None = None,
    lossless: bool = False,
    rmse: float | None = None,
    codes_only: bool = False,
    components: int | None = None,
    model: Any = None,
    master: str | None = None,
    datetime: str | dt.datetime | None = None,
    overwrite: bool = False,
    asset: str | Sequence[str] | None = None,
    variable: str | None = None,
    axes: str | None = None,
    bands: Any = None,
    sign: Signer = None,
    collection: str | Sequence[str] | None = None,
    bbox: Sequence[float] | None = None,
    time: str | None = None,
    filter: str | dict[str, Any] | None = None,
    max_items: int | None = None,
    progress: bool | None = None,
) -> EncodeResult:
    """Compress one source or many into the Collection in ``output``, a folder or an s3:// prefix.

    At most one of these says how close the decoded scene must be, in the source's stored units:
    ``max_error`` (one value, or one for each band), ``lossless``, ``rmse`` and ``codes_only``. By default
    each band's bound is its noise.

    ``model`` is a fitted SparkAutoencoder, a Pipeline that ends in one, a saved model or an MLflow model URI.
    Without it, a model of the Collection is reused if it has the scene's bands, and otherwise one is trained.
    ``datetime`` is the time of scenes that state none. ``asset`` to ``sign`` are as for ``open_scene``, and
    ``collection`` to ``max_items`` search a STAC API.

    A scene that is there already with the same options is skipped, and one with other options is refused
    unless ``overwrite`` is set. A failed scene does not stop the others: at the end an ``EncodeError`` lists
    the failures, and its ``result`` holds what was done.
    """
    request = Request(max_error=max_error, lossless=lossless, rmse=rmse, codes_only=codes_only)
    if components is not None and (components != int(components) or components < 1):
        raise HsiAeError(f"components is a count of at least 1, not {components}")
    given = None
    if model is not None:
        from stac_hsi_ae.model.loading import as_model

        given = as_model(model)
        if components not in (None, given.n_components):
            raise HsiAeError(f"the model has {given.n_components} components, not the {components} asked for")
    moment = _parse_time(datetime)
    recorded = request.to_dict() | {
        "components": None if given else components and int(components),
        "model": given and hashlib.sha256(given.to_bytes()).hexdigest()[:16],
        "datetime": moment and timestamp(moment),
    }
    settings = Settings(
        request=request,
        components=components,
        model=given,
        datetime=moment,
        options=_stated(recorded),
        opening=_stated({"asset": asset, "variable": variable, "axes": axes, "bands": bands}),
        sign=signer(sign),
        progress=progress,
    )
    store = open_store(output)
    found = find_sources(
        sources, collection=collection, bbox=bbox, time=time, filter=filter, max_items=max_items
    )
    with writing_archive(store, overwrite) as archive, open_engine(master) as engine:
        outcomes = Batch(archive, engine, settings).run(found)
    return EncodeResult(store.href(FILE), outcomes).checked()


def _stated(options: dict[str, Any]) -> dict[str, Any]:
    """Those that are set, as they read after a trip through JSON."""
    stated = {name: value for name, value in options.items() if value is not None and value is not False}
    return json.loads(json.dumps(stated, default=lambda value: np.asarray(value).tolist()))


def _parse_time(value: str | dt.datetime | None) -> dt.datetime | None:
    if value is None or isinstance(value, dt.datetime):
        return value
    try:
        return dt.datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        raise HsiAeError(f"`datetime` takes a time such as 2024-06-30T08:20:45Z, not {value!r}") from None
