"""The files that lie beside a file of labels or a library."""

from collections.abc import Iterable
from contextlib import suppress

from stac_hsi_ae import storage


def find_side_files(href: str, names: Iterable[str]) -> list[str]:
    """List the hrefs of those of the named files that exist beside ``href``."""
    found = []
    for name in names:
        sibling = storage.sibling(href, name)
        with suppress(storage.ForbiddenError):  # This is what many buckets say of a file that does not exist.
            if storage.exists(sibling):
                found.append(sibling)
    return found
