"""The servers, each reached through its fsspec filesystem, which is imported only when it is needed.

fsspec's common methods tell neither which version of a file a range came from nor why a request failed, and
have no conditional replacement. So each backend makes those few calls in its own library's terms.
"""

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.backends.base import BucketObject, RemoteFile
from stac_hsi_ae.storage.hrefs import BUCKET_SCHEMES, WEB_SCHEMES, FileHref, redact, scheme_of

# The optional package that serves each kind of bucket.
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}


def remote_file(href: str) -> RemoteFile:
    """Give the file to read at a remote href."""
    if isinstance(href, FileHref):
        from stac_hsi_ae.storage.backends.opened import opened_file

        return opened_file(href)
    if scheme_of(href) in WEB_SCHEMES:
        from stac_hsi_ae.storage.backends.web import web_file

        return web_file(href)
    return bucket_object(href)


def bucket_object(href: str) -> BucketObject:
    """Give the object to read or write at a URL, which must lie in a bucket."""
    scheme = scheme_of(href)
    if scheme not in BUCKET_SCHEMES or isinstance(href, FileHref):
        raise HsiAeError(
            f"cannot write to {redact(href)}; an output is a local path, or an s3://, gs:// or az:// URL"
        )
    if "@" in href.split("/")[2]:
        raise HsiAeError(f"{redact(href)}: give credentials through the environment, and not in the URL")
    try:
        if scheme == "s3":
            from stac_hsi_ae.storage.backends.s3 import open_object
        elif scheme == "gs":
            from stac_hsi_ae.storage.backends.gs import open_object
        else:
            from stac_hsi_ae.storage.backends.az import open_object
    except ModuleNotFoundError as error:
        raise HsiAeError(
            f"{scheme}:// URLs need the package {error.name}: pip install {_PACKAGES[scheme]}"
        ) from None
    return open_object(href)
