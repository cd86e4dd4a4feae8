"""Commands over an archive hold only a few Items at a time, and read each a fixed number of times."""

import weakref
from collections import Counter

import pandas as pd
import pytest

from stac_hsi_ae import detect, evaluate, extract, restore, similar, storage, verify
from stac_hsi_ae.catalog.documents import Document
from tests.support.many import CRS, corner, item_name, many_items

COUNT = 24
PIXEL = (item_name(3), 2, 5)
POINTS = pd.DataFrame([corner(number) for number in range(COUNT)], columns=["x", "y"]).add([100, -100])
COMMANDS = {
    "similar": lambda root: similar(root / "archive", root / "similar.geojson", pixel=PIXEL, overwrite=True),
    "detect": lambda root: detect(root / "archive", root / "maps", method="sam", pixel=PIXEL, overwrite=True),
    "extract": lambda root: extract(
        root / "archive", root / "a.csv", points=POINTS, points_crs=CRS, overwrite=True
    ),
    "verify": lambda root: verify(root / "archive", source=root / "sources"),
    "restore": lambda root: restore(root / "archive", root / "restored", overwrite=True),
    "evaluate": lambda root: evaluate(root / "archive", report=root / "a.html", overwrite=True),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("many")
    many_items(root / "archive", COUNT, sources=root / "sources")
    # With outputs to replace, the guard has to look at the whole archive.
    (root / "maps").mkdir()
    (root / "restored").mkdir()
    (root / f"restored/{item_name(0)}.tif").write_text("earlier")
    for name in ("similar.geojson", "a.csv", "a.html", *(f"maps/{item_name(n)}.tif" for n in range(COUNT))):
        (root / name).write_text("earlier")
    return root


@pytest.mark.parametrize("command", COMMANDS)
def test_few_items_are_held_and_none_is_read_again_for_each_other(root, command, monkeypatch):
    alive, most, reads = weakref.WeakValueDictionary(), [0], Counter()

    def properties(document):
        alive[id(document)] = document
        most[0] = max(most[0], len(alive))
        return document.data.get("properties", {})

    def read_bytes(href, *arguments, real=storage.read_bytes):
        reads[storage.file_name(href)] += 1
        return real(href, *arguments)

    monkeypatch.setattr(Document, "properties", property(properties))
    monkeypatch.setattr(storage, "read_bytes", read_bytes)
    COMMANDS[command](root)
    assert 0 < most[0] < COUNT * 2 / 3
    assert max(reads[f"{item_name(number)}.json"] for number in range(COUNT)) < COUNT / 3
