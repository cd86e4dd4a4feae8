"""Maps of a target or of anomalies, in one scene or across an archive, and the best pixels of them all."""

import os
from collections.abc import Sequence
from typing import Unpack

from numpy.typing import ArrayLike

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.engine.spool import Spool
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.detection_run import BAND_NAMES, DetectionFiles, DetectionRun, DetectResult
from stac_hsi_ae.maps.hits import check_count, source_id, source_with_id
from stac_hsi_ae.maps.reference.library import LibrarySource
from stac_hsi_ae.maps.scores import Detection, Method
from stac_hsi_ae.maps.targets import Target
from stac_hsi_ae.sources.batches import batch_opener
from stac_hsi_ae.sources.finding import FoundSource, as_list, stream_sources
from stac_hsi_ae.sources.opening import open_source
from stac_hsi_ae.sources.options import Source, SourceAndSearchOptions, Sources, split_options
from stac_hsi_ae.sources.outputs import Input


def detect(
    sources: Sources,
    output: storage.Href | None = None,
    *,
    method: Method = "ace",
    library: LibrarySource | ArrayLike | None = None,
    name: str | None = None,
    field: str | None = None,
    library_scale: float | None = None,
    pixel: "tuple[Source, int, int] | None" = None,
    absorption: LibrarySource | ArrayLike | None = None,
    by_column: bool = False,
    count: int = 100,
    master: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SourceAndSearchOptions],
) -> DetectResult:
    """Score each pixel of some scenes for a target or as an anomaly, and list the best.

    Each scene is its own background. The target is resampled, and its units are settled, for each scene.

    Parameters
    ----------
    sources : source or iterable of sources
        Scenes or products in any form that ``open_scene`` takes, archives, folders of scenes, or a STAC API or
        search. An array is (band, row, column).
    output : str or path-like, optional
        A path or URL. With NAME.tif, the scores go there as a COG, its STAC Item to NAME.json and the hits to
        NAME.geojson; several scenes each get NAME_ID.tif and NAME_ID.json. With NAME.geojson, only the hits are
        written. A folder gets ID.tif, ID.json and hits.geojson.
    method : {"ace", "mf", "sam", "rx"}, default="ace"
        The adaptive cosine estimator, from 0 to 1; the matched filter, which is 0 for the background and 1
        for the target; the spectral angle in radians, for which less is better; or the RX anomaly detector,
        which is the squared Mahalanobis distance and takes no target.
    library : str, path-like, file or array-like of shape (n_bands,), optional
        The target: a library file, whose mean is taken, or an array of stored or physical values.
    name : str, optional
        The one class or spectrum to take from ``library`` or ``absorption``.
    field : str, optional
        That file's column of classes. By default it is found by a name such as ``class`` or ``label``.
    library_scale : float, optional
        The factor that turns the values of ``library`` into physical or stored ones, such as 0.01 for percent.
    pixel : tuple of (source, int, int), optional
        A pixel to take as the target: a scene, a row and a column, counted from 0. The scene is the id of one
        among ``sources``, or any other source.
    absorption : str, path-like, file or array-like of shape (n_bands,), optional
        A gas to take as the target, for "mf" or "ace": the share of the radiance that one unit of it absorbs,
        with either sign. The matched filter then gives the amount above the background in that unit.
    by_column : bool, default=False
        Whether each column is its own background, which removes the stripes of a pushbroom sensor. The scene
        must be in the sensor's geometry.
    count : int, default=100
        How many of the best pixels to list, up to 10,000.
    master : str, optional
        The Spark master to run on, such as ``"local[4]"``. By default an active Spark session is used, or
        else this machine's threads.
    overwrite : bool, default=False
        Whether to replace an earlier result. Inputs and the files of an archive are never replaced.
    progress : bool, optional
        Whether to show progress bars. By default a terminal gets them.
    **options
        How to find and open the sources. See ``SourceOptions`` and ``SearchOptions``.

    Returns
    -------
    DetectResult
        The maps and the hits. Of several scenes, those that cannot be searched are listed with the hits.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import detect
    >>> cube = np.random.default_rng(0).normal(100, 1, size=(8, 30, 30))
    >>> paint = np.array([100, 130, 100, 70, 100, 130, 100, 70])
    >>> cube[:, 12, 7] = 0.7 * cube[:, 12, 7] + 0.3 * paint  # it fills a part of one pixel
    >>> result = detect(cube, "paint.tif", method="mf", library=paint)
    >>> best = result.hits["features"][0]["properties"]
    >>> best["row"], best["column"], round(best["score"], 1)
    (12, 7, 0.3)
    """
    opening, search = split_options(options)
    _check_choices(method, by_column, library=library, pixel=pixel, absorption=absorption)
    if library is None and library_scale is not None:
        raise HsiAeError("`library_scale` belongs to `library`")
    if library is None and absorption is None and (name, field) != (None, None):
        raise HsiAeError("`name` and `field` choose from `library` or `absorption`")
    check_count(count)
    named = as_list(sources)
    found = Spool(stream_sources(named, search), bulky=Document)
    inputs: list[Input] = [found, *(each for each in named if isinstance(each, str | os.PathLike))]

    target = None
    if pixel is not None:
        where, row, column = pixel
        scene = open_source(_source_of_pixel(where, found), opening, ignore_unused=True)
        target = Target.from_pixel(scene, row, column)
        inputs.append(scene)
    elif method != "rx":
        spectra = absorption if library is None else library
        assert spectra is not None
        target = Target.from_library(spectra, name, field, library_scale, is_absorption=library is None)
        inputs += target.library.files

    task = Detection(method, target, absorption is not None, by_column)
    run = DetectionRun(task, found, count, DetectionFiles(output, found, inputs, overwrite), progress)
    with open_engine(master) as engine:
        run.search(batch_opener(found, opening), engine)
    return run.finish()


def _source_of_pixel(where: Source, searched: Sequence[FoundSource]) -> FoundSource:
    """Give the searched source that has the id ``where``, unless that names a file instead."""
    if not isinstance(where, str):
        return where
    is_file = storage.is_remote(where) or os.path.exists(where)
    return where if is_file and where not in map(source_id, searched) else source_with_id(where, searched)


def _check_choices(method: str, by_column: bool, **targets: object) -> None:
    if method not in BAND_NAMES:
        raise HsiAeError(f"`method` is one of {', '.join(BAND_NAMES)}, not {method!r}")
    given = [argument for argument, value in targets.items() if value is not None]
    if method == "rx" and given:
        raise HsiAeError(f"`method='rx'` finds anomalies, and takes no `{given[0]}`")
    if method != "rx" and len(given) != 1:
        raise HsiAeError(
            f"`method='{method}'` needs one target: `library`, `pixel` or `absorption`; `method='rx'` needs none"
        )
    if method == "sam" and (by_column or given == ["absorption"]):
        raise HsiAeError("`absorption` and `by_column` need a background, which `method='sam'` does not have")
