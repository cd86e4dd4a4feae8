"""Compressing scenes into a STAC Collection."""

import datetime as dt
import os
from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np

from stac_hsi_ae.archive.batch import encode_batch
from stac_hsi_ae.archive.options import batch_options
from stac_hsi_ae.archive.outcomes import EncodeResult, Outcome
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.writer import writing_archive
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.model.loading import ModelSource
from stac_hsi_ae.sources.archives import archive_bytes
from stac_hsi_ae.sources.finding import as_list, find_sources
from stac_hsi_ae.sources.options import SourceAndSearchOptions, Sources, split_options
from stac_hsi_ae.storage.stores import Store, open_store
from stac_hsi_ae.tracking.lineage import Lineage


def encode(
    sources: Sources,
    output: str | os.PathLike[str],
    *,
    noise: float | None = None,
    max_error: float | Sequence[float] | np.ndarray | None = None,
    lossless: bool = False,
    rmse: float | None = None,
    codes_only: bool = False,
    units: Literal["stored", "physical"] = "stored",
    keep_exact: bool = False,
    components: int | None = None,
    model: "ModelSource | None" = None,
    master: str | None = None,
    datetime: str | dt.datetime | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SourceAndSearchOptions],
) -> EncodeResult:
    """Compress one scene or many into a STAC Collection.

    At most one of ``noise``, ``max_error``, ``lossless``, ``rmse`` and ``codes_only`` says how close the
    decoded scene must be. By default every sample is within half of the local noise.

    Items record the active MLflow run and the URI of their model, which is logged to that run if MLflow does
    not have it yet.

    Parameters
    ----------
    sources : path, URL, open file, array, Scene, STAC object, or a list of these
        The scenes. A NumPy array has the shape (n_bands, n_rows, n_columns), and `as_scene` can describe it.
        A DataArray, a Dataset and a Zarr store describe themselves. A folder of scenes, a STAC
        catalogue and a STAC API each stand for the scenes in them.
    output : str or path-like
        The folder of the Collection, or its prefix in a bucket, such as ``"s3://bucket/scenes"``. Scenes
        are added to any Collection that is there.
    noise : float, optional
        The largest error of any sample, in standard deviations of its band's noise at that sample's level.
    max_error : float or array-like of shape (n_bands,), optional
        The largest error of any sample, for all bands or for each.
    lossless : bool, default=False
        Whether to keep every bit.
    rmse : float, optional
        The largest root mean square error of each scene. Single samples may be far off. The codes then go
        through the entropy coder, and the asset ``codes`` is a reduced copy. A wide ``max_error`` does the same.
    codes_only : bool, default=False
        Whether to store only the autoencoder's codes, with no bound on the error.
    units : {"stored", "physical"}, default="stored"
        Whether ``max_error`` and ``rmse`` apply to the values as stored, or after the bands' scales. Items
        state errors in stored units either way.
    keep_exact : bool, default=False
        Whether to add the asset ``exact``, which makes a lossy product lossless and may be kept in cold
        storage. A product that is in the output already gains it, and keeps its other files.
    components : int, optional
        The number of codes for each pixel. By default it is that of a model that is given or reused. A new
        model has 4, or with ``rmse`` or ``codes_only`` as many as the data call for.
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
        skipped if its files and the options are the same, and fails if they differ. A source whose samples
        have changed is a new one, and its earlier product is kept.
    progress : bool, optional
        Whether to show progress bars. By default they show on a terminal.
    **options
        ``asset``, ``variable``, ``axes``, ``bands`` and ``sign`` say how to open each source.
        ``collection``, ``bbox``, ``time``, ``filter`` and ``max_items`` narrow a search. See
        ``stac_hsi_ae.sources.options.SourceAndSearchOptions``.

    Returns
    -------
    EncodeResult
        The href of the Collection, the bytes of the sources and of the archive, and for each source its Item,
        size and measured error.

    Raises
    ------
    EncodeError
        If any source failed, as one does that changes while it is read. The others are encoded first, and
        the error's ``result`` lists them all.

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
    sources = as_list(sources)
    checked = batch_options(
        sources,
        source_options,
        noise=noise,
        max_error=max_error,
        lossless=lossless,
        rmse=rmse,
        codes_only=codes_only,
        units=units,
        keep_exact=keep_exact,
        components=components,
        model=model,
        datetime=datetime,
        progress=progress,
    )
    store = open_store(output)
    found = find_sources(sources, **search_options)
    with writing_archive(store, overwrite) as archive, open_engine(master) as engine:
        outcomes = encode_batch(found, archive, engine, checked, Lineage(checked.model, archive.collection))
    return EncodeResult(store.href(FILE), outcomes, _shared_bytes(outcomes, store)).checked()


def _shared_bytes(outcomes: list[Outcome], store: Store) -> int:
    """Measure the Collection and the models that these products use."""
    by_model = {outcome.fields["model"]: outcome for outcome in outcomes if outcome.item}
    if not by_model:
        return 0
    # One Item on its own counts with its model.
    models = [archive_bytes(str(outcome.item)) - outcome.archive_bytes for outcome in by_model.values()]
    return sum(models) + (store.size(FILE) or 0)
