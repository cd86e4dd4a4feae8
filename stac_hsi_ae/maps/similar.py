"""The pixels of an archive that are most like one pixel or spectrum."""

import heapq
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Literal, Unpack

from numpy.typing import ArrayLike
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Json, Unreadable, is_document
from stac_hsi_ae.catalog.search import SearchOptions
from stac_hsi_ae.engine import Engine, open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.hits import Hit, SearchLog, check_count, pixel_centres, source_with_id, write_geojson
from stac_hsi_ae.maps.nearest import Comparison, Neighbour, TileQueue, TileSummary
from stac_hsi_ae.maps.reference.library import LibrarySource
from stac_hsi_ae.maps.run_log import log_to_run
from stac_hsi_ae.maps.surveys import CodeChecker, survey_codes, survey_product
from stac_hsi_ae.maps.targets import Target
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.progress import bar
from stac_hsi_ae.sources.finding import as_list, find_sources, one_item, source_label
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, Sources, StacSource, check_options
from stac_hsi_ae.sources.outputs import Input, Output

# The bytes of codes that one task searches.
_CHUNK_BYTES = 4 << 20
# At least this many pixels are looked for, since fewer would say too little of where others may lie.
_LEAST_SOUGHT = 20
# The products that stay open between the two steps of a search. Others are opened again, which bounds memory.
_OPEN_PRODUCTS = 256
# A target must cover this share of a product's usable bands, or its distances would mean something else there.
_BAND_COVERAGE = 0.5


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
    items = _find_items(named, options)
    inputs: list[Input] = [source for source in named if isinstance(source, str | os.PathLike)]
    inputs += [item.href if isinstance(item, Unreadable) else item for item in items]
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
        search = _Search(items, opener, target, engine, progress)
        found = search.by_spectra(count) if on == "spectra" else search.by_codes(count)
    # Other pixels may be just as near, and the one that was asked for goes before them.
    if own_pixel is not None and own_pixel.product in search.comparisons:
        found = [own_pixel, *(each for each in found if each.place != own_pixel.place)]
    result = search.log.feature_collection(search.hits(found[:count]), "distance")
    if destination is not None:
        write_geojson(destination, result)
    metrics = {"items": len(items), "left_out": len(search.log.left_out), "tiles": search.n_decoded}
    log_to_run("similar", {"count": count}, metrics, [] if destination is None else [destination.href])
    return result


def _find_items(sources: Sources, options: SearchOptions) -> list[Document | Unreadable]:
    """List the Items in the sources, and refuse a scene that has not been encoded."""
    items = []
    for found in find_sources(sources, **options):
        if not isinstance(found, Document | Unreadable):
            raise HsiAeError(f"{source_label(found)} is not a Collection or an Item; encode it first")
        items.append(found)
    return items


