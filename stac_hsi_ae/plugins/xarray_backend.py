"""``xarray.open_dataset(item, engine="stac_hsi_ae")``."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import xarray as xr
from xarray.backends import BackendEntrypoint

# An Item of thousands of bands still names its format version within this many bytes.
_SNIFFED_BYTES = 4 << 20


class Backend(BackendEntrypoint):
    """The xarray backend for products."""

    description = "Open the STAC Items of stac-hsi-ae, decoding only the tiles that are used"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: bool | Mapping[str, bool] = True,
        decode_times: bool | xr.coders.CFDatetimeCoder | Mapping[str, Any] = True,
        decode_timedelta: bool | xr.coders.CFTimedeltaCoder | Mapping[str, Any] | None = None,
        use_cftime: bool | None = None,
        concat_characters: bool = True,
        decode_coords: bool | Literal["coordinates", "all"] = "all",
        ortho: bool = False,
        exact: bool | None = None,
        salvage: bool = False,
        sign: Callable[[str], str] | str | None = None,
    ) -> xr.Dataset:
        """Open a product lazily, as the variable ``data`` with the dimensions (band, y, x).

        Parameters
        ----------
        filename_or_obj : str, path-like, dict or pystac.Item
            The product's Item, or a folder or Collection that holds just one.
        drop_variables : str or iterable of str, optional
            Variables and coordinates to leave out.
        mask_and_scale : bool or dict, default=True
            Apply each band's scale and offset, and give NaN for nodata and masked pixels.
        decode_times, decode_timedelta, use_cftime, concat_characters
            As in `xarray.open_dataset`. The coordinate ``time`` is the only one that they change.
        decode_coords : bool or {"coordinates", "all"}, default="all"
            As in `xarray.open_dataset`. With False, only ``band``, ``y`` and ``x`` are coordinates.
        ortho : bool, default=False
            Put a swath and its masks on the map. Otherwise it has the coordinates ``latitude`` and ``longitude``.
        exact : bool, optional
            Whether to apply the exact layer. By default it is applied if the product has one.
        salvage : bool, default=False
            Mask damaged tiles, and decode the rest.
        sign : callable or str, optional
            A function that turns an href into the one to request, or its name as ``"module:function"``.

        Returns
        -------
        xarray.Dataset
            Reading a part of it decodes only the tiles that this part touches.
        """
        # xarray imports every backend whenever it opens anything, so the real work loads only now.
        from stac_hsi_ae.scene.formats.xarray.dataset import CUBE, to_dataset
        from stac_hsi_ae.scene.geolocation import geolocation
        from stac_hsi_ae.scene.ortho import orthorectified
        from stac_hsi_ae.sources.opening import open_product

        product = open_product(filename_or_obj, salvage=salvage, sign=sign, exact=exact)
        located = geolocation(product)
        if isinstance(mask_and_scale, Mapping):
            mask_and_scale = mask_and_scale.get(CUBE, True)
        dataset = to_dataset(orthorectified(product, located) if ortho else product, mask_and_scale, located)
        return xr.decode_cf(
            dataset,
            mask_and_scale=False,  # It cannot give each band its own scale.
            decode_times=decode_times,
            decode_timedelta=decode_timedelta,
            use_cftime=use_cftime,
            concat_characters=concat_characters,
            decode_coords=decode_coords,
            drop_variables=drop_variables,
        )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Tell whether this is the local Item of a product."""
        is_json = isinstance(filename_or_obj, str | os.PathLike) and str(filename_or_obj).endswith(".json")
        if not is_json or not os.path.isfile(filename_or_obj):
            return False
        with open(filename_or_obj, "rb") as file:
            return b'"hsi_ae:format_version"' in file.read(_SNIFFED_BYTES)
