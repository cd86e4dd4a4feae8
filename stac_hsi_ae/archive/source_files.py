"""Which files make up a source, and the paths that ``restore`` will give them."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import PREFIX, Document, read_document
from stac_hsi_ae.delivery.file_state import FileState
from stac_hsi_ae.delivery.record import ASSET_KEY, checked_path
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import SIDECAR_SUFFIXES
from stac_hsi_ae.scene.selection import band_indices
from stac_hsi_ae.sources.finding import FoundSource
from stac_hsi_ae.sources.item_assets import AssetLocator
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import SourceOptions

# A larger JSON file is a list of Items, which is not parsed again for each. An Item of a thousand band
# assets is smaller.
_MAX_ITEM_BYTES = 4 << 20


@dataclass(frozen=True)
class SourceProduct:
    """A product of ours that is the source.

    Attributes
    ----------
    product : Product
        The product, with all its bands.
    bands : list of int
        The indices of those that are encoded.
    item : Document or None
        Its Item.
    """

    product: Product
    bands: list[int]
    item: Document | None


@dataclass(frozen=True)
class SourceFiles:
    """All files of a source.

    Attributes
    ----------
    hrefs : list of str
        The scene's files and companions, the sidecars that no reader uses, and a local Item with its assets.
    not_kept : list of str
        The reader's notes, without those on files that are among ``hrefs``.
    is_fetched_in_part : bool
        Whether only some bands of a remote file are read. Hashing it would take all of it, so such a source
        gets no record.
    product : SourceProduct or None
        Set if these are the files of a product, whose own record is then carried over.
    """

    hrefs: list[str]
    not_kept: list[str]
    is_fetched_in_part: bool = False
    product: SourceProduct | None = None

    @property
    def read_whole(self) -> list[str]:
        """The files of which every byte will be read."""
        return [] if self.is_fetched_in_part else self.hrefs


def find_files(source: FoundSource, scene: Scene, options: SourceOptions) -> SourceFiles:
    """List the files of a source that has been opened as ``scene`` with these options."""
    hrefs = [*scene.files, *scene.companion_files.values()]
    if product := _source_product(source, scene, options):
        return _files_of_product(product, hrefs, scene)
    not_kept = list(scene.not_kept)
    if isinstance(source, Document):
        # Where the user has to choose an asset, the others may well be cubes that get products of their own.
        takes_all = options.get("asset") is None
        for key, href in _local_assets(source, scene).items():
            note = f"the asset {key}"
            if takes_all or note not in not_kept:
                hrefs.append(href)
                not_kept = [other for other in not_kept if other != note]
        if _has_own_file(source):
            text = Path(str(source.href)).read_text("latin-1")
            if storage.redact(text) == text:
                hrefs.append(str(source.href))
            else:
                name = storage.file_name(str(source.href))
                not_kept.append(f"the file {name} (a URL in it has a query or password, which may be secret)")
    hrefs += _sidecars(hrefs)
    kept = {f"the file {storage.file_name(href)}" for href in hrefs}
    not_kept = [note for note in not_kept if note not in kept]
    is_fetched_in_part = any(storage.is_remote(cube.href) and None in cube.bands for cube in scene.cube_files)
    if is_fetched_in_part:
        not_kept.append("the source's files (only some of their bands were fetched)")
    return SourceFiles(list(dict.fromkeys(hrefs)), not_kept, is_fetched_in_part)


def take_states(files: SourceFiles, scene: Scene, folders: Sequence[str]) -> dict[str, FileState]:
    """Take the state of each file, by the path to restore it to. A companion that is missing is passed over."""
    states = []
    for href in files.hrefs:
        try:
            states.append(FileState.of(href))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            if href in scene.files:
                raise
    return dict(zip(relative_paths([state.href for state in states], folders), states, strict=True))


def relative_paths(hrefs: Sequence[str], folders: Sequence[str]) -> list[str]:
    """Give the files of one source distinct relative paths.

    Local files are named from the first of the user's ``folders`` that holds any of them, or from the nearest
    folder above it that holds all. Without such a folder they are named from the one that they share. Remote
    files have only their names.
    """
    local = {href: _as_named(href, folders) for href in hrefs if not storage.is_remote(href)}
    parents = [path.parent for path in local.values()]
    named = _holding(local.values(), folders)
    root = storage.shared_folder([*parents, *named[:1]])
    names: list[str] = []
    for href in hrefs:
        path = local.get(href)
        name = path.relative_to(root or path.anchor).as_posix() if path else _remote_name(href)
        while name in names:
            name = f"{len(names)}/{name}"
        names.append(name)
    return names


def _holding(paths: Iterable[Path], folders: Sequence[str]) -> list[str]:
    """Pick the folders that hold any of these files. A shell's pattern may have named thousands."""
    above = {os.path.normcase(parent) for path in paths for parent in path.parents}
    return [folder for folder in folders if os.path.normcase(folder) in above]


