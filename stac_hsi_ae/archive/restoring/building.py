"""Writing the files of one Item into a scratch folder, from which they move to the output."""

import math
import os
import posixpath
import shutil
import tempfile
from collections.abc import Collection, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.archive.restoring.contents import Contents, DecodedCube
from stac_hsi_ae.archive.restoring.destination import Destination
from stac_hsi_ae.archive.restoring.plans import Order
from stac_hsi_ae.archive.restoring.results import RestoredFile, RestoredItem
from stac_hsi_ae.delivery.rebuild import WatchedScene, copy_companion, decoded_once, rebuild_and_hash
from stac_hsi_ae.delivery.record import KeptFile
from stac_hsi_ae.engine.spool import share_numbers
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.writers import write_scene
from stac_hsi_ae.sources.outputs import Input
from stac_hsi_ae.sources.restored import RestoreEntry


@dataclass(frozen=True)
class BuiltFile:
    """A finished file in the scratch folder, with what the result and the record will say of it."""

    local: Path
    sha256: str
    described: RestoredFile
    entry: RestoreEntry | None


@dataclass
class BuiltItem:
    """The finished ``files`` of an Item. The other attributes are the arguments of ``Destination.store``."""

    outcome: RestoredItem
    inputs: list[Input]
    protected: Collection[str]
    files: list[BuiltFile] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each file, by its path in the output."""
        return {file.described.path: file.sha256 for file in self.files}

    @property
    def entries(self) -> dict[str, RestoreEntry]:
        """The entries of the files that differ from their originals, by their paths in the output."""
        return {file.described.path: file.entry for file in self.files if file.entry}

    def store(self, destination: Destination, written: Container[str] = ()) -> bool:
        """Store the files that no other Item has ``written``, and tell whether that succeeded."""
        files = {file.described.path: (file.local, file.sha256) for file in self.files}
        new = {path: file for path, file in files.items() if path not in written}
        with recording_failure(self.outcome):
            destination.store(new, self.stale, self.inputs, self.protected)
            self.outcome.files += [file.described for file in self.files]
            return True
        return False


@contextmanager
def recording_failure(outcome: RestoredItem, path: str | None = None) -> Iterator[None]:
    """Record any error as a failure of an Item or of one of its files, so that the others go on."""
    try:
        yield
    except Exception as error:
        # The message of an unexpected error may say little without its type.
        message = str(error) if isinstance(error, HsiAeError | OSError) else f"unexpected {error!r}"
        prefix = "" if path is None or message.startswith(path) else f"{path} cannot be rebuilt: "
        outcome.errors.append(storage.redact(prefix + message))


class Builder:
    """Writes an Item's files.

    Parameters
    ----------
    contents : Contents
        What the Item holds.
    order : Order
        Where its files go, and which are there already.
    outcome : RestoredItem
        Where those are recorded, and the failures of single files.
    scratch : Path
        A local folder for the finished files.
    """

    def __init__(self, contents: Contents, order: Order, outcome: RestoredItem, scratch: Path) -> None:
        self._contents = contents
        self._order = order
        self._placed = order.placed
        self._scratch = scratch
        self._built = BuiltItem(outcome, list(contents.product.files), order.protected)

    def build(self, progress: bool | None) -> BuiltItem:
        """Write the files that are not there yet, and any decoded cube. The files that hold samples come first."""
        self._built.outcome.missing += self._contents.missing
        files = []
        for file in self._contents.files:
            if self._placed[file.path] in self._order.present:
                self._built.outcome.files.append(self._describe_present(file))
            else:
                files.append(file)
        product, decoded = self._contents.product, self._contents.decoded
        cube_files = [file for file in files if file.cube]
        self._check_room(files, copies=(decoded is not None) + (len(cube_files) > 1))
        with (
            storage.reading_whole([*product.files, *product.companion_files.values()]),
            bar(math.prod(product.shape), product.name, "sample", progress) as progress_bar,
        ):
            samples = WatchedScene(product, progress_bar.update)
            if decoded:
                with recording_failure(self._built.outcome, str(decoded.path)):
                    self._decode(decoded, samples)
            with recording_failure(self._built.outcome), decoded_once(samples, files, self._scratch) as once:
                self._rebuild_each(cube_files, once)
            self._rebuild_each([file for file in files if not file.cube], samples)
        return self._built

    def _describe_present(self, file: KeptFile) -> RestoredFile:
        path = self._placed[file.path]
        sha256 = self._order.present[path]
        if sha256 == file.sha256 and file.cube and path not in self._order.listed:
            # No copy of a lossy product lies here, so this is the first original.
            return RestoredFile(path, "identical")
        described = self._contents.describe_rebuilt(file, path, sha256)
        share_numbers(described.max_error)
        return described

    def _check_room(self, files: list[KeptFile], copies: int) -> None:
        """Refuse files that do not fit on the disk together with some plain copies of the samples."""
        needed = sum(file.size for file in files) + copies * self._contents.product.meta.nbytes
        free = shutil.disk_usage(self._scratch).free
        if needed > free:
            raise HsiAeError(f"its files need {needed:,} bytes, and the disk of {self._scratch} has {free:,}")

    @contextmanager
    def _new_path(self, path: str) -> Iterator[Path]:
        """Yield a path with a folder of its own, so that a library finds no sidecar. A failure removes it."""
        folder = tempfile.mkdtemp(dir=self._scratch)
        try:
            yield Path(folder, posixpath.basename(path))
        except Exception:
            shutil.rmtree(folder)
            raise

    def _rebuild_each(self, files: list[KeptFile], samples: Scene) -> None:
        contents = self._contents
        for file in files:
            with recording_failure(self._built.outcome, file.path), self._new_path(file.path) as local:
                if contents.record:
                    sha256 = rebuild_and_hash(contents.product, contents.record, file, local, samples)
                else:
                    copy_companion(contents.product, file, local)
                    sha256 = file.sha256
                if file.modified is not None:
                    with suppress(PermissionError):  # Some network drives let nobody set a time.
                        os.utime(local, (file.modified, file.modified))
                described = contents.describe_rebuilt(file, self._placed[file.path], sha256)
                self._add(local, sha256, described, file.sha256)

    def _decode(self, cube: DecodedCube, samples: Scene) -> None:
        with self._new_path(cube.path.name) as main:
            write_scene(samples, main, bands=cube.bands)
        for path in cube.paths:
            local, placed = main.with_name(posixpath.basename(path)), self._placed[path]
            if local == main:
                self._add(local, storage.sha256(local), self._contents.describe_decoded(cube, placed))
            elif local.exists():
                described = RestoredFile(placed, "decoded", f"a new file that describes {main.name}")
                self._add(local, storage.sha256(local), described)
            else:
                self._built.stale.append(placed)

    def _add(self, local: Path, sha256: str, described: RestoredFile, original: str | None = None) -> None:
        share_numbers(described.max_error)
        entry = None
        if described.difference:
            entry = RestoreEntry(
                status=described.status,
                difference=described.difference,
                size=local.stat().st_size,
                sha256=sha256,
                original_sha256=original,
                item=self._built.outcome.id,
                product=self._contents.digest,
                max_error=described.max_error,
            )
        self._built.files.append(BuiltFile(local, sha256, described, entry))
