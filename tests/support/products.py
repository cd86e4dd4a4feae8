"""Making products, and finding their files."""

import json
from pathlib import Path

from stac_hsi_ae import encode


def product_of(source, folder, **options):
    """The path of the Item."""
    return Path(encode(source, folder, **options).scenes[0].item)


def asset(item, key):
    return (item.parent / json.loads(item.read_text())["assets"][key]["href"]).resolve()


def same_bits(a, b):
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
