"""What a product is, read from its assets."""

from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.product.reader import NEEDED
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer


def info(item: Any, *, sign: Signer = None) -> dict[str, Any]:
    """The scene's shape and grid, the promised and the measured error, and the bytes of each asset.

    The keys beside those of the scene are the Item's ``hsi_ae:`` fields without their prefix. No tile is read.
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
