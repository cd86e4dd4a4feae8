"""The pixels of a Collection that are most like one pixel or spectrum, found from the codes alone."""

import heapq
import json
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Json, Unreadable, is_document
from stac_hsi_ae.catalog.search import SearchOptions
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.nearest import EncodedQuery, nearest_in_window
from stac_hsi_ae.maps.queries import Query
from stac_hsi_ae.maps.reference.library import LibrarySource
from stac_hsi_ae.maps.run_log import log_to_run
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.footprint import footprint
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.sources.finding import as_list, find_sources, one_item, source_label
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, Sources, StacSource, check_options
from stac_hsi_ae.sources.outputs import Input, Output

# The most pixels that may be asked for. Every chunk sends back this many, and decodes many times more.
MAX_COUNT = 10_000
# The bytes of codes that one task searches.
_CHUNK_BYTES = 4 << 20
# The Item ids that a message lists before it trails off.
_LISTED_IDS = 5
# The decimals of a hit's longitude and latitude. Seven resolve about a centimetre.
_COORDINATE_DECIMALS = 7


class _Chunk(NamedTuple):
    """One task of a search: a window of a product's codes, and the query as that product sees it."""

    codes: Scene
    window: Window
    query: EncodedQuery


class _Hit(NamedTuple):
    """A pixel that was found, with the id, href and grid of its product."""

    distance: float
    row: int
    column: int
    item_id: str
    href: str | None
    grid: Metadata

    @property
    def place(self) -> tuple[str, str | None, int, int]:
        """What tells this pixel from all others."""
        return self.item_id, self.href, self.row, self.column


