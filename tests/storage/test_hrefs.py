import os

import pytest

from stac_hsi_ae import storage


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("cannot read https://u:p@w@host/a.tif?sig=a:b,c&x=1: gone", "cannot read https://host/a.tif: gone"),
        ("'s3://bucket/a@b' or http://h/?k=v.", "'s3://bucket/a@b' or http://h/."),
        ("/data/what?.tif", "/data/what?.tif"),
    ],
)
def test_passwords_and_signatures_are_dropped_from_text(text, clean):
    assert storage.redact(text) == clean


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_the_key_of_an_object_is_taken_literally(scheme):
    href = f"{scheme}://bucket/a #1/x%20y.tif"
    assert storage.is_remote(href)
    assert storage.file_name(href) == "x%20y.tif"
    assert storage.sibling(href, "x y.hdr") == f"{scheme}://bucket/a #1/x y.hdr"
    assert storage.join(href, "./b/z.json") == f"{scheme}://bucket/a #1/b/z.json"
    assert storage.join(href, "../../z.json") == f"{scheme}://bucket/z.json"
    assert storage.gdal_name(href) == f"/vsi{scheme}/bucket/a #1/x%20y.tif"


def test_a_web_url_is_percent_encoded_and_its_signature_stays_with_its_folder():
    href = "https://me:word@host/a/x%20y.tif?sig=1"
    assert storage.file_name(href) == "x y.tif"
    assert storage.sibling(href, "x y.hdr") == "https://me:word@host/a/x%20y.hdr?sig=1"
    assert storage.join(href, "../b.tif?sig=2") == "https://me:word@host/b.tif?sig=2"
    assert storage.join(href, "s3://bucket/b.tif") == "s3://bucket/b.tif"
    assert storage.gdal_name(href) == "/vsicurl/https://host/a/x%20y.tif"


def test_a_local_href_is_resolved_to_an_absolute_path(tmp_path):
    assert storage.join(tmp_path / "a" / "item.json", "../b.tif") == str(tmp_path / "b.tif")
    assert storage.join("", "b.tif") == os.path.abspath("b.tif")