def _as_named(href: str, folders: Sequence[str]) -> Path:
    """Spell a file's path through the user's folder, also if that is a link and an Item names its target."""
    path = Path(os.path.abspath(href))
    if _holding([path], folders):
        return path
    resolved = path.parent.resolve() / path.name
    for folder in folders:
        if resolved.is_relative_to(Path(folder).resolve()):
            return folder / resolved.relative_to(Path(folder).resolve())
    return path


def _remote_name(href: str) -> str:
    try:
        return checked_path(storage.file_name(href))
    except ValueError:
        return "scene"


def _sidecars(hrefs: list[str]) -> list[str]:
    """Find the sidecars of local files. Only GDAL's reader lists them, and only those that it uses."""
    local = [href for href in hrefs if not storage.is_remote(href)]
    return [href + suffix for href in local for suffix in SIDECAR_SUFFIXES if os.path.isfile(href + suffix)]


def _local_assets(item: Document, scene: Scene) -> dict[str, str]:
    """Give by key those of an Item's local assets that may be copied into an archive."""
    hrefs = {key: item.asset_href(key) for key in item.assets}
    # They are all described as metadata, so that only their place decides, as it does for companions.
    assets = {
        key: {"href": href, "roles": ["metadata"]} for key, href in hrefs.items() if os.path.isfile(href)
    }
    if not assets or not scene.files or storage.is_remote(scene.files[0]):
        return {}
    locator = AssetLocator(Document({"assets": assets}, item.href), sign=str)
    allowed, _ = locator.locate_companions((), scene.files[0])
    return allowed


def _has_own_file(item: Document) -> bool:
    """Tell whether an Item is a local file. One from a list has the list's href, and a self link may mislead."""
    if item.href is None or not os.path.isfile(item.href) or os.path.getsize(item.href) > _MAX_ITEM_BYTES:
        return False
    with suppress(HsiAeError):
        stored = read_document(item.href)
        return stored.is_item and stored.id == item.id
    return False


def _source_product(source: FoundSource, scene: Scene, options: SourceOptions) -> SourceProduct | None:
    item = None
    if isinstance(source, Product):
        product = source
        item = read_document(source.href) if source.href else None
    elif isinstance(source, Document) and source.is_product:
        product = scene if isinstance(scene, Product) else open_product(source, sign=options.get("sign"))
        item = source
    else:
        return None
    return SourceProduct(
        product, product.checked_bands(band_indices(product.meta, options.get("bands"))), item
    )


def _files_of_product(source: SourceProduct, hrefs: list[str], scene: Scene) -> SourceFiles:
    """List a product's files, and note again what it did not keep of the first source."""
    properties = source.item.properties if source.item else {}
    not_kept = [*map(str, properties.get(f"{PREFIX}not_kept") or []), *scene.not_kept]
    if ASSET_KEY in source.product.hrefs:
        hrefs = [*hrefs, source.product.hrefs[ASSET_KEY]]
    elif source.item and source.item.link("derived_from"):
        not_kept.append("the first source's files (the product that was encoded has no record of them)")
    return SourceFiles(list(dict.fromkeys(hrefs)), not_kept, product=source)
