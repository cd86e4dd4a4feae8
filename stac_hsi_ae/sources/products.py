"""The products of an archive or a search, as their Items describe them, for work across all of them."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias, TypedDict

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.documents import Document, Json, read_document
from stac_hsi_ae.catalog.fields import bands_of
from stac_hsi_ae.catalog.matching import time_range
from stac_hsi_ae.catalog.search import SearchOptions, is_item_search
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.bands import compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.gather import Cache
from stac_hsi_ae.scene.geolocation import Geolocation, MapGrid, geolocation, longitudes_near
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.selection import Bands, Wavelengths, band_indices
from stac_hsi_ae.sources.archives import IdChoice, search_items
from stac_hsi_ae.sources.finding import as_list, source_label
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, StacSource, check_options

if TYPE_CHECKING:
    import pystac_client

# A folder, a URL, a Collection, an Item, an API or a search, or several of these, such as an ItemCollection.
Archives: TypeAlias = "StacSource | Iterable[StacSource] | pystac_client.ItemSearch"
Moment: TypeAlias = str | date | np.datetime64 | None

# The products that stay open. Each holds its last few tiles, and a swath also its pixels' positions.
_OPEN_PRODUCTS = 8
# The degrees of latitude up to which a swath's box, which comes from a few control points, is nearly right.
_LARGEST_TRUSTED_BOX = 5
# The different lists of bands that products share: those of a few sensors, each with a few calibrations.
_SHARED_BANDS = 16
_COMPRESSION_LEVEL = 1  # zlib's fastest


class ArchiveOptions(TypedDict, total=False):
    """The keyword arguments that choose among an archive's products, and say how to read them.

    Attributes
    ----------
    time : str, datetime or a pair of them
        A time or a range of times, such as ``"2024-06"`` or ``"2024-01-01/.."``.
    ids : str or list of str
        The ids of the Items to take.
    collection : str or list of str
        The ids of the Collections that an API is to search.
    filter : str or dict
        A CQL2 expression on the Items' properties, such as ``"eo:cloud_cover < 10"``.
    bands : int, list of int or str
        The bands to take, counted from 1, such as ``"1-5,7"``.
    wavelengths : float, list of float or str
        The bands to take by their wavelengths in nm or µm, such as ``"450-900,2200"``.
    exact : bool
        Whether to read the exact layers. By default those are read that exist, and True refuses a lossy
        product without one.
    sign : callable or str
        A function that turns an href into the one to request, or its name as ``"module:function"``.
    """

    time: Moment | Sequence[Moment]
    ids: str | Sequence[str] | None
    collection: str | Sequence[str] | None
    filter: str | Json | None
    bands: Bands | None
    wavelengths: Wavelengths | None
    exact: bool | None
    sign: Signer


class ListedProduct(Scene):
    """A product whose metadata comes from its Item. Its assets are opened only when they are needed.

    ``meta`` has the size, the type, the grid and the bands' wavelengths and units. The scales and the nodata
    value are those of the product that `open` gives.

    Attributes
    ----------
    box : list of 4 floats or None
        The Item's west, south, east and north, in degrees.
    time : datetime
        The Item's time, in UTC.
    """

    def __init__(self, item: Document, options: ArchiveOptions, opened: Cache) -> None:
        # An array keeps one of these for each scene, and parsed JSON takes ten times the memory.
        properties = {key: value for key, value in item.properties.items() if key != "bands"}
        short = Document(item.data | {"properties": properties}, item.href)
        self._packed_item = zlib.compress(pickle.dumps(short), _COMPRESSION_LEVEL)
        self._options = options
        self._opened = opened
        time, _ = inherit.time(item)
        if not item.is_product or time is None:
            raise HsiAeError(
                f"Item {item.id} is not a product of stac-hsi-ae; choose others with `collection` or `ids`"
            )
        self.time = time
        _, self.box = inherit.footprint(item)
        self.files = [item.asset_href("residual")] if "residual" in item.assets else []
        super().__init__(_described(item) or self.open()[0].meta, item.id, item.href)

    def open(self) -> tuple[Scene, Geolocation | None]:
        """Give the product, and its geolocation if it is a swath."""

        def open_both() -> tuple[Scene, Geolocation | None]:
            item = pickle.loads(zlib.decompress(self._packed_item))
            product = open_product(item, sign=self._options.get("sign"), exact=self._options.get("exact"))
            return product, geolocation(product)

        return self._opened.get(self._packed_item, open_both)

    def grid(self) -> MapGrid | None:
        """Give the product's own grid or that of its lookup table, or None if it is not on the map."""
        meta = self.meta
        if meta.transform is not None:
            is_on_map = meta.crs and not meta.transform.is_degenerate
            return MapGrid(meta.crs, meta.transform, meta.height, meta.width) if is_on_map else None
        _, located = self.open()
        return located.grid if located else None

    def chosen_bands(self) -> list[int]:
        """List the indices of the bands that ``bands`` or ``wavelengths`` takes."""
        try:
            chosen = band_indices(self.meta, self._options.get("bands"), self._options.get("wavelengths"))
        except HsiAeError as error:
            raise HsiAeError(f"Item {self.name}: {error}") from None
        return list(dict.fromkeys(self.checked_bands(chosen)))

    def may_touch(self, boxes: np.ndarray) -> np.ndarray:
        """Tell by the Item alone which of these (west, south, east, north), in degrees, may touch it."""
        return _may_touch(self.box, boxes)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        return self.open()[0].read(window, bands)


