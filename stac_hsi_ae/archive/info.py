"""What a product is, read from its assets."""

from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.product.reader import NEEDED
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, StacSource


def info(item: StacSource, *, sign: Signer = None) -> dict[str, Any]:
    """Describe a product from its assets, without decoding a tile.

    Parameters
    ----------
    item : str, path-like, dict or pystac.Item
        The product's Item, or a folder or Collection that holds just one.
    sign : callable or str, optional
        A function that turns an href into the one to request, or its name as ``"module:function"``.

    Returns
    -------
    dict
        Plain JSON. ``id``, ``bands``, ``height``, ``width``, ``dtype``, ``nodata``, ``crs`` and
        ``wavelengths`` (the range, in µm) describe the scene, and ``assets`` gives the bytes of each asset
        that decoding reads. The other keys are the Item's ``hsi_ae:`` fields without their prefix, such as
        ``mode``, ``max_error``, ``measured_rmse`` and ``ratio``.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import encode, info
    >>> cube = np.random.default_rng(0).integers(1000, size=(8, 20, 30), dtype=np.int16)
    >>> about = info(encode(cube, "archive", max_error=5).items[0])
    >>> about["bands"], about["mode"], about["max_error"]
    (8, 'max-error', 5.0)
    """
    product = open_product(item, sign=sign)
    meta, wavelengths = product.meta, product.meta.wavelengths
    return {
        "id": product.name,
        "bands": len(meta.bands),
        "height": meta.height,
        "width": meta.width,
        "dtype": meta.dtype.name,
        "nodata": None if meta.nodata is None else f"{meta.nodata:.17g}",
        "crs": meta.crs.to_string() if meta.crs else None,
        "wavelengths": None if wavelengths is None else [float(wavelengths.min()), float(wavelengths.max())],
        **product.fields,
        "assets": {key: storage.size(product.hrefs[key]) for key in NEEDED},
    }
