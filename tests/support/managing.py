"""A small archive for the tests that copy, remove and edit."""

import shutil
from contextlib import contextmanager

import pytest

from stac_hsi_ae import encode
from tests.support.scenes import small_cube, write_source
from tests.support.stac import data_asset, read_json, source_item, write_json


@pytest.fixture(scope="session")
def three_products(tmp_path_factory):
    """A folder of ``sources`` and their ``archive``. a and b share a model, and c has a companion."""
    folder = tmp_path_factory.mktemp("three")
    sources = folder / "sources"
    write_source(sources / "a.tif", small_cube(0), start_time="2020-01-01T00:00:00")
    write_source(sources / "b.tif", small_cube(1), east=600_000, start_time="2021-01-01T00:00:00")
    write_source(sources / "c/c.tif", small_cube(2, bands=7), east=700_000)
    (sources / "c/notes.xml").write_text("<notes/>")
    assets = {"data": data_asset("./c.tif"), "notes": {"href": "./notes.xml", "roles": ["metadata"]}}
    write_json(sources / "c/c.json", source_item("c", assets, platform="enmap"))
    encode([sources / "a.tif", sources / "b.tif", sources / "c/c.json"], folder / "archive", lossless=True)
    return folder


@pytest.fixture
def three(three_products, tmp_path):
    """A copy of that archive, to change."""
    return shutil.copytree(three_products / "archive", tmp_path / "archive")


@contextmanager
def changed_json(path):
    """Yield a file's JSON, and write it back."""
    document = read_json(path)
    yield document
    write_json(path, document)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