def similar(
    sources: Sources,
    output: storage.Href | None = None,
    *,
    pixel: "tuple[StacSource, int, int] | None" = None,
    spectrum: LibrarySource | ArrayLike | None = None,
    library_scale: float | None = None,
    count: int = 20,
    master: str | None = None,
    sign: Signer = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SearchOptions],
) -> Json:
    """Find the pixels of an archive that are nearest to one pixel or spectrum.

    The query is resampled and encoded with each Item's own model, and no residual is decoded.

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
        The spectrum to search for: a library file, whose mean is taken, or an array of stored values.
    library_scale : float, optional
        The factor that turns the values of ``spectrum`` into the products' stored ones.
    count : int, default=20
        How many pixels to find, up to 10,000.
    sign : callable or str, optional
        A function that turns an href into the one to request, or its name as ``"module:function"``.
    master : str, optional
        The Spark master to run on, such as ``"local[4]"``. By default an active Spark session is used, or
        else this machine's threads.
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
            ``row``, ``column`` and ``distance``. That is the root mean square difference, in physical units,
            between the query and the spectrum that the pixel's codes decode to.
        left_out
            The Items that could not be searched, each as a dictionary of ``item`` and ``reason``.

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
    if not 1 <= count <= MAX_COUNT:
        raise HsiAeError(f"`count` must be from 1 to {MAX_COUNT:,}, not {count}")
    named = as_list(sources)
    items = _find_items(named, options)
    documents = [item for item in items if isinstance(item, Document)]
    inputs: list[Input] = [source for source in named if isinstance(source, str | os.PathLike)]
    inputs += [item.href if isinstance(item, Unreadable) else item for item in items]

    # Many pixels may have the same codes, and the one that was asked for goes before its equals.
    own_hit = None
    if pixel is not None:
        name, row, column = pixel
        query_item = _query_item(name, documents)
        product = open_product(query_item, sign=sign)
        query = Query.from_pixel(product, row, column)
        inputs.append(query_item)
        if any((item.id, item.href) == (product.name, product.href) for item in documents):
            own_hit = _Hit(0.0, int(row), int(column), product.name, product.href, product.meta)
    else:
        assert spectrum is not None
        query = Query.from_spectrum(spectrum, library_scale)
        inputs += query.library.files
    target = None if output is None else Output(output, overwrite, inputs)

    left_out: list[Json] = []
    hits = _search(_chunks(items, query, sign, left_out, progress), count, own_hit, master)
    if len(left_out) == len(items):
        raise HsiAeError(f"no Item can be searched; {left_out[0]['item']}: {left_out[0]['reason']}")
    features = [_feature(rank, hit) for rank, hit in enumerate(hits, start=1)]
    result = {"type": "FeatureCollection", "features": features, "left_out": left_out}
    if target is not None:
        with target.staged() as path:
            path.write_text(json.dumps(result, indent=1) + "\n")
    metrics = {"items": len(items), "left_out": len(left_out)}
    log_to_run("similar", {"count": count}, metrics, [] if target is None else [target.href])
    return result


def _find_items(sources: Sources, options: SearchOptions) -> list[Document | Unreadable]:
    """List the Items in the sources, and refuse a scene that has not been encoded."""
    items = []
    for found in find_sources(sources, **options):
        if not isinstance(found, Document | Unreadable):
            raise HsiAeError(f"{source_label(found)} is not a Collection or an Item; encode it first")
        items.append(found)
    return items


def _query_item(name: StacSource, searched: Sequence[Document]) -> Document:
    """Read the Item that ``name`` stands for, or else find the one with that id among those searched."""
    if is_document(name):
        return one_item(name)
    matching = [item for item in searched if item.id == name]
    if len(matching) != 1:
        ids = [item.id for item in searched[:_LISTED_IDS]]
        if len(searched) > _LISTED_IDS:
            ids.append("...")
        raise HsiAeError(
            f"{len(matching)} Items have the id {name}; give the Item's path, or one of: {', '.join(ids)}"
        )
    return matching[0]


def _chunks(
    items: Sequence[Document | Unreadable],
    query: Query,
    sign: Signer,
    left_out: list[Json],
    progress: bool | None,
) -> Iterator[_Chunk]:
    """Open the Items one by one and yield their chunks. Those that cannot be searched are added to ``left_out``."""
    with bar(len(items), "searching", "Item", progress) as progress_bar:
        for item in items:
            try:
                product = open_product(item, sign=sign)
                codes = product.codes
                encoded = query.encode_for(product)
            except (HsiAeError, OSError) as error:
                name = item.href if isinstance(item, Unreadable) else item.id
                left_out.append({"item": storage.redact(name), "reason": storage.redact(error)})
            else:
                for window in codes.chunks(max_bytes=_CHUNK_BYTES):
                    yield _Chunk(codes, window, encoded)
            progress_bar.update()


def _search(chunks: Iterator[_Chunk], count: int, first: _Hit | None, master: str | None) -> list[_Hit]:
    """Find the ``count`` nearest pixels of all chunks. The hit ``first`` heads them, and is not found twice."""
    best = [] if first is None else [first]
    with open_engine(master) as engine:
        for hits in engine.map(partial(_search_chunk, count), chunks):
            best += [hit for hit in hits if first is None or hit.place != first.place]
            best = heapq.nsmallest(count, best, key=lambda hit: hit.distance)
    return best


def _search_chunk(count: int, chunk: _Chunk) -> list[_Hit]:
    codes = chunk.codes
    neighbours = nearest_in_window(codes, chunk.window, chunk.query, count)
    return [_Hit(*neighbour, codes.name, codes.href, codes.meta) for neighbour in neighbours]


def _feature(rank: int, hit: _Hit) -> Json:
    properties = {
        "rank": rank,
        "item": hit.item_id,
        "href": None if hit.href is None else storage.redact(hit.href),
        "row": hit.row,
        "column": hit.column,
        "distance": hit.distance,
    }
    return {"type": "Feature", "geometry": _centre(hit), "properties": properties}


def _centre(hit: _Hit) -> Json | None:
    """Give the middle of a pixel's outline as a GeoJSON point, if its scene is georeferenced."""
    outline, _ = footprint(hit.grid.window(Window(hit.column, hit.row, 1, 1)))
    if outline is None:
        return None
    # A pixel on the antimeridian is cut into two polygons, of which the first will do.
    polygon = outline["coordinates"] if outline["type"] == "Polygon" else outline["coordinates"][0]
    corners = np.array(polygon[0][:-1])  # a ring ends by repeating its first corner
    return {"type": "Point", "coordinates": corners.mean(axis=0).round(_COORDINATE_DECIMALS).tolist()}
