"""Building Items."""

import json
from datetime import datetime

from stac_hsi_ae.catalog.items import build_item, extension_url, to_bytes


def test_an_item_keeps_its_version_its_sources_name_and_only_the_extensions_in_use(monkeypatch):
    monkeypatch.setenv("PYSTAC_STAC_VERSION_OVERRIDE", "1.0.0")
    assets = {"map": {"href": "./map.tif", "bands": [{"eo:center_wavelength": 0.5}]}}
    time = datetime.fromisoformat("2024-06-30T10:20:45+02:00")
    item = build_item("x", geometry=None, bbox=None, time=time, assets=assets, derived_from="/in/a\\b.tif")
    assert (item["stac_version"], item["properties"]["datetime"]) == ("1.1.0", "2024-06-30T08:20:45Z")
    assert item["stac_extensions"] == [extension_url("eo"), extension_url("processing")]
    assert item["links"] == [{"rel": "derived_from", "href": "/in/a\\b.tif"}]
    assert item["assets"] == assets and "bbox" not in item


def test_a_document_has_a_line_for_each_property_and_reads_back():
    bands = [{"name": f"b\n{number}", "eo:center_wavelength": 0.5} for number in range(300)]
    document = {"id": 'é"', "bbox": [1, 2.5], "links": [], "properties": {"bands": bands, "none": {}}}
    text = to_bytes(document)
    assert json.loads(text) == document
    assert len(text.splitlines()) == 12 and b" " not in text.splitlines()[-4].partition(b"[")[2]
