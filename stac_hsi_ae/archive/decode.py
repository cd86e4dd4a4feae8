"""A product back to a raster or an array."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, Unpack, overload

import numpy as np
from rasterio.windows import Window, intersect

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.product.vrt import NOTE, write_vrt
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.discovery.names import described_by
from stac_hsi_ae.scene.selection import Bands, Wavelengths, band_indices, pixel_window
from stac_hsi_ae.scene.writers import header_name, read_scene, samples_name, side_file_names, write_scene
from stac_hsi_ae.sources.finding import one_item
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, StacSource
from stac_hsi_ae.sources.outputs import Input, Output, is_among

# A warning names this many damaged tiles, so that it stays readable.
_MOST_TILES_LISTED = 10

_log = logging.getLogger(__name__)


class _DecodeOptions(TypedDict, total=False):
    """The keywords of ``decode``, for the overloads that tell type checkers what it returns."""

    bands: Bands | None
    wavelengths: Wavelengths | None
    window: Window | Sequence[int] | None
    bbox: Sequence[float] | None
    bbox_crs: str | None
    salvage: bool
    overwrite: bool
    sign: Signer
    progress: bool | None


@overload
def decode(item: StacSource, output: None = None, **options: Unpack[_DecodeOptions]) -> np.ndarray: ...
@overload
def decode(item: StacSource, output: storage.Href, **options: Unpack[_DecodeOptions]) -> Path | str: ...
def decode(
    item: StacSource,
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
) -> np.ndarray | Path | str:
    """Decode a product, or a part of it, to an array or a file.

    Parameters
    ----------
    item : str, path-like, dict or pystac.Item
        The product's Item, or a folder or Collection that holds just one.
    output : str or path-like, optional
        The path or URL to write. The suffix picks the format: .tif, ENVI (.img, .hdr, .bil and the like),
        .npy, or .vrt for an approximate view of the codes. Without it, an array is returned.
    bands : int, list of int or str, optional
        The bands to take, counted from 1, such as ``[29, 20, 12]`` or ``"1-5,7"``.
    wavelengths : float, list of float or str, optional
        The bands to take, as values or ranges in nm or µm, such as ``"450-900,2200"``.
    window : Window or sequence of 4 ints, optional
        The pixels to take, as (column, row, width, height).
    bbox : sequence of 4 floats, optional
        Take the pixels that touch this box, given as (west, south, east, north).
    bbox_crs : str, optional
        The CRS of ``bbox``, by default that of the scene.
    salvage : bool, default=False
        Mask and log damaged tiles, and decode the rest. An array is then a masked array.
    overwrite : bool, default=False
        Replace an existing file, unless it belongs to an archive or to a source.
    sign : callable or str, optional
        A function that turns an href into the one to request, or its name as ``"module:function"``.
    progress : bool, optional
        Whether to show a progress bar. By default it shows on a terminal.

    Returns
    -------
    ndarray of shape (n_bands, n_rows, n_columns), Path or str
        The samples in the source's type and stored units, or the path or URL of the file that holds them.

    Raises
    ------
    DamagedError
        If an asset is missing or is not what was written.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import decode, encode
    >>> cube = np.random.default_rng(0).integers(1000, size=(8, 20, 30), dtype=np.int16)
    >>> item = encode(cube, "archive", lossless=True).items[0]
    >>> np.array_equal(decode(item), cube)
    True
    >>> decode(item, bands=[3, 2, 1], window=(0, 0, 10, 5)).shape
    (3, 5, 10)
    >>> print(decode(item, "restored.tif"))
    restored.tif
    """
    document = one_item(item)
    product = open_product(document, salvage=salvage, sign=sign)
    chosen_bands = band_indices(product.meta, bands, wavelengths)
    area = product.checked_window(pixel_window(product.meta, window, bbox, bbox_crs))

    if output is not None and storage.file_name(output).lower().endswith(".vrt"):
        if salvage:
            raise HsiAeError(
                "a .vrt reads the codes as they are, so it cannot be combined with `salvage=True`"
            )
        view = Output(output, overwrite, [document, product])
        with view.staged() as path:
            write_vrt(product, path, view.href, area, chosen_bands)
        _log.warning("%s is %s", storage.redact(view.href), NOTE)
        return view.href

    raster = None if output is None else _raster_output(output, overwrite, [document, product])
    if area == product.checked_window(None) and not salvage:
        product.check_assets()
    result: np.ndarray | Path | str
    with bar(area.height * area.width, "decoding", "pixel", progress) as shown:
        if raster is None:
            result = read_scene(
                product, window=area, bands=chosen_bands, on_progress=shown.update, masked=salvage
            )
        else:
            with raster.staged() as path:
                write_scene(product, path, window=area, bands=chosen_bands, on_progress=shown.update)
            result = raster.href
    _warn_of_lost_tiles(product, area)
    return result


def _raster_output(href: storage.Href, overwrite: bool, inputs: list[Input]) -> Output:
    """Guard a raster with its header and sidecars."""
    name = samples_name(storage.file_name(href))
    output = Output(storage.sibling(href, name), overwrite, inputs, side_file_names(name))
    # x.img and x.bil would share x.hdr, and a new header would make the other file unreadable.
    header = header_name(name)
    if header and storage.exists(output.sibling(header)):
        for file in described_by(output.sibling(header)):
            if not is_among(file, [output.href]):
                raise HsiAeError(
                    f"{storage.redact(output.sibling(header))} is the header of {storage.file_name(file)}; "
                    "choose another name"
                )
    return output


def _warn_of_lost_tiles(product: Product, area: Window) -> None:
    """Log the parts of the area that salvaging had to mask."""
    lost = [tile.intersection(area) for tile in product.lost if intersect(tile, area)]
    if not lost:
        return
    places = []
    for tile in lost[:_MOST_TILES_LISTED]:
        (top, bottom), (left, right) = tile.toranges()
        places.append(f"rows {top}:{bottom}, columns {left}:{right}")
    if len(lost) > _MOST_TILES_LISTED:
        places.append("...")
    _log.warning(
        "%s: %d damaged %s masked, %.1f%% of the pixels: %s",
        product.name,
        len(lost),
        "tile is" if len(lost) == 1 else "tiles are",
        100 * sum(tile.height * tile.width for tile in lost) / (area.height * area.width),
        "; ".join(places),
    )
