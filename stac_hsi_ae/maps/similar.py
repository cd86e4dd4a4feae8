"""The pixels of a Collection that are most like one pixel or spectrum, from the codes alone."""

import heapq
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage, tracking
from stac_hsi_ae.catalog.documents import Document, Json, Unreadable, is_document
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.nearest import Query, nearest_in
from stac_hsi_ae.maps.queries import QuerySpectrum
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.footprint import footprint
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.sources.opening import find_sources, open_product
from stac_hsi_ae.sources.options import Signer
from stac_hsi_ae.sources.outputs import Output

MAX_COUNT = 10_000
_CHUNK_BYTES = 4 << 20


class _Hit(NamedTuple):
    distance: float
    row: int
    column: int
    item: str
    href: str | None
    grid: Metadata

    @property
    def place(self) -> tuple[str, str | None, int, int]:
        return self.item, self.href, self.row, self.column


def similar(
    sources: Any,
    output: storage.Href | None = None,
    *,
    pixel: tuple[Any, int, int] | None = None,
    spectrum: Any = None,
    library_scale: float | None = None,
    count: int = 20,
    master: str | None = None,
    sign: Signer = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **search: Any,
) -> Json:
    """The ``count`` nearest pixels among our Items in ``sources``, as GeoJSON, also written to ``output``.

    The query is a ``pixel``, as (Item id or Item, row, column), or a ``spectrum``: a library file, whose mean
    is taken, or an array of stored values. It is encoded with each Item's own model. ``distance`` is the root
    mean square difference in physical units between the query and what a pixel's codes decode to. Items that
    cannot be searched are listed under ``left_out``. ``search`` holds the options of ``find_sources``.
    """
    if (pixel is None) == (spectrum is None):
        raise HsiAeError("give either `pixel` or `spectrum` to search for")
    if not 1 <= count <= MAX_COUNT:
        raise HsiAeError(f"`count` must be from 1 to {MAX_COUNT:,}, not {count}")
    items = find_sources(sources, **search)
    if rasters := [each for each in items if not is_document(each)]:
        raise HsiAeError(f"{storage.redact(rasters[0])} is not a Collection or an Item; encode it first")
    itself: list[_Hit] = []
    if pixel is None:
        wanted = QuerySpectrum.spectrum(spectrum, library_scale)
    else:
        name, row, column = pixel
        origin = open_product(_named(name, items), sign=sign)
        wanted = QuerySpectrum.pixel(origin, row, column)
        # Many pixels may have the same codes, and the one asked for goes before the others.
        if any(
            (item.id, item.href) == (origin.name, origin.href) for item in items if isinstance(item, Document)
        ):
            itself = [_Hit(0.0, int(row), int(column), origin.name, origin.href, origin.meta)]
    path = None if output is None else storage.local_path(output)
    if path is not None:
        documents = [each for each in items if isinstance(each, Document)]
        Output(path, overwrite, [*documents, *wanted.library.files])

    left_out: list[Json] = []
    best, known = itself, {hit.place for hit in itself}
    with open_engine(master) as engine:
        for hits in engine.map(partial(_search, count), _tasks(items, wanted, sign, left_out, progress)):
            others = [hit for hit in hits if hit.place not in known]
            best = heapq.nsmallest(count, best + others, key=lambda hit: hit.distance)
    if len(left_out) == len(items):
        raise HsiAeError(f"no Item can be searched; {left_out[0]['item']}: {left_out[0]['reason']}")
    features = [_feature(rank, hit) for rank, hit in enumerate(best, 1)]
    result = {"type": "FeatureCollection", "features": features, "left_out": left_out}
    if path is not None:
        with storage.staged(path, overwrite) as temporary:
            temporary.write_text(json.dumps(result, indent=1) + "\n")
    metrics = {"items": len(items), "left_out": len(left_out)}
    tracking.log_result("similar", {"count": count}, metrics, [path] if path else [])
    return result


def _named(name: Any, items: Sequence[Any]) -> Any:
    """The Item with this id among those searched, unless ``name`` is an Item itself."""
    if is_document(name):
        return name
    known = [item for item in items if isinstance(item, Document)]
    matching = [item for item in known if item.id == name]
    if len(matching) != 1:
        listed = ", ".join(item.id for item in known[:5]) + ", ..." * (len(known) > 5)
        raise HsiAeError(
            f"{len(matching)} Items have the id {name}; give the Item's path, or one of: {listed}"
        )
    return matching[0]


def _tasks(
    items: Sequence[Any], wanted: QuerySpectrum, sign: Signer, left_out: list[Json], progress: bool | None
) -> Iterator[tuple[Scene, Window, Query]]:
    """The chunks to search. Items that cannot be searched are added to ``left_out``."""
    with bar(len(items), "searching", "Item", progress) as shown:
        for item in items:
            try:
                product = open_product(item, sign=sign)
                codes, query = product.codes, wanted.query(product)
            except (HsiAeError, OSError) as error:
                name = item.href if isinstance(item, Unreadable) else item.id
                left_out.append({"item": storage.redact(name), "reason": storage.redact(error)})
            else:
                yield from ((codes, window, query) for window in codes.chunks(max_bytes=_CHUNK_BYTES))
            shown.update()


def _search(count: int, task: tuple[Scene, Window, Query]) -> list[_Hit]:
    codes = task[0]
    return [_Hit(*found, codes.name, codes.href, codes.meta) for found in nearest_in(*task, count)]


def _feature(rank: int, hit: _Hit) -> Json:
    outline, _ = footprint(hit.grid.window(Window(hit.column, hit.row, 1, 1)))
    point = None
    if outline is not None:
        rings = outline["coordinates"]
        ring = np.array(rings[0] if outline["type"] == "Polygon" else rings[0][0])
        point = {"type": "Point", "coordinates": ring[:-1].mean(axis=0).round(7).tolist()}
    place = {
        "item": hit.item,
        "href": hit.href and storage.redact(hit.href),
        "row": hit.row,
        "column": hit.column,
    }
    return {
        "type": "Feature",
        "geometry": point,
        "properties": {"rank": rank, **place, "distance": hit.distance},
    }
