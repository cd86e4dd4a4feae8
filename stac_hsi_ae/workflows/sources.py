"""From whatever a user names as a source to Scenes."""

import os
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stac_hsi_ae.catalog.documents import Document, is_document, read_document
from stac_hsi_ae.catalog.search import Search, find_items
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import ArrayScene, Scene
from stac_hsi_ae.scene.readers import open_file

if TYPE_CHECKING:
    from stac_hsi_ae.workflows.product import Product

Signer = Callable[[str], str] | str | None


def open_scene(
    source: Any,
    *,
    asset: str | Sequence[str] | None = None,
    variable: str | None = None,
    axes: str | None = None,
    bands: Any = None,
    sign: Signer = None,
) -> Scene:
    """Open one scene, to be read by window.

    ``source`` is a raster file, a folder of one-band files, a (band, row, column) array, a Scene, or a
    STAC Item as a path, URL, dictionary or pystac object. One of our own Items is decoded as it is read.

    ``asset`` names the Item's cube, or its one-band assets. ``variable`` and ``axes`` pick and orient an
    array of an HDF5, netCDF, .mat or .npy file, and ``bands`` picks the files of a folder. ``sign`` turns an
    href into the one to request: a function, or its name as ``"module:function"``.
    """
    if isinstance(source, Scene):
        return source
    if isinstance(source, np.ndarray):
        return ArrayScene(source)
    if not is_document(source) and not _item_in(source):
        return open_file(signer(sign)(os.fspath(source)), variable=variable, axes=axes, bands=bands)
    item = _one_item(source)
    if item.is_product:
        return open_product(item, sign=sign)
    from stac_hsi_ae.workflows.item_scene import open_item

    return open_item(item, signer(sign), asset=asset, variable=variable, axes=axes, bands=bands)


def open_product(item: Any, *, salvage: bool = False, sign: Signer = None) -> "Product":
    """Open one of our own Items, or a folder or Collection that holds just one."""
    from stac_hsi_ae.workflows.product import Product

    item = _one_item(item)
    if not item.is_product:
        raise HsiAeError(f"{item.where} is not an Item written by stac-hsi-ae: it has no hsi_ae: fields")
    hrefs = {key: signer(sign)(item.asset_href(key)) for key in item.assets}
    return Product(hrefs, item.id, href=item.href, salvage=salvage)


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
    return [found for source in as_list(sources) for found in _expand(source, search)]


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
        raise HsiAeError(f"--sign {sign} names no function: {error}") from None


def _item_in(source: Any) -> Path | None:
    """The STAC document that a local folder stands for."""
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
        return None
    folder = Path(os.path.abspath(source))
    names = ("collection.json", "catalog.json", *([f"{folder.name}.json"] * any(folder.glob("residual*"))))
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _one_item(source: Any) -> Document:
    document = read_document(_item_in(source) or source)
    items = [document] if document.is_item else find_items(document, Search(max_items=2))
    if len(items) > 1:
        raise HsiAeError(f"{document.where} holds several Items; name one, such as {items[0].where}")
    return items[0]


def _expand(source: Any, search: Search) -> list[Any]:
    if isinstance(source, Scene | np.ndarray):
        return [source]
    source = _item_in(source) or source
    if is_document(source):
        if hasattr(source, "get_items") and source.get_self_href() is None:
            return list(source.get_items(recursive=True))
        return list(find_items(read_document(source), search))
    if search.narrows:
        raise HsiAeError(f"{source} is not a STAC API, so it cannot be searched")
    return [source]
