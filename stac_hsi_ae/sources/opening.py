"""Opening one source as a Scene."""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.documents import PREFIX, Document, is_document, is_file_or_url
from stac_hsi_ae.catalog.fields import fields_of
from stac_hsi_ae.catalog.provenance import EXACT_KEY, PRODUCT_KEYS, has_layer
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.readers import open_file, refuse_array_options
from stac_hsi_ae.scene.selection import Bands, band_indices
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.sources.arrays import as_scene, is_array, is_dataset
from stac_hsi_ae.sources.finding import (
    FoundSource,
    document_in_folder,
    one_item,
    source_label,
)
from stac_hsi_ae.sources.item_assets import AssetLocator
from stac_hsi_ae.sources.item_scene import open_item
from stac_hsi_ae.sources.options import Signer, SourceOptions, StacSource, check_options
from stac_hsi_ae.sources.restored import with_inherited_error
from stac_hsi_ae.storage.hrefs import FileHref

if TYPE_CHECKING:
    from stac_hsi_ae.product.reader import Product


def open_scene(source: FoundSource, **options: Unpack[SourceOptions]) -> Scene:
    """Open one scene, to be read by window.

    Parameters
    ----------
    source : str, path-like, open file, ndarray, DataArray, Dataset, Scene, dict or pystac.Item
        The path or URL of a raster or a Zarr store, a raster that is open in binary mode, a folder of one-band
        files, an array as for ``as_scene``, a Scene, or a STAC Item as a path, a URL, a dictionary or a
        pystac object. An Item that ``encode`` wrote is decoded as it is read, and without its exact layer,
        which ``open_product`` applies.
    **options
        ``asset``, ``variable``, ``axes``, ``bands`` and ``sign``; see ``SourceOptions``. One of the first
        three is refused if the source has no use for it.

    Returns
    -------
    Scene
        Its ``meta`` describes it, and its ``read`` gives samples of shape (bands, rows, columns).

    Examples
    --------
    >>> import numpy as np
    >>> from rasterio.windows import Window
    >>> from stac_hsi_ae import open_scene
    >>> np.save("cube.npy", np.zeros((30, 40, 8), "int16"))
    >>> scene = open_scene("cube.npy", axes="row,column,band", bands="1-3")
    >>> scene.shape
    (3, 30, 40)
    >>> scene.read(Window(0, 0, width=10, height=5)).shape
    (3, 5, 10)
    """
    check_options(options, SourceOptions)
    return open_source(source, options, ignore_unused=False)


def open_source(
    source: FoundSource, options: SourceOptions, *, ignore_unused: bool, exact: bool | None = False
) -> Scene:
    """Do the work of ``open_scene``.

    With ``ignore_unused``, options that do not apply are not refused. ``exact`` is passed to ``open_product``.
    """
    sign = signer(options.get("sign"))
    variable, axes, bands = options.get("variable"), options.get("axes"), options.get("bands")
    checked: SourceOptions = {} if ignore_unused else options
    if isinstance(source, Scene):
        _refuse_unused(f"{source_label(source)} is an open Scene", checked)
        return _with_bands(source, bands)
    if is_array(source):
        _refuse_unused("the source is an array", {"asset": checked.get("asset")})
        variable = variable if is_dataset(source) else checked.get("variable")
        return _with_bands(as_scene(source, variable=variable, axes=axes), bands)
    if is_file_or_url(source):
        # Only once, since it may read an open file into memory.
        source = storage.href_of(source)  # type: ignore[arg-type]
    if is_document(source) or document_in_folder(source):
        item = one_item(source)
        if not item.is_product:
            return with_inherited_error(open_item(item, sign, options, ignore_unused=ignore_unused))
        _refuse_unused(f"Item {item.id} is a product of stac-hsi-ae", checked)
        return _with_bands(open_product(item, sign=sign, exact=exact), bands)
    if not isinstance(source, str):
        raise TypeError(f"a {type(source).__name__} is not a source that open_scene takes")
    _refuse_unused(f"{source_label(source)} is not a STAC Item", {"asset": checked.get("asset")})
    # An open file has its own credentials.
    href = source if isinstance(source, FileHref) else sign(source)
    scene = open_file(href, variable=variable, axes=axes, bands=bands, ignore_unused=ignore_unused)
    return with_inherited_error(scene)


