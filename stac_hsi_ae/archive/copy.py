"""Copying products between archives, byte for byte."""

import errno
import hashlib
import os
import tempfile
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.archive.copy_results import CopiedItem, CopyError, CopyResult
from stac_hsi_ae.catalog.collection import FILE, MARK, MODEL_KEYS, description_of
from stac_hsi_ae.catalog.descriptions import differing_fields
from stac_hsi_ae.catalog.documents import Document, Json, Unreadable, read_document
from stac_hsi_ae.catalog.exact_layer import without_layer
from stac_hsi_ae.catalog.index import named_by_index
from stac_hsi_ae.catalog.layout import own_path, stated_sha256
from stac_hsi_ae.catalog.listing import as_ids
from stac_hsi_ae.catalog.protection import canonical_href
from stac_hsi_ae.catalog.provenance import EXACT_KEY, has_layer
from stac_hsi_ae.catalog.transfer import Transfer, plan_transfer
from stac_hsi_ae.catalog.writer import ArchiveWriter, writing_archive
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.product.assets import naming, read_model_file
from stac_hsi_ae.product.exact import naming_layer
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.progress import bar
from stac_hsi_ae.sources.archives import choose_items, item_id
from stac_hsi_ae.sources.opening import open_product, signer
from stac_hsi_ae.sources.options import Signer, StacSource
from stac_hsi_ae.storage.cache import REQUEST_BYTES
from stac_hsi_ae.storage.stores import Store, open_store

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def copy(
    archive: StacSource,
    output: storage.Href,
    ids: str | Sequence[str] = (),
    *,
    exact: bool | None = None,
    overwrite: bool = False,
    sign: Signer = None,
    progress: bool | None = None,
) -> CopyResult:
    """Copy products with their models into another archive, without coding them again.

    Each file is held against its checksum when it is read and again once it is stored. The call can be
    repeated, and leaves ``archive`` as it is.

    Parameters
    ----------
    archive : str, path-like, dict or pystac object
        The path or URL of an archive's folder, or its Collection, or one Item.
    output : str or path-like
        The archive to copy into, which need not exist: a folder, or an ``s3://``, ``gs://`` or ``az://`` prefix.
    ids : str or sequence of str, optional
        The ids of the Items to copy, by default all.
    exact : bool, optional
        Whether to copy the products' exact layers. By default each that an Item lists is copied, and the Item
        fails if its file is missing. False copies the products without them. True fails a lossy one that has none.
    overwrite : bool
        Whether to replace the output's product of the same source. One of another source is never replaced.
    sign : callable or str, optional
        A function that turns an href into the one to request, or its name as ``"module:function"``.
    progress : bool, optional
        Whether to show a progress bar. By default one is shown on a terminal.

    Returns
    -------
    CopyResult
        What became of each product.

    Raises
    ------
    CopyError
        If a product is damaged or refused. The others are copied first, and the error holds the result.
    HsiAeError
        If an id is unknown, or ``output`` is or lies in ``archive``. Nothing is copied then.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import copy, encode
    >>> cube = np.random.default_rng(0).integers(1000, size=(6, 20, 20), dtype="int16")
    >>> _ = encode(cube, "archive", max_error=2)
    >>> copy("archive", "backup").products[0].status
    'copied'
    >>> copy("archive", "backup").products[0].status
    'skipped'
    """
    sign_href = signer(sign)
    store = open_store(output)
    items = choose_items(archive, as_ids(ids))
    _refuse_same_archive(items, store)
    archive = named_by_index(archive) or archive
    named = archive if isinstance(archive, str | os.PathLike) else read_document(archive).href
    result = CopyResult(store.href(FILE), [])
    with (
        writing_archive(store, overwrite, _description(_confined(item, named) for item in items)) as writer,
        bar(len(items), "copying", "Item", progress) as progress_bar,
    ):
        copier = _Copier(writer, sign_href, exact)
        for item in items:
            result.products.append(copier.attempt(_confined(item, named)))
            progress_bar.update()
    if result.failures:
        raise CopyError(result)
    return result


