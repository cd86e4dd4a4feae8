"""One search for the pixels that are nearest to a target. It holds a few numbers for each Item and tile."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.engine.spool import Spool
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.hits import Hit, SearchLog, pixel_centres
from stac_hsi_ae.maps.nearest import TILE_SUMMARY, Comparison, Neighbour, TileQueue
from stac_hsi_ae.maps.surveys import CodeChecker, survey_codes, survey_product
from stac_hsi_ae.maps.targets import Match, Target
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.progress import bar

# The bytes of codes that one task searches.
_CHUNK_BYTES = 4 << 20
# At least this many pixels are looked for, since fewer would say too little of where others may lie.
_LEAST_SOUGHT = 20
# The products that stay open. One that has decoded a tile holds megabytes of tables, so others are opened again.
_OPEN_PRODUCTS = 8
# A target must cover this share of a product's usable bands, or its distances would mean something else there.
_BAND_COVERAGE = 0.5

# A window to search, with the product if its spectra are to be decoded.
_Task = tuple[Comparison, Window, Product | None]


class _Searched(NamedTuple):
    """The place of an Item's ``Match`` in their list, that match's ``unit``, and whether its codes can guide."""

    place: int
    unit: float
    can_guide: bool


class Search:
    """One search of some Items, which are known by their indices. Those that fail on the way are left out.

    Attributes
    ----------
    log : SearchLog
        The Items that were left out, and the units that were assumed.
    searched : dict
        It has the index of each of the other Items.
    n_decoded : int
        The number of tiles that were decoded.
    """

    def __init__(
        self,
        items: Sequence[Document | Unreadable],
        opener: Callable[[Document | Unreadable], Product],
        target: Target,
        engine: Engine,
        progress: bool | None,
    ) -> None:
        self.log = SearchLog()
        self.searched: dict[int, _Searched] = {}
        self.n_decoded = 0
        self._items = items
        self._matches: Spool[Match] = Spool()
        self._product = lru_cache(_OPEN_PRODUCTS)(lambda index: opener(items[index]))
        self._comparison = lru_cache(_OPEN_PRODUCTS)(self._new_comparison)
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
        tiles = np.fromiter(
            itertools.chain.from_iterable(self._engine.map(_summarise, guiding)), TILE_SUMMARY
        )
        while True:
            self.log.refuse_if_all_left_out(len(self._items))
            n_left_out = len(self.log.left_out)
            best = self._decode_likely_tiles(TileQueue(tiles, len(self._items)), max(count, _LEAST_SOUGHT))
            if len(self.log.left_out) == n_left_out:
                return best
            # The hits of an Item that turned out to be damaged have displaced others, so the search starts again.
            tiles = tiles[np.isin(tiles["product"], list(self.searched))]

    def hits(self, neighbours: Sequence[Neighbour]) -> list[Hit]:
        """Name the neighbours, place them on Earth, and give their distances in physical units."""
        unit = max(each.unit for each in self.searched.values())
        hits = {}
        by_place = sorted(neighbours, key=lambda each: each.place)
        for index, group in itertools.groupby(by_place, key=lambda each: each.product):
            product, own = self._product(index), list(group)
            centres = pixel_centres(product, [(each.row, each.column) for each in own])
            for each, centre in zip(own, centres, strict=True):
                distance = each.distance**0.5 / unit
                hits[each.place] = Hit(product.name, product.href, each.row, each.column, distance, centre)
        return [hits[each.place] for each in neighbours]

    def _chunks(self, checker: CodeChecker | None) -> Iterator[tuple[Comparison, Window]]:
        """Open the Items one by one, and yield the chunks of their codes. Without a checker, all are trusted."""
        with bar(len(self._items), "searching codes", "Item", self._progress) as progress_bar:
            for index in range(len(self._items)):
                try:
                    self._admit(index, checker)
                    comparison = self._comparison(index)
                except (HsiAeError, OSError) as error:
                    self._leave_out(index, error)
                else:
                    yield from ((comparison, chunk) for chunk in comparison.chunks(_CHUNK_BYTES))
                progress_bar.update()

    def _admit(self, index: int, checker: CodeChecker | None) -> None:
        """Put the target into the terms of an Item, or raise the reason why that cannot be searched."""
        product = self._product(index)
        survey = survey_codes(product)
        can_guide = checker is None or checker.can_guide(product, survey)
        match = self._target.match(product.meta, survey if can_guide else survey_product(product.replace()))
        if len(match.bands) < _BAND_COVERAGE * len(survey.bands):
            raise HsiAeError(
                f"the target covers only {len(match.bands)} of its {len(survey.bands)} usable bands"
            )
        self.log.admit(product.name, match)
        self.searched[index] = _Searched(len(self._matches), match.unit, can_guide)
        self._matches.append(match)

    def _new_comparison(self, index: int) -> Comparison:
        place, _, can_guide = self.searched[index]
        return Comparison(index, self._product(index), self._matches[place], can_guide)

    def _leave_out(self, index: int, error: Exception) -> None:
        self.searched.pop(index, None)
        self.log.leave_out(self._items[index], error)

    def _decode_likely_tiles(self, queue: TileQueue, count: int) -> list[Neighbour]:
        """Decode the products whose codes are no guide, and then the others' tiles round by round."""
        unguided = [(index, None) for index, each in self.searched.items() if not each.can_guide]
        with bar(None, "decoding", "tile", self._progress) as progress_bar:
            best = self._nearest_of([], self._decoding(unguided, progress_bar.update), count)
            while first := next(tiles := queue.next_round(best, count), None):
                tasks = self._decoding(itertools.chain([first], tiles), progress_bar.update)
                best = self._nearest_of(best, tasks, count)
        return best

    def _decoding(
        self, tiles: Iterable[tuple[int, Window | None]], on_taken: Callable[[], object]
    ) -> Iterator[_Task]:
        """Yield the tasks that decode some tiles of some products. None stands for all tiles of one."""
        for index, window in tiles:
            if index not in self.searched:
                continue
            try:
                comparison, product = self._comparison(index), self._product(index)
            except (HsiAeError, OSError) as error:  # It has changed since it was first opened.
                self._leave_out(index, error)
                continue
            for each in [tile for _, tile in product.tiling] if window is None else [window]:
                self.n_decoded += 1
                on_taken()
                yield comparison, each, product

    def _nearest_of(self, best: list[Neighbour], tasks: Iterator[_Task], count: int) -> list[Neighbour]:
        """Merge the nearest pixels of each task's window into the best so far."""
        for index, found in self._engine.map(partial(_nearest, count), tasks):
            if not isinstance(found, Exception):
                best = heapq.nsmallest(count, best + found)
            elif index in self.searched:
                self._leave_out(index, found)
        return best


def _summarise(task: tuple[Comparison, Window]) -> np.ndarray:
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
