"""Bytes at an href: a local path, an http(s), s3, gs or az URL, or a file that a user has opened."""

from stac_hsi_ae.storage.backends.base import Stat
from stac_hsi_ae.storage.hrefs import Href, file_name, gdal_name, is_remote, join, redact, scheme_of, sibling
from stac_hsi_ae.storage.open_files import Readable, href_of, is_in_memory, is_open_file
from stac_hsi_ae.storage.paths import (
    file_url,
    path_below,
    path_of_file_url,
    relative_path,
    shared_folder,
    with_slashes,
)
from stac_hsi_ae.storage.reading import (
    exists,
    local_copy,
    open_binary,
    read_bytes,
    reading_whole,
    sha256,
    size,
    stat,
)
from stac_hsi_ae.storage.remote import ForbiddenError
from stac_hsi_ae.storage.writing import check_writable, refuse_existing, remove, staged

__all__ = [
    "ForbiddenError",
    "Href",
    "Readable",
    "Stat",
    "check_writable",
    "exists",
    "file_name",
    "file_url",
    "gdal_name",
    "href_of",
    "is_in_memory",
    "is_open_file",
    "is_remote",
    "join",
    "local_copy",
    "open_binary",
    "path_below",
    "path_of_file_url",
    "read_bytes",
    "reading_whole",
    "redact",
    "refuse_existing",
    "relative_path",
    "remove",
    "scheme_of",
    "sha256",
    "shared_folder",
    "sibling",
    "size",
    "staged",
    "stat",
    "with_slashes",
]
