"""From whatever a user names as a source to Scenes."""

import logging
import os
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import source_assets as assets
from stac_hsi_ae.catalog.documents import (
    PREFIX,
    RASTER_SUFFIXES,
    Document,
    Unreadable,
    is_document,
    read_document,
)
from stac_hsi_ae.catalog.provenance import PRODUCT_KEYS
from stac_hsi_ae.catalog.search import Search, find_items
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import ArrayScene, Scene, Subset
from stac_hsi_ae.scene.formats.axes import BAND_LAST, band_first, parse_axes, shown_axes
from stac_hsi_ae.scene.readers import list_scenes, open_file
from stac_hsi_ae.scene.selection import Bands, band_indices
from stac_hsi_ae.sources.options import Signer

if TYPE_CHECKING:
    from stac_hsi_ae.product.reader import Product

_log = logging.getLogger(__name__)


def open_scene(
    source: Any,
    *,
    asset: str | Sequence[str] | None = None,
    variable: str | None = None,
    axes: str | None = None,
    bands: Bands | None = None,
    sign: Signer = None,
) -> Scene:
    """Open one scene, to be read by window.

    ``source`` is a raster file, a folder of one-band files, a (band, row, column) array, a Scene, or a
    STAC Item as a path, URL, dictionary or pystac object. One of our own Items is decoded as it is read.

    ``asset`` names the Item's cube, or its one-band assets. ``variable`` and ``axes`` pick and orient an
    array of an HDF5, netCDF, .mat or .npy file, and ``bands``, counted from 1, picks bands. ``sign`` turns an
    href into the one to request: a function, or its name as ``"module:function"``.
    """
    if isinstance(source, Scene):
        return _with_bands(source, bands)
    if isinstance(source, np.ndarray):
        if axes is not None:
            order, shape = parse_axes(axes, source.shape)
            source = source.reshape(shape).transpose(band_first(order))
        elif source.ndim == 3 and shown_axes(np.asarray(source)) == BAND_LAST:
            _log.warning(
                'an array is read as (band, row, column), but this one looks like axes="row,column,band"'
            )
        return _with_bands(ArrayScene(source), bands)
    if not is_document(source) and not _item_in(source):
        return open_file(signer(sign)(os.fspath(source)), variable=variable, axes=axes, bands=bands)
    item = one_item(source)
    if item.is_product:
        return _with_bands(open_product(item, sign=sign), bands)
    from stac_hsi_ae.sources.item_scene import open_item

    return open_item(item, signer(sign), asset=asset, variable=variable, axes=axes, bands=bands)


def open_product(item: Any, *, salvage: bool = False, sign: Signer = None) -> "Product":
    """Open one of our own Items, or a folder or Collection that holds just one."""
    from stac_hsi_ae.product.reader import Product

    item = one_item(item)
    if not item.is_product:
        raise HsiAeError(f"{item.where} is not an Item written by stac-hsi-ae: it has no hsi_ae: fields")
    hrefs = {key: signer(sign)(item.asset_href(key)) for key in item.assets}
    product = Product(hrefs, item.id, href=item.href, salvage=salvage)
    if not salvage:
        product.check_described({name.removeprefix(PREFIX): value for name, value in item.properties.items()})
    companions, others = assets.companions(item, [key for key in PRODUCT_KEYS if key in hrefs])
    product.companion_files = {key: hrefs[key] for key in companions}
    product.not_kept = [*product.not_kept, *(f"the asset {key}" for key in others)]
    return product


def source_label(source: Any) -> str:
    """How messages name a source, with no credential in it."""
    if isinstance(source, Document):
        return source.where if source.href else f"Item {source.id}"
    if isinstance(source, Unreadable):
        return storage.redact(source.href)
    if isinstance(source, Scene):
        return storage.redact(source.href or source.name)
    return storage.redact(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the array"


def find_sources(
    sources: Any,
    *,
    collection: str | Sequence[str] | None = None,
    bbox: Sequence[float] | None = None,
    time: str | None = None,
    filter: str | dict[str, Any] | None = None,
    max_items: int | None = None,
) -> list[Any]:
    """Expand folders of scenes, catalogues, Collections and API searches to what ``open_scene`` takes."""
    search = Search(collection, bbox, time, filter, max_items)
    given, found = as_list(sources), []
    if not given:
        raise HsiAeError("there are no sources")
    for source in given:
        try:
            found += _expand(source, search)
        except (HsiAeError, OSError) as error:
            if len(given) == 1:
                raise
            found.append(
                Unreadable(str(source) if isinstance(source, str | os.PathLike) else "an Item", error)
            )
    return found


def as_list(sources: Any) -> list[Any]:
    if hasattr(sources, "items_as_dicts"):
        return list(sources.items_as_dicts())
    single = isinstance(sources, str | dict | np.ndarray | Scene) or not isinstance(sources, Iterable)
    return [sources] if single else list(sources)


def signer(sign: Signer) -> Callable[[str], str]:
    if not isinstance(sign, str):
        return sign or str
    try:
        return pkgutil.resolve_name(sign)
    except (ImportError, AttributeError, ValueError) as error:
        raise HsiAeError(f"`sign={sign!r}` names no function: {error}") from None


def _with_bands(scene: Scene, bands: Bands | None) -> Scene:
    return scene if bands is None else Subset(scene, bands=band_indices(scene.meta, bands))


def _item_in(source: Any) -> Path | None:
    """The STAC document that a local folder stands for."""
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
        return None
    folder = Path(os.path.abspath(source))
    names = ("collection.json", "catalog.json", *([f"{folder.name}.json"] * any(folder.glob("residual*"))))
    return next((folder / name for name in names if (folder / name).is_file()), None)


def one_item(source: Any) -> Document:
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    if is_file and Path(source).suffix.lower() in {*RASTER_SUFFIXES, ".hdr", ".hsr"}:
        raise HsiAeError(f"{source} is not an Item; name the .json file or the folder that encode wrote")
    document = read_document(_item_in(source) or source)
    items = [document] if document.is_item else find_items(document, Search(max_items=2))
    first = read_document(items[0])
    if len(items) > 1:
        raise HsiAeError(f"{document.where} holds several Items; name one, such as {first.where}")
    return first


def _expand(source: Any, search: Search) -> list[Any]:
    if isinstance(source, Scene | np.ndarray):
        return [source]
    source = _item_in(source) or source
    if is_document(source):
        if hasattr(source, "get_items") and not search.narrows:  # a pystac catalogue, perhaps never saved
            return list(map(read_document, islice(source.get_items(recursive=True), search.max_items)))
        return list(find_items(read_document(source), search))
    if search.narrows:
        raise HsiAeError(f"{storage.redact(source)} is not a STAC API, so it cannot be searched")
    scenes = list_scenes(source) if os.path.isdir(source) else []
    return scenes if len(scenes) > 1 else [source]
