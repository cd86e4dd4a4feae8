"""A product back to a raster or an array."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window, intersect

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.vrt import write_vrt
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.selection import Bands, Wavelengths, band_indices, pixel_window
from stac_hsi_ae.scene.writers import output_files, read_scene, write_scene
from stac_hsi_ae.sources.opening import one_item, open_product, signer
from stac_hsi_ae.sources.options import Signer
from stac_hsi_ae.sources.originals import protect

_LISTED = 10
_log = logging.getLogger(__name__)


def decode(
    item: Any,
    output: storage.Href | None = None,
    *,
    bands: Bands | None = None,
    wavelengths: Wavelengths | None = None,
    window: Window | Sequence[int] | None = None,
    bbox: Sequence[float] | None = None,
    bbox_crs: str | None = None,
    salvage: bool = False,
    overwrite: bool = False,
    sign: Signer = None,
    progress: bool | None = None,
) -> Path | np.ndarray:
    """Decode one of our Items to a file, whose path is returned, or to a (band, row, column) array.

    The suffix of ``output`` picks the format: .tif, ENVI (.img, .hdr, .bil and the like), .npy, or .vrt for
    an approximate view of the codes. Values are in the source's stored units.

    ``bands`` are counted from 1, as in ``[29, 20, 12]`` or ``"1-5,7"``. ``wavelengths`` are values or ranges
    in nm or µm, as in ``"450-900,2200"``. ``window`` is (column, row, width, height). ``bbox`` is (west,
    south, east, north), in the scene's CRS or in ``bbox_crs``.

    Damage raises a DamagedError. With ``salvage``, damaged tiles are masked and logged instead, and an array
    is returned as a masked array.
    """
    document = one_item(item)
    product = open_product(document, salvage=salvage, sign=sign)
    chosen = band_indices(product.meta, bands, wavelengths)
    area = product.checked_window(pixel_window(product.meta, window, bbox, bbox_crs))
    if output is not None:
        output = storage.local_path(output)
        protect(output_files(output), document, product)
        if output.suffix.lower() == ".vrt":
            if salvage:
                raise HsiAeError(
                    "a .vrt reads the codes as they are, so it cannot be combined with `salvage=True`"
                )
            return write_vrt(
                product, signer(sign)(document.asset_href("codes")), output, area, chosen, overwrite
            )
    if area == product.checked_window(None) and not salvage:
        product.check_assets()
    result: Path | np.ndarray
    with bar(area.height * area.width, "decoding", "pixel", progress) as shown:
        if output is None:
            result = read_scene(product, window=area, bands=chosen, advance=shown.update, masked=salvage)
        else:
            result = write_scene(
                product, output, window=area, bands=chosen, overwrite=overwrite, advance=shown.update
            )
    _report_lost(
        product.name, [lost.intersection(area) for lost in product.lost if intersect(lost, area)], area
    )
    return result


def _report_lost(name: str, lost: list[Window], area: Window) -> None:
    if not lost:
        return
    lost.sort(key=lambda window: (window.row_off, window.col_off))
    places = [
        "rows {}:{}, columns {}:{}".format(*rows, *columns) for rows, columns in map(Window.toranges, lost)
    ]
    _log.warning(
        "%s: %d damaged %s masked, %.1f%% of the pixels: %s",
        name,
        len(lost),
        "tile is" if len(lost) == 1 else "tiles are",
        100 * sum(window.height * window.width for window in lost) / (area.height * area.width),
        "; ".join(places[:_LISTED]) + "; ..." * (len(places) > _LISTED),
    )
