"""A product back to a raster, a picture or an array."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict, Unpack, overload

import numpy as np
from rasterio.windows import Window, intersect

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.png import write_picture
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.product.vrt import NOTE, style_name, write_vrt
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.discovery.names import SIDECAR_SUFFIXES, ZARR_SUFFIX, described_by
from stac_hsi_ae.scene.extras import require_xarray_extra
from stac_hsi_ae.scene.geolocation import Geolocation, geolocation
from stac_hsi_ae.scene.ortho import orthorectified
from stac_hsi_ae.scene.selection import COLORS, Bands, Wavelengths, band_indices, picture_bands, pixel_window
from stac_hsi_ae.scene.writers import header_name, read_scene, samples_name, side_file_names, write_scene
from stac_hsi_ae.sources.finding import one_item
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, StacSource
from stac_hsi_ae.sources.outputs import Input, Output, is_among
from stac_hsi_ae.sources.store_output import StoreOutput

# A warning names this many damaged tiles, so that it stays readable.
_MOST_TILES_LISTED = 10
# The outputs that follow the CF conventions, and so can hold a swath's positions and masks.
_CF_SUFFIXES = (".nc", ZARR_SUFFIX)

_log = logging.getLogger(__name__)


class _DecodeOptions(TypedDict, total=False):
    """The keywords of ``decode``, for the overloads that tell type checkers what it returns."""

    bands: Bands | None
    wavelengths: Wavelengths | None
    window: Window | Sequence[int] | None
    bbox: Sequence[float] | None
    bbox_crs: str | None
    ortho: bool
    exact: bool | None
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
    ortho: bool = False,
    exact: bool | None = None,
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
        .npy, .nc (CF netCDF), .zarr, .png for a picture, or .vrt for an approximate view of the codes.
        Without it, an array is returned.
    bands : int, list of int or str, optional
        The bands to take, counted from 1, such as ``[29, 20, 12]`` or ``"1-5,7"``. A picture shows
        three as red, green and blue, and one as grey. Among more it finds true colour.
    wavelengths : float, list of float or str, optional
        The bands to take, as values or ranges in nm or µm, such as ``"450-900,2200"``.
    window : Window or sequence of 4 ints, optional
        The pixels to take, as (column, row, width, height).
    bbox : sequence of 4 floats, optional
        Take the pixels that touch this box, given as (west, south, east, north).
    bbox_crs : str, optional
        The CRS of ``bbox``, by default that of the scene, and for a swath longitude and latitude.
    ortho : bool, default=False
        Put a swath, such as EMIT's or PACE's, on the map through its own geolocation. ``window`` then counts
        the map's pixels. A scene that is on a map grid stays as it is.
    exact : bool, optional
        Whether to apply the exact layer, which gives back the source bit for bit. By default it is applied
        if the product has one. True refuses a lossy product without one.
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
    suffix = "" if output is None else Path(storage.file_name(output)).suffix.lower()
    document = one_item(item)
    if suffix == ".vrt":
        _refuse_for_vrt(salvage=salvage, exact=exact)
        exact = False
    product = open_product(document, salvage=salvage, sign=sign, exact=exact)
    located = geolocation(product) if ortho or bbox is not None or suffix in _CF_SUFFIXES else None
    scene = orthorectified(product, located) if ortho else product
    chosen_bands = band_indices(scene.meta, bands, wavelengths)
    area = scene.checked_window(pixel_window(scene.meta, window, bbox, bbox_crs, located))

    target = None if output is None else _output(output, suffix, overwrite, [document, product])
    if target is not None and suffix == ".vrt":
        _refuse_for_vrt(ortho=scene is not product)
        with target.staged() as path:
            write_vrt(product, path, target.href, area, chosen_bands)
        _log.warning("%s is %s", storage.redact(target.href), NOTE)
        return target.href

    if suffix == ".png":
        chosen_bands = _shown_bands(product, chosen_bands)
    if area == scene.checked_window(None) and not salvage:
        product.check_assets()
    result: np.ndarray | Path | str
    with bar(area.height * area.width, "decoding", "pixel", progress) as shown:
        if target is None:
            result = read_scene(
                scene, window=area, bands=chosen_bands, on_progress=shown.update, masked=salvage
            )
        else:
            write = _writer(suffix, located)
            with target.staged() as path:
                write(scene, path, window=area, bands=chosen_bands, on_progress=shown.update)
            result = target.href
    _warn_of_lost_tiles(product, area if scene is product else product.checked_window(None))
    return result


def _refuse_for_vrt(**options: bool | None) -> None:
    for name, is_set in options.items():
        if is_set:
            raise HsiAeError(
                f"a .vrt reads the codes as they are, so it cannot be combined with `{name}=True`"
            )


def _shown_bands(product: Product, bands: list[int] | None) -> list[int]:
    """Give the one or three bands of a picture: those that were chosen, or else the best among them."""
    if bands is not None and len(bands) in (1, len(COLORS)):
        return bands
    bands = product.checked_bands(bands)
    return [
        bands[band] for band in picture_bands(product.meta.window(bands=bands), product.live_bands[bands])
    ]


def _writer(suffix: str, located: Geolocation | None) -> Callable[..., object]:
    """Give the function that writes a format, which has the parameters of ``write_scene``."""
    if suffix in _CF_SUFFIXES:
        require_xarray_extra(f"writing {suffix}", "xarray", "zarr" if suffix == ZARR_SUFFIX else "h5netcdf")
        from stac_hsi_ae.scene.formats.xarray.writer import write_cf  # xarray is slow to import.

        return partial(write_cf, located=located)
    return write_picture if suffix == ".png" else write_scene


def _output(href: storage.Href, suffix: str, overwrite: bool, inputs: list[Input]) -> Output | StoreOutput:
    """Guard an output with the files that go with it."""
    name = storage.file_name(href)
    if suffix == ZARR_SUFFIX:
        return StoreOutput(href, overwrite, inputs)
    if suffix == ".vrt":
        return Output(href, overwrite, inputs, [style_name(name)])
    if suffix in (".nc", ".png"):
        return Output(href, overwrite, inputs, [name + sidecar for sidecar in SIDECAR_SUFFIXES])
    return _raster_output(href, overwrite, inputs)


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
