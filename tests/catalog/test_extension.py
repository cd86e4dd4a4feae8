"""The ``hsi_ae`` extension as pystac sees it."""

import json
from urllib.request import urlopen

import pystac
import pytest
from pystac.extensions.base import ExtensionManagementMixin, PropertiesExtension

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.catalog.extension import HsiAeExtension, schema
from tests.support.stac import source_item


def test_it_is_a_pystac_extension_whose_schema_no_item_lists():
    item = pystac.Item.from_dict(source_item("x", {}, **{"hsi_ae:format_version": 1, "hsi_ae:ratio": 4.5}))
    fields = HsiAeExtension.ext(item, add_if_missing=True)
    HsiAeExtension.add_to(item)
    assert isinstance(fields, PropertiesExtension) and isinstance(fields, ExtensionManagementMixin)
    assert (fields.ratio, fields.max_error, item.stac_extensions) == (4.5, None, [])
    assert HsiAeExtension.get_schema_uri().startswith("file://")
    with urlopen(HsiAeExtension.get_schema_uri()) as file:
        assert json.load(file) == schema()


def test_it_cannot_be_added_to_another_item():
    item = pystac.Item.from_dict(source_item("x", {}))
    with pytest.raises(HsiAeError, match="not written by"):
        HsiAeExtension.add_to(item)
    assert not HsiAeExtension.has_extension(item) and item.stac_extensions == []
