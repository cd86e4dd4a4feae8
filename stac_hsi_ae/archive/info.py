"""What an archive holds, and what a single product is."""

from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.archive.summary import Summariser, layer_bytes
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.catalog.provenance import has_layer
from stac_hsi_ae.sources.archives import one_or_many_items
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, StacSource


def info(item: StacSource, *, sign: Signer = None) -> dict[str, Any]:
    """Sum up an archive from its Items, or describe a single product, without decoding a tile.

    Parameters
    ----------
    item : str, path-like, dict or pystac object
        An archive, as its folder or its Collection, or the Item of one product.
    sign : callable or str, optional
        A function that turns an href into the one to request, or its name as ``"module:function"``.

    Returns
    -------
    dict
        Plain JSON with the keys of ``ArchiveSummary``, such as ``scenes``, ``source_bytes`` and
        ``archive_bytes``.

        Where there is just one product, its assets are read too, and there are more keys. ``id``, ``bands``,
        ``height``, ``width``, ``dtype``, ``nodata``, ``crs`` and ``wavelengths`` (the range, in µm) describe
        the scene, and ``assets`` gives the bytes of each asset that decoding reads. The others are the
        Item's ``hsi_ae:`` fields without their prefix, such as ``mode``, ``max_error``, ``measured_rmse``
        and ``ratio``. They describe the product without any exact layer, which is never read.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import encode, info
    >>> cube = np.random.default_rng(0).integers(1000, size=(8, 20, 30), dtype=np.int16)
    >>> about = info(encode(cube, "archive", max_error=5).items[0])
    >>> about["bands"], about["mode"], about["max_error"]
    (8, 'max-error', 5.0)
    >>> _ = encode(cube + 1, "archive", lossless=True)
    >>> info("archive")["modes"]
    {'max-error': 1, 'lossless': 1}
    """
    only, items = one_or_many_items(item)
    described = {} if only is None else _describe_product(only, sign)
    summariser = Summariser(item)
    for each in items:
        summariser.add(each)
    return described | dict(summariser.summary())


def _describe_product(item: Document, sign: Signer) -> dict[str, Any]:
    # The codec is slow to import, and a summary does not need it.
    from stac_hsi_ae.product.reader import NEEDED

    product = open_product(item, sign=sign, exact=False)
    meta, wavelengths = product.meta, product.meta.wavelengths
    return {
        "id": product.name,
        "datetime": item.properties.get("datetime"),
        "bands": len(meta.bands),
        "height": meta.height,
        "width": meta.width,
        "dtype": meta.dtype.name,
        "nodata": None if meta.nodata is None else f"{meta.nodata:.17g}",
        "crs": meta.crs.to_string() if meta.crs else None,
        "wavelengths": None if wavelengths is None else [float(wavelengths.min()), float(wavelengths.max())],
        **product.fields,
        **({"exact_size": layer_bytes(item)} if has_layer(item.data) else {}),
        "assets": {key: storage.size(product.hrefs[key]) for key in NEEDED},
    }
