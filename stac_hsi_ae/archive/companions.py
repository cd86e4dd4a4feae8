"""Copying a source's masks and metadata files beside its product."""

import hashlib
import mimetypes
import os
from collections.abc import Container
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.archive.source_files import SourceProduct
from stac_hsi_ae.catalog import items
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.provenance import PRODUCT_KEYS, digest
from stac_hsi_ae.delivery.keep import Companion
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.scene.base import Scene

BINARY = "application/octet-stream"
DIGITS_IN_NAMES = 12  # hex digits of a hash, which keep a new file from replacing one with other content
_COPY_BYTES = 16 << 20  # at a time, so that a remote companion takes few requests


def copy_companions(
    scene: Scene, absent: Container[str], folder: Path
) -> tuple[dict[str, Json], dict[str, Companion], list[str]]:
    """Copy a source's companion files, and give by key their assets and copies, and a note on each missing one.

    The files keep their names, by which a header finds its raster. So it is their subfolder that is named
    after their content. ``absent`` holds the hrefs of those that did not exist when the source was opened.
    """
    subfolder = folder / "companions"
    assets: dict[str, Json] = {}
    origins = {}
    missing = []
    for number, (key, href) in enumerate(scene.companions.items()):
        if href in absent:
            missing.append(f"{key} (there is no file {storage.redact(href)})")
            continue
        subfolder.mkdir(exist_ok=True)
        path = subfolder / items.safe_name(storage.file_name(href))
        if path.name.lower() in map(str.lower, os.listdir(subfolder)):  # Many disks ignore the case.
            path = path.with_name(f"{number}_{path.name}")
        written = _copy_file(href, path)
        while key in PRODUCT_KEYS or key in assets:
            key = f"source_{key}"
        origins[key] = href
        media_type, _ = mimetypes.guess_type(path.name)
        assets[key] = items.file_asset(path, media_type or BINARY, ["metadata"])
        if assets[key]["file:checksum"] != items.SHA256_MULTIHASH + written:
            raise HsiAeError(f"{scene.name} is not stored, since its companion {key} could not be read back")
    if not assets:
        return {}, {}, missing
    name = f"companions-{digest(assets)[:DIGITS_IN_NAMES]}"
    subfolder.rename(folder / name)
    companions = {}
    for key, asset in assets.items():
        asset["href"] = f"./{name}/{asset['href'].removeprefix('./')}"
        sha256 = asset["file:checksum"].removeprefix(items.SHA256_MULTIHASH)
        companions[key] = Companion(origins[key], str(folder / asset["href"]), sha256)
    return assets, companions, missing


def _copy_file(href: str, path: Path) -> str:
    """Copy a file, and give the SHA-256 of the bytes that were read."""
    read = hashlib.sha256()
    with storage.open_binary(href) as source, path.open("wb") as target:
        while block := source.read(_COPY_BYTES):
            read.update(block)
            target.write(block)
    return read.hexdigest()


def check_carried_companions(source: SourceProduct, assets: dict[str, Json]) -> None:
    """Refuse a product's companion that is damaged, since its copy would get a checksum that hides this."""
    if source.item is None:
        return
    for key in assets.keys() & source.item.assets.keys():
        stated = str(source.item.assets[key].get("file:checksum"))
        if stated.startswith(items.SHA256_MULTIHASH) and stated != assets[key]["file:checksum"]:
            raise DamagedError(f"the companion {key} of {source.product.name} is damaged")
