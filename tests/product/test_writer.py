"""Whatever the writer stores, the reader opens."""

import json
from dataclasses import replace

import numpy as np
import pytest

from stac_hsi_ae import DamagedError, EncodeError, decode, encode, info, open_scene
from stac_hsi_ae.codec import container, packing
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.product.sections import MAX_JSON_BYTES, Header, Trailer
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import counts, small_cube


def stored_header(item):
    residual = container.Container.from_bytes(asset(item, "residual").read_bytes(), container.RESIDUAL)
    return json.loads(packing.inflate(residual.read("scene"), MAX_JSON_BYTES))


def test_bands_that_each_have_tag_keys_of_their_own_come_back_with_them(tmp_path):
    cube = counts(425, 6, 6)
    bands = [
        Band(tags={**{f"term_{term}_of_{band}": f"{band}.{term}" for term in range(6)}, "sensor": "x"})
        for band in range(425)
    ]
    item = product_of(ArrayScene(cube, Metadata(6, 6, cube.dtype, bands)), tmp_path, lossless=True)
    assert same_bits(decode(item), cube)
    assert list(open_scene(item).meta.bands) == bands

    # A reader that knows only the columns opens it too, and finds the common tags.
    header = stored_header(item)
    assert len(header["meta"]["band_tags"]) * 425 <= 1 << 20
    assert {band.tags["sensor"] for band in metadata_json.from_dict(header["meta"]).bands} == {"x"}


@pytest.mark.parametrize("rare_tags", [[{}], [{"a": 1}] * 12, ["text"] * 12, None])
def test_malformed_rare_tags_are_damage(tmp_path, rare_tags):
    header = stored_header(product_of(small_cube(), tmp_path))
    assert "rare_band_tags" not in header
    with pytest.raises(DamagedError, match="description of the scene"):
        Header.from_bytes(packing.deflate(json.dumps(header | {"rare_band_tags": rare_tags}).encode()))


def test_a_scene_whose_metadata_the_reader_would_refuse_fails_and_the_others_are_stored(tmp_path):
    cube = small_cube()
    odd = ArrayScene(cube, replace(Metadata.plain(cube.shape, cube.dtype), tags={"orbit": 7}), name="odd")
    with pytest.raises(EncodeError, match="expected str, found int") as caught:
        encode([odd, small_cube(1)], tmp_path)
    assert [scene.status for scene in caught.value.result.scenes] == ["failed", "encoded"]
    assert not (tmp_path / "odd").exists()


@pytest.mark.parametrize("section", [Header, Plan, Trailer])
def test_a_section_that_cannot_be_read_back_never_replaces_a_product(tmp_path, monkeypatch, section):
    item = product_of(small_cube(), tmp_path, lossless=True)
    monkeypatch.setattr(section, "to_bytes", lambda self: b"nonsense")
    with pytest.raises(EncodeError, match="could not be read back"):
        encode(small_cube(), tmp_path, max_error=5, overwrite=True)
    assert same_bits(decode(item), small_cube())


def test_the_target_rmse_may_be_a_numpy_number(tmp_path):
    assert info(product_of(small_cube(), tmp_path, rmse=np.float32(5)))["target_rmse"] == 5
