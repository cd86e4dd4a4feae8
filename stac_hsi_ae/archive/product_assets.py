"""Writing all assets of one product from one state of its source."""

import copy
import hashlib
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.archive.companions import BINARY, DIGITS_IN_NAMES, check_carried_companions, copy_companions
from stac_hsi_ae.archive.read_back import read_back
from stac_hsi_ae.archive.source_files import SourceFiles
from stac_hsi_ae.catalog import items
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.layout import MODELS
from stac_hsi_ae.catalog.provenance import EXACT_KEY
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.delivery.file_state import FileState, SourceChangedError, hashing
from stac_hsi_ae.delivery.keep import carry_record, keep_files
from stac_hsi_ae.delivery.record import ASSET_KEY, KeptFile
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.exact import LayerError
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.product.sampling import EncodedSample
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.product.writer import write_product
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.sources.originals import has_original_samples

_READ_ONCE_BYTES = 4 << 20  # about a tile; beyond it, the cost of a read for each band is negligible
# A write through a memory map sets a file's time, and then not again until the page has been flushed. Systems
# flush within a minute, and this leaves room for a busy disk.
_UNFLUSHED_SECONDS = 600
# The media type, the roles and the title of each asset.
_ASSETS = {
    "codes": (items.COG, ["data"], "The autoencoder's codes"),
    "residual": (BINARY, ["data", "residual"], "What the codes miss, with the scene's metadata and masks"),
    EXACT_KEY: (BINARY, ["data", "exact"], "What makes the product lossless"),
    "thumbnail": ("image/png", ["thumbnail"], "Thumbnail"),
    "original": (BINARY, ["metadata", "original"], "The source's files without their samples"),
    "model": (BINARY, ["metadata", "model"], "The decoder"),
    "encoder": (BINARY, ["metadata", "model"], "The encoder, for adding scenes and for searching"),
}


@dataclass(frozen=True)
class Task:
    """All that it takes to write one product's assets. It can be pickled.

    Attributes
    ----------
    scene : Scene
        The source.
    files : SourceFiles
        Its files.
    states : dict of str to FileState
        Their states before any sample was read, by the path to restore each to.
    model : SharedModel
        The model that gives the codes.
    request : Request
        The error that is asked for.
    keep_exact : bool
        Whether a lossy product gets the exact layer.
    in_memory : Scene or None
        What ``read_once`` gave, if it has been called already.
    """

    scene: Scene
    files: SourceFiles
    states: dict[str, FileState]
    model: SharedModel
    request: Request
    keep_exact: bool = False
    in_memory: Scene | None = None

    @property
    def absent(self) -> set[str]:
        """The hrefs of the companions that do not exist."""
        return set(self.files.hrefs) - {state.href for state in self.states.values()}


@dataclass(frozen=True)
class ProductAssets:
    """A product's assets, which have been written and read back but are not stored yet.

    Attributes
    ----------
    assets : dict
        The Item's assets by key. Their hrefs are relative to the folder that was written.
    codes_meta : Metadata
        The metadata of the codes file.
    fields : dict
        The Item's ``hsi_ae:`` fields that the codes, the residual and the model determine, without the prefix.
    kept : list of KeptFile
        What the record says of each file. It is empty if there is no record.
    missing : list of str
        A note on each companion that does not exist.
    """

    assets: dict[str, Json]
    codes_meta: Metadata
    fields: Json
    kept: list[KeptFile]
    missing: list[str]


def write_assets(
    task: Task,
    folder: Path,
    engine: Engine,
    encoded_sample: EncodedSample | None = None,
    progress: bool | None = False,
) -> ProductAssets:
    """Code a scene into an empty folder, add its companions and its record, and read all that back.

    The parameters after ``task`` are those of ``write_product``. ``SourceChangedError`` is raised if the
    source's content is found to differ from its states.
    """
    scene, source_product = task.scene, task.files.product
    is_recorded = _is_recorded(scene, task.files)
    record = folder / "original.hso"
    with storage.reading_whole(task.files.read_whole):
        with hashing(task.states.values() if is_recorded else ()) as hashes:
            in_memory = task.in_memory or read_once(scene, task.files, task.states)
            files = write_product(
                in_memory or scene,
                task.model,
                task.request,
                folder,
                engine,
                encoded_sample=encoded_sample,
                progress=progress,
                keep_exact=task.keep_exact and task.request.mode != "lossless",
            )
            companion_assets, companions, missing = copy_companions(scene, task.absent, folder)
            source_digest = files.source_digest
            kept = []
            if is_recorded:
                kept = keep_files(scene, task.states, hashes.result(), companions, source_digest, record)
        if not is_recorded:
            for state in task.states.values():
                state.check_content()
        if source_product:
            check_carried_companions(source_product, companion_assets)
            product, bands = source_product.product, source_product.bands
            kept = carry_record(product, bands, companions, source_digest, record)

        paths = files.paths | ({ASSET_KEY: record} if kept else {})
        assets = {key: rename_and_describe(key, path) for key, path in paths.items()}
        written = _read_back(assets, kept, task, folder)
        reads_again = is_recorded and not in_memory and _needs_second_reading(task, kept, engine)
        if reads_again and not has_original_samples(_uncached(scene), written):
            raise SourceChangedError.of(scene.href or scene.name)
    fields = written.fields
    (folder / task.model.files()["model"][0]).unlink()
    for key, (name, data) in task.model.files().items():
        assets[key] = _model_asset(key, name, data)
    return ProductAssets(assets | companion_assets, files.codes_meta, fields, kept, missing)


