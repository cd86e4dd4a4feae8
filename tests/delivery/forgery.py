"""Changing a product's record and Item as a stranger would, with every checksum right."""

import hashlib
import json
from contextlib import contextmanager

from stac_hsi_ae.codec import container, packing
from stac_hsi_ae.delivery.record import MAX_LIST_BYTES
from tests.codec.fuzz import sections_of
from tests.support.products import asset


@contextmanager
def edited_item(item):
    data = json.loads(item.read_text())
    yield data
    item.write_text(json.dumps(data))


@contextmanager
def edited_sections(item):
    path = asset(item, "original")
    sections = sections_of(path, container.ORIGINAL)
    yield sections
    path.write_bytes(container.to_bytes(container.ORIGINAL, sections))
    with edited_item(item) as data:
        data["assets"]["original"] |= file_fields(path)


@contextmanager
def edited_listing(item):
    with edited_sections(item) as sections:
        listing = json.loads(packing.inflate(sections["files"], MAX_LIST_BYTES))
        yield listing
        sections["files"] = packing.deflate(json.dumps(listing).encode())


def file_fields(path):
    content = path.read_bytes()
    return {"file:size": len(content), "file:checksum": "1220" + hashlib.sha256(content).hexdigest()}


def files_in(folder):
    """The content of every file under a folder, by its relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
