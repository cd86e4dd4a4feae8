"""A cube in a Zarr store of format 2 or 3, on disk or at a URL."""

import asyncio
import posixpath
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any

import dask.array
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.discovery.names import ZARR_METADATA, in_folder, is_zarr_store
from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.axes import AxesOption
from stac_hsi_ae.scene.formats.variables import leaf
from stac_hsi_ae.scene.formats.xarray.reader import open_xarray
from stac_hsi_ae.storage.backends import bucket_object
from stac_hsi_ae.storage.hrefs import BUCKET_SCHEMES

_FILES_NOT_KEPT = "the files of the Zarr store (`decode` writes a new store; `restore` cannot)"


def open_zarr(href: str, variable: str | None = None, axes: AxesOption | None = None) -> Scene:
    """Open the cube of a store, with its values as stored.

    The scene lists no files. So it is known by its samples, and no file of the store counts as kept.
    """
    label = storage.redact(href)
    store = _RemoteStore(href) if storage.is_remote(href) else zarr.storage.LocalStore(href, read_only=True)
    try:
        root = zarr.open(store, mode="r")
        if isinstance(root, zarr.Array) and not storage.is_remote(href) and is_zarr_store(Path(href).parent):
            # An array's coordinates lie beside it.
            return open_zarr(str(Path(href).parent), Path(href).name, axes).replace(href=href)
        if isinstance(root, zarr.Group) and not (
            store.supports_listing or root.metadata.consolidated_metadata
        ):
            raise HsiAeError(
                f"{label} is on a web server, which cannot be listed; "
                "consolidate its metadata with zarr.consolidate_metadata"
            )
        nodes = root.members(max_depth=None) if isinstance(root, zarr.Group) else [(stem(href), root)]
        arrays = {path: node for path, node in sorted(nodes) if isinstance(node, zarr.Array)}
        _refuse_pickles(arrays.values(), label)
        variables = {path: _as_variable(path, array) for path, array in arrays.items()}
        path, members = cf.choose_variables(variables, variable, label)
        dataset = _dataset_of(store, members[0])
        scene = open_xarray(dataset, leaf(path), axes, f"{path} in {label}")
    except (ValueError, TypeError, KeyError, FileNotFoundError) as error:
        if isinstance(error, HsiAeError):
            raise
        raise HsiAeError(storage.redact(f"cannot read {href} as a Zarr store: {error}")) from None
    elsewhere = [
        f"the variable {other}" for other in arrays if other != path and other not in _paths(dataset, path)
    ]
    return scene.replace(name=stem(href), href=href, not_kept=[_FILES_NOT_KEPT, *scene.not_kept, *elsewhere])


def _paths(dataset: xr.Dataset, cube: str) -> set[str]:
    """Give the paths in the store of the variables that were opened with the cube."""
    return {posixpath.join(posixpath.dirname(cube), str(name)) for name in dataset.variables}


def _refuse_pickles(arrays: Iterable[zarr.Array], label: str) -> None:
    """Refuse the codec that would run any code that the store holds."""
    for array in arrays:
        if any(
            getattr(codec, "codec_id", None) == "pickle" for codec in (*array.filters, *array.compressors)
        ):
            raise HsiAeError(f"{label} holds pickled data, which is never read")


def _as_variable(path: str, array: zarr.Array) -> cf.Variable:
    attrs = dict(array.attrs)
    dims: Any = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    return cf.Variable(path, array, [name or "" for name in dims or [""] * array.ndim], attrs)


def _dataset_of(store: Store, cube: cf.Variable) -> xr.Dataset:
    """Open the cube with its group. xarray opens no array at a store's root, and none whose axes have no names."""
    dims = cube.dims if all(cube.dims) else None
    if dims and cube.data.path:
        return xr.open_zarr(
            store,
            group=posixpath.dirname(cube.name),
            chunks=None,
            consolidated=False if store.supports_listing else None,
            mask_and_scale=False,
            decode_times=False,
            decode_timedelta=False,
        )
    array = xr.DataArray(dask.array.from_zarr(cube.data), dims=dims, attrs=cube.attrs)
    array.encoding["dtype"] = array.dtype  # It tells that the values are as stored.
    return array.to_dataset(name=leaf(cube.name))


class _RemoteStore(Store):
    """A store that is read through ``storage``, and so with the same credentials and retries as any file."""

    supports_writes = False
    supports_deletes = False

    def __init__(self, href: str) -> None:
        super().__init__(read_only=True)
        self._href = href

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _RemoteStore) and other._href == self._href

    def __repr__(self) -> str:
        return storage.redact(self._href)

    @property
    def supports_listing(self) -> bool:
        return storage.scheme_of(self._href) in BUCKET_SCHEMES

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key, byte_range))
        except FileNotFoundError:
            return None
        except storage.ForbiddenError:
            # Many buckets say this of a missing file. A chunk must not be taken for empty on so little.
            if leaf(key) in ZARR_METADATA:
                return None
            raise

    def _read(self, key: str, byte_range: ByteRequest | None) -> bytes:
        href = in_folder(self._href, key)
        match byte_range:
            case RangeByteRequest(start, end):
                return storage.read_bytes(href, start, end - start)
            case OffsetByteRequest(offset):
                return storage.read_bytes(href, offset)
            case SuffixByteRequest(suffix):
                return storage.read_bytes(href, max(storage.size(href) - suffix, 0))
        return storage.read_bytes(href)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(storage.exists, in_folder(self._href, key))

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = bucket_object(in_folder(self._href, prefix).rstrip("/") + "/")
        for name in await asyncio.to_thread(folder.folders):
            yield name

    def _unsupported(self, *arguments: Any) -> Any:
        raise NotImplementedError

    # Zarr requires these, but reading calls none of them.
    set = delete = list = list_prefix = _unsupported  # type: ignore[assignment]