class _Search:
    """One search of some Items, which are known by their indices. Those that fail on the way are left out."""

    def __init__(
        self,
        items: Sequence[Document | Unreadable],
        opener: Callable[[Document | Unreadable], Product],
        target: Target,
        engine: Engine,
        progress: bool | None,
    ) -> None:
        self.log = SearchLog()
        self.comparisons: dict[int, Comparison] = {}
        self.n_decoded = 0
        self._items = items
        self._product = lru_cache(_OPEN_PRODUCTS)(lambda index: opener(items[index]))
        self._target = target
        self._engine = engine
        self._progress = progress

    def by_codes(self, count: int) -> list[Neighbour]:
        """Find the pixels whose approximations are nearest."""
        tasks = ((comparison, chunk, None) for comparison, chunk in self._chunks(None))
        best = self._nearest_of([], tasks, count)
        self.log.refuse_if_all_left_out(len(self._items))
        return best

    def by_spectra(self, count: int) -> list[Neighbour]:
        """Find the pixels whose decoded spectra are nearest."""
        guiding = (task for task in self._chunks(CodeChecker()) if task[0].can_guide)
        tiles = list(itertools.chain.from_iterable(self._engine.map(_summarise, guiding)))
        while True:
            self.log.refuse_if_all_left_out(len(self._items))
            n_left_out = len(self.log.left_out)
            tiles = [tile for tile in tiles if tile.product in self.comparisons]
            best = self._decode_likely_tiles(tiles, max(count, _LEAST_SOUGHT))
            # The hits of an Item that turned out to be damaged have displaced others, so the search starts again.
            if len(self.log.left_out) == n_left_out:
                return best

    def hits(self, neighbours: Sequence[Neighbour]) -> list[Hit]:
        """Name the neighbours, place them on Earth, and give their distances in physical units."""
        unit = max(comparison.match.unit for comparison in self.comparisons.values())
        hits = {}
        for index in {each.product for each in neighbours}:
            product = self._product(index)
            own = [each for each in neighbours if each.product == index]
            centres = pixel_centres(product, [(each.row, each.column) for each in own])
            for each, centre in zip(own, centres, strict=True):
                distance = each.distance**0.5 / unit
                hits[each.place] = Hit(product.name, product.href, each.row, each.column, distance, centre)
        return [hits[each.place] for each in neighbours]

    def _chunks(self, checker: CodeChecker | None) -> Iterator[tuple[Comparison, Window]]:
        """Open the Items one by one, and yield the chunks of their codes. Without a checker, all are trusted."""
        with bar(len(self._items), "searching codes", "Item", self._progress) as progress_bar:
            for index, item in enumerate(self._items):
                try:
                    comparison = self.comparisons[index] = self._compare(index, checker)
                except (HsiAeError, OSError) as error:
                    self.log.leave_out(item, error)
                else:
                    yield from ((comparison, chunk) for chunk in comparison.chunks(_CHUNK_BYTES))
                progress_bar.update()

    def _compare(self, index: int, checker: CodeChecker | None) -> Comparison:
        product = self._product(index)
        survey = survey_codes(product)
        can_guide = checker is None or checker.can_guide(product, survey)
        match = self._target.match(product.meta, survey if can_guide else survey_product(product.replace()))
        if len(match.bands) < _BAND_COVERAGE * len(survey.bands):
            raise HsiAeError(
                f"the target covers only {len(match.bands)} of its {len(survey.bands)} usable bands"
            )
        self.log.admit(product.name, match)
        return Comparison(index, product, match, can_guide)

    def _decode_likely_tiles(self, tiles: Sequence[TileSummary], count: int) -> list[Neighbour]:
        """Decode the products whose codes are no guide, and then the others' tiles round by round."""
        queue = TileQueue(tiles)
        unguided = [index for index, comparison in self.comparisons.items() if not comparison.can_guide]
        chosen = [(index, window) for index in unguided for _, window in self._product(index).tiling]
        best: list[Neighbour] = []
        with bar(None, "decoding", "tile", self._progress) as progress_bar:
            while True:
                tasks = (
                    (self.comparisons[index], window, self._product(index))
                    for index, window in chosen
                    if index in self.comparisons
                )
                best = self._nearest_of(best, tasks, count)
                self.n_decoded += len(chosen)
                progress_bar.update(len(chosen))
                chosen = [(tile.product, tile.window) for tile in queue.next_round(best, count)]
                if not chosen:
                    return best

    def _nearest_of(self, best: list[Neighbour], tasks: Iterator["_Task"], count: int) -> list[Neighbour]:
        """Merge the nearest pixels of each task's window into the best so far."""
        for index, found in self._engine.map(partial(_nearest, count), tasks):
            if not isinstance(found, Exception):
                best = heapq.nsmallest(count, best + found)
            elif self.comparisons.pop(index, None):
                self.log.leave_out(self._items[index], found)
        return best


# A window to search, with the product if its spectra are to be decoded.
_Task = tuple[Comparison, Window, Product | None]


def _summarise(task: tuple[Comparison, Window]) -> list[TileSummary]:
    comparison, chunk = task
    return comparison.summarise(chunk)


def _nearest(count: int, task: _Task) -> tuple[int, list[Neighbour] | Exception]:
    comparison, window, product = task
    try:
        return comparison.index, comparison.nearest(window, count, product)
    except (HsiAeError, OSError) as error:
        if product is None:  # The codes were checked when the Item was opened, so this is not its fault.
            raise
        return comparison.index, error
