"""The names of an archive's files, which tell a product's files from a user's own."""

import posixpath
import re

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.items import SHA256_MULTIHASH
from stac_hsi_ae.catalog.provenance import PRODUCT_KEYS

# The archive's folder of shared models.
MODELS = "models"
# A file in that folder, which is named after the start of its SHA-256.
MODEL_FILE = re.compile(r"(?P<digits>[0-9a-f]{16})\.(hsm|npz)")
# The archive's index, which is a folder of Parquet files, and the path of one of those from the archive.
INDEX = "items.parquet"
INDEX_PART: re.Pattern[str] = re.compile(r"items\.parquet/part-(?P<number>[0-9]{5})\.parquet")
# The paths, from an Item's folder, of a file that ``encode`` made and of one that it copied from the source.
ENCODED_FILE = re.compile(rf"({'|'.join(PRODUCT_KEYS)})-[0-9a-f]{{12}}\.\w+")
COMPANION_FILE = re.compile(r"companions-[0-9a-f]{12}/[^/]+")

# One part of a path that is not hidden and stays in its folder, also on Windows.
_PLAIN_NAME = re.compile(r"[^./\\:\0][^/\\:\0]*")
_SHA256_CHECKSUM = re.compile(rf"{SHA256_MULTIHASH}([0-9a-f]{{64}})")


def is_plain_name(name: str) -> bool:
    """Tell whether a name can only mean a visible file or folder inside the folder that it is joined to."""
    return _PLAIN_NAME.fullmatch(name) is not None


def is_plain_path(path: str) -> bool:
    """Tell whether each part of a relative path is a plain name."""
    return all(map(is_plain_name, path.split("/")))


def is_product_file(path: str) -> bool:
    """Tell whether a path from an Item's folder is one that ``encode`` gives to files."""
    return is_plain_path(path) and bool(ENCODED_FILE.fullmatch(path) or COMPANION_FILE.fullmatch(path))


def own_path(asset: Json) -> str | None:
    """Give an asset's path from its Item's folder, or None if its href leads elsewhere."""
    path = posixpath.normpath(asset["href"])
    return path if is_plain_path(path) and not storage.scheme_of(asset["href"]) else None


def own_files(item: Json) -> dict[str, Json]:
    """Give the assets inside an Item's folder, by their paths from it. No other is written or removed."""
    return {path: asset for asset in item["assets"].values() if (path := own_path(asset))}


def stated_sha256(asset: Json) -> str | None:
    """Give the SHA-256 that an asset states, in hexadecimal, or None if it states none."""
    match = _SHA256_CHECKSUM.fullmatch(str(asset.get("file:checksum")))
    return match[1] if match else None
