"""Compressing scenes into a STAC Collection."""

import datetime as dt
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

import numpy as np

from stac_hsi_ae.archive.batch import BatchOptions, encode_batch
from stac_hsi_ae.archive.outcomes import EncodeResult
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.items import timestamp
from stac_hsi_ae.catalog.writer import writing_archive
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.loading import ModelSource, as_model
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.sources.finding import as_list, find_sources
from stac_hsi_ae.sources.opening import signer
from stac_hsi_ae.sources.options import SourceAndSearchOptions, SourceOptions, Sources, split_options
from stac_hsi_ae.storage.stores import open_store

# The source options that decide which samples are encoded. Items record these and no others.
_SELECTION_OPTIONS = ("asset", "variable", "axes", "bands")
_MODEL_DIGITS = 16  # hex digits of the SHA-256 by which Items record a given model


def encode(
    sources: Sources,
    output: str | os.PathLike[str],
    *,
    max_error: float | Sequence[float] | np.ndarray | None = None,
    lossless: bool = False,
    rmse: float | None = None,
    codes_only: bool = False,
    components: int | None = None,
    model: "ModelSource | None" = None,
    master: str | None = None,
    datetime: str | dt.datetime | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SourceAndSearchOptions],
) -> EncodeResult:
    """Compress one scene or many into a STAC Collection.

    At most one of ``max_error``, ``lossless``, ``rmse`` and ``codes_only`` says how close the decoded scene
    must be. By default no sample is off by more than one standard deviation of its band's noise.

    Parameters
    ----------
    sources : path, URL, open file, array, Scene, STAC object, or a list of these
        The scenes. An array has the shape (n_bands, n_rows, n_columns). A folder of scenes, a STAC
        catalogue and a STAC API each stand for the scenes in them.
    output : str or path-like
        The folder of the Collection, or its prefix in a bucket, such as ``"s3://bucket/scenes"``. Scenes
        are added to any Collection that is there.
    max_error : float or array-like of shape (n_bands,), optional
        The largest error of any sample, in the source's stored units, for all bands or for each.
    lossless : bool, default=False
        Whether to keep every bit.
    rmse : float, optional
        The largest root mean square error of each scene, in stored units. Single samples may be far off.
    codes_only : bool, default=False
        Whether to store only the autoencoder's codes, with no bound on the error.
    components : int, optional
        The number of codes for each pixel. By default it is that of a model that is given or reused. A new
        model has 4, or with ``codes_only`` as many as the data call for.
    model : SparkAutoencoder, Pipeline, TrainResult, path or URI, optional
        A fitted autoencoder, a Pipeline that ends in one, a saved model or an MLflow model. By default a
        model of the Collection is reused if it has the scene's bands, and otherwise one is trained.
    master : str, optional
        The Spark master to run on, such as ``"local[4]"``. By default the work runs in the active Spark
        session if there is one, and otherwise on this machine's cores.
    datetime : str or datetime, optional
        The time of scenes that state none, such as ``"2024-06-30T08:20:45Z"``.
    overwrite : bool, default=False
        Whether to replace a product that was made from the same source. Without it, such a source is
        skipped if the options are the same, and fails if they differ.
    progress : bool, optional
        Whether to show progress bars. By default they show on a terminal.
    **options
        ``asset``, ``variable``, ``axes``, ``bands`` and ``sign`` say how to open each source.
        ``collection``, ``bbox``, ``time``, ``filter`` and ``max_items`` narrow a search. See
        ``stac_hsi_ae.sources.options.SourceAndSearchOptions``.

    Returns
    -------
    EncodeResult
        The href of the Collection, and for each source its Item, size and measured error.

    Raises
    ------
    EncodeError
        If any source failed. The others are encoded first, and the error's ``result`` lists them all.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import decode, encode
    >>> cube = np.random.default_rng(0).integers(0, 1000, (8, 20, 30), dtype="int16")
    >>> result = encode(cube, "archive", max_error=2)
    >>> result.scenes[0].status
    'encoded'
    >>> int(np.abs(decode(result.items[0]) - cube).max())
    2
    >>> encode(cube, "archive", max_error=2).scenes[0].status
    'skipped'
    """
    source_options, search_options = split_options(options)
    if isinstance(max_error, np.ndarray):
        max_error = cast(list[float], max_error.tolist())
    request = Request(max_error=max_error, lossless=lossless, rmse=rmse, codes_only=codes_only)
    if components is not None:
        if components != int(components) or components < 1:
            raise HsiAeError(f"`components` is a count of at least 1, not {components}")
        components = int(components)
    given = None if model is None else as_model(model)
    if given is not None and components not in (None, given.n_components):
        raise HsiAeError(f"the model has {given.n_components} components, not the {components} asked for")
    fallback_time = _parse_time(datetime)
    selection = _as_recorded({name: source_options.get(name) for name in _SELECTION_OPTIONS})
    # Sources are opened with the very values that are recorded, so any sequence of bands counts as a list.
    source_options.update(cast(SourceOptions, selection))
    # A name that is no function's is refused here, once, and not for each source.
    source_options["sign"] = signer(source_options.get("sign"))
    sources = as_list(sources)
    folders = [
        source for source in sources if isinstance(source, str | os.PathLike) and os.path.isdir(source)
    ]
    batch_options = BatchOptions(
        request=request,
        components=components,
        model=given,
        datetime=fallback_time,
        progress=progress,
        source_options=source_options,
        recorded_options=_recorded_options(request, components, given, fallback_time),
        recorded_selection=selection,
        folders=sorted(map(os.path.abspath, folders)),
    )
    store = open_store(output)
    found = find_sources(sources, **search_options)
    with writing_archive(store, overwrite) as archive, open_engine(master) as engine:
        outcomes = encode_batch(found, archive, engine, batch_options)
    return EncodeResult(store.href(FILE), outcomes).checked()


def _recorded_options(
    request: Request, components: int | None, given: Model | None, fallback_time: dt.datetime | None
) -> Json:
    """Build ``hsi_ae:options``, which a later run compares with its own to decide whether to skip a source."""
    options = request.to_dict()
    if given is None:
        options["components"] = components
    else:
        options["model"] = hashlib.sha256(given.to_bytes()).hexdigest()[:_MODEL_DIGITS]
    if fallback_time is not None:
        options["datetime"] = timestamp(fallback_time)
    return _as_recorded(options)


def _as_recorded(options: Mapping[str, Any]) -> Json:
    """Keep the options that are set, in the form in which they are read back from an Item's JSON."""
    stated = {name: value for name, value in options.items() if value is not None and value is not False}
    return json.loads(json.dumps(stated, default=lambda value: np.asarray(value).tolist()))


def _parse_time(value: str | dt.datetime | None) -> dt.datetime | None:
    if value is None or isinstance(value, dt.datetime):
        return value
    try:
        # RFC 3339 allows a lower-case "t" and "z", but Python does not take the latter.
        return dt.datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        raise HsiAeError(f"`datetime` takes a time such as 2024-06-30T08:20:45Z, not {value!r}") from None
