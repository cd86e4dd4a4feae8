"""The pixels of an archive that are most like one pixel or spectrum."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Literal, Unpack

from numpy.typing import ArrayLike

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Json, Unreadable, is_document
from stac_hsi_ae.catalog.search import SearchOptions
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.engine.spool import Spool
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.hits import check_count, source_with_id, write_geojson
from stac_hsi_ae.maps.nearest import Neighbour
from stac_hsi_ae.maps.reference.library import LibrarySource
from stac_hsi_ae.maps.run_log import log_to_run
from stac_hsi_ae.maps.similar_run import Search
from stac_hsi_ae.maps.targets import Target
from stac_hsi_ae.sources.finding import as_list, one_item, source_label, stream_sources
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, Sources, StacSource, check_options
from stac_hsi_ae.sources.outputs import Input, Output


def similar(
    sources: Sources,
    output: storage.Href | None = None,
    *,
    pixel: "tuple[StacSource, int, int] | None" = None,
    spectrum: LibrarySource | ArrayLike | None = None,
    name: str | None = None,
    field: str | None = None,
    library_scale: float | None = None,
    count: int = 20,
    on: Literal["spectra", "codes"] = "spectra",
    master: str | None = None,
    sign: Signer = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SearchOptions],
) -> Json:
    """Find the pixels of an archive that are nearest to one pixel or spectrum.

    The codes say which tiles are likely to hold such pixels. Those tiles are decoded, and their pixels are
    ranked by their spectra. The target is resampled, and its units are settled, for each Item. Exact
    layers are not read.

    Parameters
    ----------
    sources : str, path-like, STAC object, or a list of these
        The Items that ``encode`` wrote: archives, Collections, single Items, or a STAC API or search.
    output : str or path-like, optional
        The path or URL of a GeoJSON file to write the result to.
    pixel : tuple of (Item, int, int), optional
        The pixel to search for, as an Item, a row and a column, counted from 0. The Item is the id of one
        among ``sources``, or the path, URL or object of any. Give either this or ``spectrum``.
    spectrum : str, path-like, file or array-like of shape (n_bands,), optional
        The spectrum to search for: a library file, whose mean is taken, or an array of stored or physical
        values.
    name : str, optional
        The one class or spectrum of the library to take.
    field : str, optional
        The library's column of classes. By default it is found by a name such as ``class`` or ``label``.
    library_scale : float, optional
        The factor that turns the values of ``spectrum`` into physical or stored ones, such as 0.01 for percent.
    count : int, default=20
        How many pixels to find, up to 10,000.
    on : {"spectra", "codes"}, default="spectra"
        With "codes" no tile is decoded. That is faster, and finds the same kind of surface but not the very
        nearest pixels.
    master : str, optional
        The Spark master to run on, such as ``"local[4]"``. By default an active Spark session is used, or
        else this machine's threads.
    sign : callable or str, optional
        A function that turns an href into the one to request, or its name as ``"module:function"``.
    overwrite : bool, default=False
        Whether to replace an earlier result. Inputs and the files of an archive are never replaced.
    progress : bool, optional
        Whether to show progress bars. By default a terminal gets them.
    **options
        How to narrow the search of a STAC API: ``collection``, ``bbox``, ``time``, ``filter`` and
        ``max_items``. See ``SearchOptions``.

    Returns
    -------
    dict
        A GeoJSON FeatureCollection with these keys besides ``type``:

        features
            A Feature for each pixel, the nearest first. Its geometry is the pixel's centre, or None if the
            scene is not georeferenced. Its properties are ``rank`` (from 1), the ``item`` id and ``href``,
            ``row``, ``column`` and ``distance``. That is the root mean square difference between the target
            and the pixel's spectrum, in physical units. Where the Items' units differ, all distances are in
            those that give the smallest numbers, such as reflectance from 0 to 1.
        left_out
            The Items that could not be searched, each as a dictionary of ``item`` and ``reason``.
        assumed
            The Items that state no scale and are in other units than the target, each as a dictionary of
            ``item`` and the ``scale`` that was assumed.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import encode, similar
    >>> cube = np.random.default_rng(0).normal(100, 1, size=(6, 20, 20))
    >>> cube[:3, :, 10:] += 50  # the right half is another surface
    >>> _ = encode(cube, "searched")
    >>> hits = similar("searched", pixel=("scene", 5, 15), count=10)
    >>> all(hit["properties"]["column"] >= 10 for hit in hits["features"])
    True
    """
    check_options(options, SearchOptions)
    if (pixel is None) == (spectrum is None):
        raise HsiAeError("give either `pixel` or `spectrum` to search for")
    if pixel is not None and (name, field, library_scale) != (None, None, None):
        raise HsiAeError("`name`, `field` and `library_scale` belong to `spectrum`, not to `pixel`")
    if on not in ("spectra", "codes"):
        raise HsiAeError(f"`on` is spectra or codes, not {on!r}")
    check_count(count)
    named = as_list(sources)
    items = Spool(_find_items(named, options), bulky=Document)
    inputs: list[Input] = [*(source for source in named if isinstance(source, str | os.PathLike)), items]
    opener = partial(open_product, sign=sign, exact=False)

    own_pixel = None
    if pixel is not None:
        where, row, column = pixel
        item = one_item(where if is_document(where) else source_with_id(where, items))
        target = Target.from_pixel(opener(item), row, column)
        inputs.append(item)
        for index, each in enumerate(items):
            if isinstance(each, Document) and (each.id, each.href) == (item.id, item.href):
                own_pixel = Neighbour(0.0, index, int(row), int(column), 0.0)
    else:
        assert spectrum is not None
        target = Target.from_library(spectrum, name, field, library_scale)
        inputs += target.library.files
    destination = None if output is None else Output(output, overwrite, inputs)

    with open_engine(master) as engine:
        search = Search(items, opener, target, engine, progress)
        found = search.by_spectra(count) if on == "spectra" else search.by_codes(count)
    # Other pixels may be just as near, and the one that was asked for goes before them.
    if own_pixel is not None and own_pixel.product in search.searched:
        found = [own_pixel, *(each for each in found if each.place != own_pixel.place)]
    result = search.log.feature_collection(search.hits(found[:count]), "distance")
    if destination is not None:
        write_geojson(destination, result)
    metrics = {"items": len(items), "left_out": len(search.log.left_out), "tiles": search.n_decoded}
    log_to_run("similar", {"count": count}, metrics, [] if destination is None else [destination.href])
    return result


def _find_items(sources: Sources, options: SearchOptions) -> Iterator[Document | Unreadable]:
    """Yield the Items in the sources, and refuse a scene that has not been encoded."""
    for found in stream_sources(sources, options, use_index=True):
        if not isinstance(found, Document | Unreadable):
            raise HsiAeError(f"{source_label(found)} is not a Collection or an Item; encode it first")
        yield found