def read_once(scene: Scene, files: SourceFiles, states: dict[str, FileState]) -> Scene | None:
    """Read a small scene whose files are to be recorded into memory, and give None for any other."""
    if not _is_recorded(scene, files) or scene.meta.nbytes > _READ_ONCE_BYTES:
        return None
    return _ReadOnce(scene, states.values())


def _is_recorded(scene: Scene, files: SourceFiles) -> bool:
    return bool(scene.files) and not files.product and not files.is_fetched_in_part


def _uncached(scene: Scene) -> Scene:
    """Copy a scene so that it shares no open file, and so no cached block. Its metadata needs no copy."""
    return copy.deepcopy(scene, {id(scene.meta): scene.meta})


def _needs_second_reading(task: Task, kept: list[KeptFile], engine: Engine) -> bool:
    """Tell whether other samples may have been coded than the files held when they were hashed, before and after.

    A server that tells no version may have sent each worker other bytes. A memory map may have changed a
    recent file and changed it back, and an executor may see another file under the same name. The last two
    are checked only where the samples are uncompressed, and so quick to read.
    """
    states = task.states.values()
    if not all(state.stat.version for state in states):
        return True
    if not any(file.cube and file.cube.placement.is_exact for file in kept):
        return False
    since = time.time() - _UNFLUSHED_SECONDS
    return engine.name != "threads" or any(state.may_have_changed_since(since) for state in states)


class _ReadOnce(Scene):
    """A small scene in memory, which is read in one moment between two hashes of its files.

    That ties its samples to their state without a second reading, which takes GDAL long for many bands.
    """

    def __init__(self, scene: Scene, states: Collection[FileState]) -> None:
        super().__init__(scene.meta, scene.name, scene.href, block_shape=scene.block_shape)
        self._inherited_error = scene.inherited_error()
        uncached = _uncached(scene)
        for state in states:
            state.check_content()
        self._samples, self._mask = uncached.read(), uncached.read_mask()
        for state in states:
            state.check_content()

    def inherited_error(self) -> np.ndarray | None:
        return self._inherited_error

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        return self._samples[bands, *window.toslices()]

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return None if self._mask is None else self._mask[window.toslices()].copy()


def _read_back(assets: dict[str, Json], kept: list[KeptFile], task: Task, folder: Path) -> Product:
    """Open the product that was written, and refuse it if it is damaged."""
    name, data = task.model.files()["model"]
    (folder / name).write_bytes(data)
    hrefs = {key: str(folder / asset["href"]) for key, asset in assets.items()}
    try:
        product = Product(hrefs | {"model": str(folder / name)}, task.scene.name, exact=EXACT_KEY in hrefs)
        read_back(product, kept)
    except HsiAeError as error:
        reason = error.reason if isinstance(error, LayerError) else error
        raise HsiAeError(
            f"{task.scene.name} is not stored, since it could not be read back: {reason}"
        ) from None
    return product


def rename_and_describe(key: str, path: Path) -> Json:
    """Put the end of a file's checksum into its name, and give its asset."""
    media_type, roles, title = _ASSETS[key]
    asset = items.file_asset(path, media_type, roles, title=title)
    name = f"{key}-{asset['file:checksum'][-DIGITS_IN_NAMES:]}{path.suffix}"
    path.rename(path.with_name(name))
    return asset | {"href": f"./{name}"}


def _model_asset(key: str, name: str, data: bytes) -> Json:
    media_type, roles, title = _ASSETS[key]
    return {
        "href": f"../{MODELS}/{name}",
        "type": media_type,
        "roles": roles,
        **items.file_fields(len(data), hashlib.sha256(data).hexdigest()),
        "title": title,
    }
