"""``xarray.open_dataset(item, engine="stac_hsi_ae")``."""

import os
from collections.abc import Iterable
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

_SNIFFED_BYTES = 4 << 20


class Backend(BackendEntrypoint):
    description = "Open the STAC Items of stac-hsi-ae, decoding only the tiles that are used"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: bool = True,
        salvage: bool = False,
        sign: Any = None,
    ) -> xr.Dataset:
        # xarray imports every backend whenever it opens anything, so the real work loads only now.
        from stac_hsi_ae.plugins.xarray_dataset import to_dataset
        from stac_hsi_ae.sources.opening import open_product

        dataset = to_dataset(open_product(filename_or_obj, salvage=salvage, sign=sign), mask_and_scale)
        return dataset.drop_vars(drop_variables or (), errors="ignore")

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_json = isinstance(filename_or_obj, str | os.PathLike) and str(filename_or_obj).endswith(".json")
        if not is_json or not os.path.isfile(filename_or_obj):
            return False
        with open(filename_or_obj, "rb") as file:
            return b'"hsi_ae:format_version"' in file.read(_SNIFFED_BYTES)
