"""Writing a source's files again from its product."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats import cube_format
from stac_hsi_ae.delivery.record import ASSET_KEY, BLOCK_BYTES, KeptCube, KeptFile, Record
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.product.assets import naming
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.raw import Layout, RawScene
from stac_hsi_ae.scene.metadata import BAND_FIRST
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.scene.writers import write_samples

# Rows and columns by which a file's blocks may reach beyond its image: more than any usual tile has.
_PADDING = 2048
# Overviews add up to a third to the samples, and a codec that meets noise up to a half.
_ROOM_FACTOR = 2
# The most that DEFLATE shrinks data by. A companion may hold compressed what its file held plainly.
_COMPANION_FACTOR = 1032


def open_record(product: Product) -> Record | None:
    """Open a product's record, or give None if it has none: one of version 1, or one made from an array."""
    if ASSET_KEY not in product.hrefs:
        return None
    with naming(ASSET_KEY, product.hrefs[ASSET_KEY]):
        record = Record(product.hrefs[ASSET_KEY])
        if record.source_digest != product.trailer.source_digest:
            raise DamagedError("it belongs to another product")
        if any(max(file.cube.bands) >= product.shape[0] for file in record.files if file.cube):
            raise DamagedError(f"it lists a band beyond the product's {product.shape[0]}")
    return record


def rebuild_file(
    product: Product, record: Record, file: KeptFile, path: Path, samples: Scene | None = None
) -> bool:
    """Do what ``rebuild_and_hash`` does, and tell whether the file has the SHA-256 of the original."""
    return rebuild_and_hash(product, record, file, path, samples) == file.sha256


def rebuild_and_hash(
    product: Product, record: Record, file: KeptFile, path: Path, samples: Scene | None = None
) -> str:
    """Write one of a record's files that is not lost.

    Parameters
    ----------
    product : Product
        The product that holds the samples and the companions.
    record : Record
        Its record.
    file : KeptFile
        One of the record's files.
    path : Path
        A new local file.
    samples : Scene, optional
        What to read the product's samples from, such as ``decoded_once`` gives. By default they are decoded.

    Returns
    -------
    str
        The SHA-256 of what was written.

    Raises
    ------
    DamagedError
        If the file should have the original's hash and does not, or if the record does not fit the product.
    """
    if file.lost is not None:
        raise ValueError(f"{file.path} is lost")
    if file.asset is not None:
        copy_companion(product, file, path)
        return file.sha256
    if file.cube:
        _write_cube_file(product, record, file, file.cube, path, samples or product)
    else:
        _write_kept_bytes(product, record, file, path)
    sha256 = storage.sha256(path)
    if sha256 != file.sha256 and must_be_identical(product, file):
        raise DamagedError(f"{file.path} does not come back with the SHA-256 that it had")
    return sha256


def must_be_identical(product: Product, file: KeptFile) -> bool:
    """Tell whether a file is promised to come back with the same bytes."""
    return file.cube is None or (file.cube.placement.is_exact and product.is_lossless)


def copy_companion(product: Product, file: KeptFile, path: Path) -> None:
    """Copy the companion asset that holds a file, and refuse one of another size or hash."""
    key = str(file.asset)
    if key not in product.companion_files:
        raise DamagedError(f"the Item has no whole companion {key} beside its codes")
    href = product.companion_files[key]
    digest = hashlib.sha256()
    with naming(key, href), storage.open_binary(href) as source, path.open("xb") as target:
        for start in range(0, file.size, BLOCK_BYTES):
            piece = source.read(min(BLOCK_BYTES, file.size - start))
            if not piece:
                break
            digest.update(piece)
            target.write(piece)
        if source.read(1) or digest.hexdigest() != file.sha256:
            raise DamagedError(f"it is not a copy of {file.path}")


@contextmanager
def decoded_once(samples: Scene, files: Sequence[KeptFile], folder: Path | None = None) -> Iterator[Scene]:
    """Yield a product's samples in a form from which all these files can be rebuilt with one decoding.

    A tile holds all bands, so each file of one band would decode the whole product. For several files the
    samples are therefore kept in a temporary file under ``folder``, by default the temporary folder.
    """
    if sum(file.cube is not None for file in files) < 2:
        yield samples
        return
    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-", dir=folder) as temporary:
        yield _Decoded(samples, Path(temporary, "samples"))


class WatchedScene(Subset):
    """Some bands of another scene, which calls ``on_read`` with the number of samples before each read."""

    def __init__(
        self, scene: Scene, on_read: Callable[[int], object], bands: list[int] | None = None
    ) -> None:
        super().__init__(scene, bands=bands)
        self._on_read = on_read

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        self._on_read(len(bands) * window.height * window.width)
        return super()._read(window, bands)


class _Decoded(RawScene):
    """A copy of a scene's samples in a new local file. The mask band is read from the scene itself."""

    def __init__(self, scene: Scene, path: Path) -> None:
        layout = Layout.of(scene.meta, BAND_FIRST)
        path.touch()
        write_samples(scene, path, layout)
        super().__init__(str(path), layout, scene.meta, scene.name)
        self._scene = scene

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return self._scene.read_mask(window)


def _write_cube_file(
    product: Product, record: Record, file: KeptFile, cube: KeptCube, path: Path, samples: Scene
) -> None:
    room = _most_filled_bytes(samples, len(cube.bands), product.companion_files)
    if sum(length for _, length in cube.placement.holes) > room:
        raise DamagedError(f"{file.path} has more room for samples than the product can fill")
    _write_kept_bytes(product, record, file, path)
    # A stranger's header steers the library that writes, so the file's size is checked as it goes.
    check_size = partial(_refuse_growth, path, file.size + room)
    watched = WatchedScene(samples, lambda _: check_size(), cube.bands)
    cube_format(cube.format).fill(path, cube.placement, watched, product.companion_files)
    check_size()


def _most_filled_bytes(samples: Scene, n_bands: int, companions: Mapping[str, str]) -> int:
    """Bound the bytes that any format makes of some bands and the companions."""
    _, height, width = samples.shape
    padded_bytes = n_bands * (height + _PADDING) * (width + _PADDING) * samples.meta.dtype.itemsize
    companion_bytes = sum(storage.size(href) for href in companions.values() if storage.exists(href))
    return _ROOM_FACTOR * padded_bytes + _COMPANION_FACTOR * companion_bytes


def _refuse_growth(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise DamagedError(f"{path.name} grows far beyond its stated size")


def _write_kept_bytes(product: Product, record: Record, file: KeptFile, path: Path) -> None:
    with path.open("xb") as target, naming(ASSET_KEY, product.hrefs[ASSET_KEY]):
        for position, piece in record.kept_pieces(file):
            target.seek(position)
            target.write(piece)
        target.truncate(file.size)
