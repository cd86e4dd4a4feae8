"""Proving that a product gives its source's files back, by rebuilding them in a temporary folder."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.delivery.rebuild import WatchedScene, rebuild_file
from stac_hsi_ae.delivery.record import KeptFile, Record
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.quality.verifying.index import holds_overviews
from stac_hsi_ae.quality.verifying.samples import Part, compare_with_source, holds_samples
from stac_hsi_ae.quality.verifying.soundness import decode_tiles
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.sources.originals import recorded_options


@dataclass
class Evidence:
    """What has been found of one product's source.

    Attributes
    ----------
    cubes : dict of str to Path or None
        The recorded paths of the files of samples whose content was found. One that is not promised to come
        back identical has a temporary copy of that content, which the proof uses up.
    array : Scene or None
        A source without files that has the samples which the product was made from.
    """

    cubes: dict[str, Path | None] = field(default_factory=dict)
    array: Scene | None = None


class Proof:
    """A ``TileCheck`` that rebuilds the files of samples that were found, and all other files of the record.

    Parameters
    ----------
    item : Document
        The product's Item.
    evidence : Evidence
        What to compare the product with.
    folder : Path
        An empty temporary folder, on the same disk as the copies in ``evidence``.

    Attributes
    ----------
    rebuilt : set of str
        The hashes of the originals of the files that came back as promised.
    """

    def __init__(self, item: Document, evidence: Evidence, folder: Path) -> None:
        self.rebuilt: set[str] = set()
        self._options = recorded_options(item)
        self._evidence = evidence
        self._folder = folder

    def __call__(self, product: Product, record: Record | None) -> None:
        if record is None:
            self._compare(product, [])
            return
        # Headers and sidecars stay in the folder, since the files of samples are opened beside them.
        for file in record.files:
            if file.cube is None and file.lost is None:
                rebuild_file(product, record, file, self._path(file))
                self.rebuilt.add(file.sha256)
        found = [file for file in record.files if file.path in self._evidence.cubes]
        if len(found) == 1 and not any(self._evidence.cubes.values()) and self._evidence.array is None:
            self._rebuild_alone(product, record, found[0])
        else:
            decoded = self._compare(product, found)
            for file in found:
                self._rebuild(product, record, file, decoded)

    def _compare(self, product: Product, found: list[KeptFile]) -> Scene:
        """Decode the product and hold it against the source, and give the samples to rebuild the files from."""
        array = self._evidence.array
        parts = [] if array is None else [Part(array, list(range(product.shape[0])))]
        copied = []
        for file in found:
            if copy := self._evidence.cubes[file.path]:
                copied.append(copy.rename(self._path(file)))
                parts.append(self._open(product, file))
        if not parts and not found:
            decode_tiles(product)
            return product
        decoded = compare_with_source(product, parts, self._folder / "decoded" if found else None)
        parts.clear()  # This closes the copies.
        for path in copied:
            path.unlink()
        return decoded

    def _rebuild_alone(self, product: Product, record: Record, file: KeptFile) -> None:
        """Rebuild a file that needs no comparison straight from the product, which decodes its tiles."""
        counts: list[int] = []
        self._rebuild(product, record, file, WatchedScene(product, counts.append))
        if sum(counts) < math.prod(product.shape):  # The record may hold some or all of the file's samples.
            decode_tiles(product)

    def _rebuild(self, product: Product, record: Record, file: KeptFile, decoded: Scene) -> None:
        path = self._path(file)
        if not rebuild_file(product, record, file, path, decoded):
            self._check_content(product, file, decoded)
        path.unlink()
        self.rebuilt.add(file.sha256)

    def _check_content(self, product: Product, file: KeptFile, decoded: Scene) -> None:
        """Refuse a rebuilt file that does not open, or does not hold the product's samples."""
        part = self._open(product, file)
        if holds_overviews(file):
            for window in part.scene.chunks():
                part.scene.read(window)
            return
        part.check_shape(product)
        # The mask of a scene of several files is not that of any one of them.
        is_whole = len(part.bands) == product.shape[0]
        if not holds_samples(part, decoded, compare_masks=is_whole):
            raise DamagedError(f"{file.path} does not come back with the product's samples")

    def _open(self, product: Product, file: KeptFile) -> Part:
        """Open the copy of a file of samples, or its rebuilt form, with all of its bands."""
        bands = file.cube.bands if file.cube else []
        open_with = partial(
            open_file, self._path(file), variable=self._options.get("variable"), ignore_unused=True
        )
        if "axes" not in self._options:
            # The order was guessed, perhaps from the samples, and other samples might give another guess.
            # Only a matrix of bands and pixels refuses to be told, and its order follows from its shape.
            with suppress(HsiAeError):
                return Part(_in_stored_order(open_with(axes=product.meta.axes)), bands)
        try:
            return Part(_in_stored_order(open_with(axes=self._options.get("axes"))), bands)
        except HsiAeError as error:
            raise DamagedError(f"{file.path} cannot be opened to be compared: {error}") from None

    def _path(self, file: KeptFile) -> Path:
        path = self._folder / "files" / file.path
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _in_stored_order(scene: Scene) -> Scene:
    """Undo any sorting of a file's bands by its reader, since the record lists them as they are stored."""
    stored = [band for cube in scene.cube_files for band in cube.bands if band is not None]
    return scene if stored == sorted(stored) else Subset(scene, bands=stored)