def find_products(
    archive: Archives, options: ArchiveOptions, box: Sequence[float] | None
) -> list[ListedProduct]:
    """List the products that the options choose, by time and then by id.

    ``box`` is (west, south, east, north) in degrees. As in an API's search, an Item without a place is in no box.
    """
    items = chosen_items(archive, options, box)
    if box is not None:
        boxes = np.array([box])
        items = (
            item for item in items if item.data.get("bbox") and _may_touch(inherit.footprint(item)[1], boxes)
        )
    products = listed_products(items, options)
    return sorted(products, key=lambda product: (product.time, product.name))


def listed_products(items: Iterable[Document], options: ArchiveOptions) -> Iterator[ListedProduct]:
    """Yield the products of some Items, of which only a few stay open at a time."""
    opened = Cache(_OPEN_PRODUCTS)
    return (ListedProduct(item, options, opened) for item in items)


def chosen_items(
    archive: Archives, options: ArchiveOptions, box: Sequence[float] | None
) -> Iterator[Document]:
    """Yield the Items that the options choose, each once. ``box`` only narrows the search of an API."""
    check_options(options, ArchiveOptions)
    search = SearchOptions(collection=options.get("collection"), filter=options.get("filter"), bbox=box)
    time = None
    if options.get("time") is not None:
        text = search["time"] = _as_text(options["time"])
        time = time_range(text)
    sources = as_list(archive)
    wanted = IdChoice(options.get("ids") or ())
    found = (item for source in sources for item in search_items(source, search))
    name = source_label(sources[0]) if len(sources) == 1 and not is_item_search(archive) else "the archive"
    items = map(read_document, filter(wanted.takes, found))
    seen = set()
    for item in items:
        moment, _ = inherit.time(item)
        # A range that is given in whole seconds holds all of its last one.
        if not (time and moment) or (time[0] <= moment and moment.replace(microsecond=0) <= time[1]):
            identity = item.id, "residual" in item.assets and item.asset_href("residual")
            if identity not in seen:
                seen.add(identity)
                yield item
    wanted.refuse_unknown(name)
    if not seen:
        raise HsiAeError(f"{name} has no Items{' at that `time`' if time else ''}")


def common_bands(products: Sequence[ListedProduct]) -> Metadata:
    """Describe the chosen bands by those of the first product, and refuse products that have others."""
    kinds: dict[int, ListedProduct] = {}  # Products with equal bands mostly share one tuple of them.
    for each in products:
        kinds.setdefault(id(each.meta.bands), each)
    chosen = (each.replace(meta=each.meta.window(bands=each.chosen_bands())) for each in kinds.values())
    first = next(chosen)
    for other in chosen:
        try:
            compare_bands(first.name, first.shape[0], wavelengths_of(first), other)
            for own, its in zip(first.meta.bands, other.meta.bands, strict=True):
                if own.unit and its.unit and own.unit != its.unit:
                    raise HsiAeError(f"{first.name} is in {own.unit} but {other.name} in {its.unit}")
        except HsiAeError as error:
            raise HsiAeError(
                f"the scenes have different bands: {error}; choose scenes of one kind with `ids`, `time` or an "
                "API's `collection`, or the bands that all have with `wavelengths`"
            ) from None
    return replace(first.meta, dtype=np.result_type(np.float32, *{each.meta.dtype for each in products}))


def _described(item: Document) -> Metadata | None:
    """Read the size, the bands and any grid from an Item, or give None if an API has left them out."""
    try:
        height, width = item.properties["proj:shape"]
        listed = bands_of(item.data)
        bands = _bands(
            tuple(
                (band.get("eo:center_wavelength"), band.get("eo:full_width_half_max"), band.get("unit"))
                for band in listed
            )
        )
        crs, transform = inherit.grid(item, "residual", height, width)
        return Metadata(height, width, listed[0]["data_type"], bands, crs=crs, transform=transform)
    except (KeyError, IndexError, AttributeError, TypeError, ValueError):
        return None


@lru_cache(_SHARED_BANDS)
def _bands(fields: tuple[tuple[float | None, float | None, str | None], ...]) -> tuple[Band, ...]:
    return tuple(Band(wavelength=wavelength, fwhm=fwhm, unit=unit) for wavelength, fwhm, unit in fields)


def _may_touch(box: list[float] | None, boxes: np.ndarray) -> np.ndarray:
    if box is None or box[3] - box[1] > _LARGEST_TRUSTED_BOX:
        return np.ones(len(boxes), bool)
    middle, half = _middles_and_halves(np.array([box]))
    middles, halves = _middles_and_halves(boxes)
    middles[:, 0] = longitudes_near(middles[:, 0], middle[0, 0])
    # The Item's box counts twice as large as it is, since a swath's may miss some of its pixels.
    return (np.abs(middles - middle) <= halves + 2 * half).all(axis=1)


def _middles_and_halves(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the middles and half the sizes of boxes in degrees, whose west may be beyond their east."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    sizes[:, 0] += np.where(sizes[:, 0] < 0, 360, 0)
    return boxes[:, :2] + sizes / 2, sizes / 2


def _as_text(time: Moment | Sequence[Moment]) -> str:
    if isinstance(time, list | tuple):
        return "/".join(map(_as_text, time))
    return time.isoformat() if isinstance(time, date) else str(time or "..")