class _Copier:
    """Copies products one by one through the scratch folder, and fetches each model once."""

    def __init__(self, writer: ArchiveWriter, sign: Callable[[str], str], exact: bool | None) -> None:
        self._writer = writer
        self._sign = sign
        self._exact = exact
        self._models = writer.scratch / "fetched"
        self._models.mkdir()

    def attempt(self, item: Document | Unreadable) -> CopiedItem:
        """Copy one product, or say why that failed. Only a full disk, which fails all, ends the run."""
        try:
            return self._copy(read_document(item))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_FULL:
                advice = "make room and run the command again; finished products are kept"
                raise OSError(
                    error.errno, f"{error.strerror} while copying {item_id(item)}; {advice}"
                ) from error
            # The message of an unexpected error may say little without its type.
            is_expected = isinstance(error, HsiAeError | OSError)
            message = error if is_expected else traceback.format_exception_only(error)[-1].strip()
            return CopiedItem(item_id(item), "failed", error=storage.redact(message))

    def _copy(self, document: Document) -> CopiedItem:
        if self._exact is False:
            document = Document(without_layer(document.data), document.href)
        elif self._exact:
            open_product(document, sign=self._sign, exact=True)
        transfer = plan_transfer(document)
        checksums = self._checksums(transfer)
        status, size = "skipped", 0
        if stored := self._copy_without_layer(transfer.item, checksums):
            status, size = "copied", self._add_layer(transfer, checksums, stored)
        else:
            stored = self._writer.find_copy(transfer.item, checksums)
        if stored is None:
            with tempfile.TemporaryDirectory(dir=self._writer.scratch) as name:
                folder = Path(name)
                paths = {key: self._fetch(transfer, key, folder, checksums) for key in transfer.sources}
                _check_product(transfer.item, paths)
                size = sum((folder / path).stat().st_size for path in checksums)
                models = {paths[key].name: paths[key].read_bytes() for key in MODEL_KEYS if key in paths}
                status, stored = self._writer.add_copy(transfer.item, checksums, folder, models)
        return CopiedItem(
            document.id,
            "copied" if status == "encoded" else status,
            stored["id"],
            self._writer.href(stored["id"]),
            size,
            differing_fields(transfer.item, stored),
        )

    def _copy_without_layer(self, item: Json, checksums: dict[str, str]) -> Json | None:
        """Find the output's copy of this very product, if all that it lacks is the exact layer."""
        if not has_layer(item):
            return None
        stored = self._writer.find_copy(without_layer(item), checksums)
        if stored is None or EXACT_KEY in stored["assets"]:
            return None
        ours, theirs = (stated_sha256(each["assets"]["residual"]) for each in (item, stored))
        return stored if ours == theirs else None

    def _add_layer(self, transfer: Transfer, checksums: dict[str, str], stored: Json) -> int:
        """Copy a product's exact layer alone, and give its size."""
        with tempfile.TemporaryDirectory(dir=self._writer.scratch) as folder:
            path = self._fetch(transfer, EXACT_KEY, Path(folder), checksums)
            size = path.stat().st_size
            product = open_product(self._writer.href(stored["id"]))
            Product(product.hrefs | {EXACT_KEY: str(path)}, product.name, exact=True)  # It refuses another's.
            self._writer.attach_layer(stored, transfer.item["assets"][EXACT_KEY], Path(folder))
        return size

    def _checksums(self, transfer: Transfer) -> dict[str, str]:
        """Give the SHA-256 of each file of the Item's folder. An asset that a user added may state none."""
        checksums: dict[str, str] = {}
        for key, href in transfer.sources.items():
            asset = transfer.item["assets"][key]
            if path := own_path(asset):
                with naming(key, href):
                    sha256 = stated_sha256(asset) or storage.sha256(self._sign(href))
                    if checksums.setdefault(path, sha256) != sha256:
                        raise DamagedError("the Item lists it twice, with two checksums")
        return checksums

    def _fetch(self, transfer: Transfer, key: str, folder: Path, checksums: dict[str, str]) -> Path:
        """Bring an asset into the scratch folder, and refuse it unless it has its size and checksum."""
        asset, href = transfer.item["assets"][key], self._sign(transfer.sources[key])
        path = own_path(asset)
        with naming_layer(href) if key == EXACT_KEY else naming(key, href):
            if path is None:
                return self._fetch_model(asset, href)
            target = folder / path
            target.parent.mkdir(parents=True, exist_ok=True)
            digest = hashlib.sha256()
            with storage.reading_whole([href]):
                size = storage.size(href)
                if asset.get("file:size", size) != size:
                    raise DamagedError(f"it holds {size:,} bytes, but the Item states {asset['file:size']}")
                with storage.open_binary(href) as source, target.open("wb") as file:
                    while block := source.read(REQUEST_BYTES):
                        digest.update(block)
                        file.write(block)
            _check_sha256(digest.hexdigest(), checksums[path])
        return target

    def _fetch_model(self, asset: Json, href: str) -> Path:
        target = self._models / storage.file_name(asset["href"])
        data = target.read_bytes() if target.exists() else read_model_file(href)
        _check_sha256(hashlib.sha256(data).hexdigest(), stated_sha256(asset))
        if not target.exists():
            target.write_bytes(data)
        return target


def _check_sha256(found: str, stated: str | None) -> None:
    if found != stated:
        raise DamagedError("its checksum is not the one in the Item")


def _check_product(item: Json, paths: dict[str, Path]) -> None:
    """Refuse fetched files that have their checksums, but are not the product that the Item describes."""
    assets = {key: {"href": str(path)} for key, path in paths.items()}
    open_product(Document(item | {"assets": assets})).check_assets()


def _refuse_same_archive(items: Iterable[Document | Unreadable], store: Store) -> None:
    """Refuse an output that is the archive of one of the Items, or lies in it."""
    output = canonical_href(store.root)
    for item in items:
        if item.href:
            folder = canonical_href(item.href).rpartition("/")[0]
            root, _, name = folder.rpartition("/")
            if name == item_id(item) and f"{output}/".startswith(f"{root}/"):
                raise HsiAeError(
                    f"{store.root} is or lies in the archive that is copied; choose another output"
                )


def _confined(item: Document | Unreadable, archive: storage.Href | None) -> Document | Unreadable:
    """Refuse a local Item outside the archive, to which a stranger's Collection could lead."""
    if not archive or not item.href or storage.is_remote(item.href):
        return item
    if not storage.is_remote(archive):
        folder = archive if os.path.isdir(archive) else Path(archive).parent
        if Path(canonical_href(item.href)).is_relative_to(canonical_href(folder)):
            return item
    message = f"{item.href} lies outside {storage.redact(archive)}; if it is yours, name its own archive"
    return Unreadable(item.href, HsiAeError(message))


def _description(items: Iterable[Document | Unreadable]) -> Json:
    """Give the title, licence and so on of the Items' Collection, if they share one of ours."""
    with suppress(HsiAeError, OSError):
        hrefs = {
            storage.join(item.href, f"../{FILE}")
            for item in items
            if isinstance(item, Document) and item.href
        }
        if len(hrefs) == 1:
            collection = read_document(hrefs.pop()).data
            if MARK in collection:
                return description_of(collection)
    return {}