def open_product(
    item: "StacSource | FoundSource", *, salvage: bool = False, sign: Signer = None, exact: bool | None = None
) -> "Product":
    """Open a product, which is a Scene that is decoded as it is read.

    Parameters
    ----------
    item : str, path-like, dict, Document or pystac.Item
        An Item that ``encode`` wrote, or a folder or Collection that holds just one.
    salvage : bool
        Whether damaged tiles are masked, rather than refused.
    sign : callable or str, optional
        As in ``SourceOptions``.
    exact : bool, optional
        Whether to apply the asset ``exact``, which gives back the source bit for bit. By default it is
        applied if the Item has one, and its file must then be readable. False never reads it, so pass that
        where only the codes, the metadata or the lossy values are needed. True refuses a lossy product
        without one.
    """
    # The codec is slow to import, and other sources do not need it.
    from stac_hsi_ae.product.reader import Product

    document = one_item(item)
    if not document.is_product:
        raise HsiAeError(f"{document.where} is not an Item written by stac-hsi-ae: it has no {PREFIX} fields")
    is_layered = has_layer(document.data)
    uses_layer = is_layered and exact is not False
    locator = AssetLocator(document, signer(sign))
    # Locating an asset may ask a server for it, which a layer in cold storage is spared.
    unused = EXACT_KEY if is_layered and not uses_layer else None
    locations = {key: locator.locate(key) for key in document.assets if key != unused}
    hrefs = {key: location.signed for key, location in locations.items()}
    product = Product(hrefs, document.id, href=document.href, salvage=salvage, exact=uses_layer)
    if not salvage:
        product.check_described(fields_of(document.data))
    if exact and not uses_layer and product.promised_bounds.any():
        raise HsiAeError(
            f"{document.id} is lossy and has no exact layer; encode its source with `keep_exact=True`, "
            "or pass `exact=False` to work with the lossy values"
        )
    # A web page among a product's assets is a file of its source, so the media types must not count.
    untyped = {key: asset | {"type": None} for key, asset in document.assets.items()}
    locator = AssetLocator(Document({"id": document.id, "assets": untyped}, document.href), signer(sign))
    companions, left_out = locator.locate_companions(PRODUCT_KEYS, locations["codes"].href)
    not_kept = [*product.not_kept, *(f"the asset {key}" for key in left_out)]
    # A time that the user gave, to ``encode`` or to ``edit``, is in the Item alone, as is one from a name.
    time, time_from = inherit.time(document)
    is_stated = time_from == "option" or (time_from == "source" and product.meta.datetime is None)
    meta = replace(product.meta, datetime=time) if time and is_stated else product.meta
    return product.replace(meta=meta, companion_files=companions, not_kept=not_kept)


def signer(sign: Signer) -> Callable[[str], str]:
    """Give the function that the ``sign`` option names. Without one, hrefs are requested as they are."""
    if sign is None:
        return _unsigned
    if not isinstance(sign, str):
        return sign
    try:
        return pkgutil.resolve_name(sign)
    except (ImportError, AttributeError, ValueError) as error:
        raise HsiAeError(f"`sign={sign!r}` names no function: {error}") from None


def _refuse_unused(source: str, options: SourceOptions) -> None:
    """Refuse any ``asset``, ``variable`` or ``axes`` for a source that is described as in "x is an array"."""
    if options.get("asset") is not None:
        raise HsiAeError(f"{source}; `asset` is only for an Item that describes a source")
    refuse_array_options(source, options.get("variable"), options.get("axes"))


def _unsigned(href: str) -> str:
    return href


def _with_bands(scene: Scene, bands: Bands | None) -> Scene:
    return scene if bands is None else Subset(scene, bands=band_indices(scene.meta, bands))
