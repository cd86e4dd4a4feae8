"""``xarray.open_dataset(item, engine="stac_hsi_ae")``."""

import os
from collections.abc import Callable, Iterable
from typing import Any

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
        mask_and_scale: bool = True,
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
        mask_and_scale : bool, default=True
            Apply each band's scale and offset, and give NaN for nodata and masked pixels.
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
        from stac_hsi_ae.plugins.xarray_dataset import to_dataset
        from stac_hsi_ae.sources.opening import open_product

        dataset = to_dataset(open_product(filename_or_obj, salvage=salvage, sign=sign), mask_and_scale)
        return dataset.drop_vars(drop_variables or (), errors="ignore")

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Tell whether this is the local Item of a product."""
        is_json = isinstance(filename_or_obj, str | os.PathLike) and str(filename_or_obj).endswith(".json")
        if not is_json or not os.path.isfile(filename_or_obj):
            return False
        with open(filename_or_obj, "rb") as file:
            return b'"hsi_ae:format_version"' in file.read(_SNIFFED_BYTES)
