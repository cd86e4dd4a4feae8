"""Whole deliveries through encode, verify and restore."""

import json
from pathlib import Path

import numpy as np
import pytest

from stac_hsi_ae import EncodeError, decode, encode, open_scene, restore
from stac_hsi_ae.product import sampling, writer
from stac_hsi_ae.scene import missions
from stac_hsi_ae.scene.geolocation import geolocation
from tests.support.commands import command
from tests.support.missions import lookup_table, positions, write_classic, write_prisma, write_raster
from tests.support.scenes import small_cube


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_lossy_flight_line_keeps_all_but_its_image_bit_for_bit(tmp_path):
    image = write_classic(tmp_path / "line")
    (item,) = encode(tmp_path / "line", tmp_path / "archive", max_error=5).items
    assert json.loads(Path(item).read_text())["properties"]["instruments"] == ["aviris"]
    restore(tmp_path / "archive", output=tmp_path / "back")
    before, after = contents(tmp_path / "line"), contents(tmp_path / "back")
    assert [name for name in before if before[name] != after[name]] == [image.name]


def test_prisma_comes_back_with_every_byte(tmp_path):
    write_prisma(tmp_path / "in/x.he5", "L2C")
    (item,) = encode(tmp_path / "in", tmp_path / "archive", lossless=True).items
    np.testing.assert_allclose(geolocation(open_scene(item)).positions(), positions(), atol=1e-5)
    listed = command("verify", tmp_path / "archive", "--source", tmp_path / "in", "--removable", status=0)
    assert listed.stdout.split() == [str(tmp_path / "in/x.he5")]
    restore(tmp_path / "archive", output=tmp_path / "back")
    assert contents(tmp_path / "back") == contents(tmp_path / "in")


def test_a_lossy_product_of_prisma_is_held_against_the_right_bands(tmp_path):
    write_prisma(tmp_path / "in/x.he5", "L1", compression="gzip")
    encode(tmp_path / "in", tmp_path / "archive", max_error=2)
    listed = command("verify", tmp_path / "archive", "--source", tmp_path / "in", "--removable", status=0)
    assert listed.stdout.split() == [str(tmp_path / "in/x.he5")]


@pytest.mark.parametrize(
    "mode", [{}, {"max_error": 5, "keep_exact": True}, {"rmse": 2}, {"codes_only": True}]
)
def test_geolocation_on_its_own_is_lossless_in_every_mode(tmp_path, caplog, mode):
    rasters = {"a": lookup_table(), "b": positions()}
    sources = [write_raster(tmp_path / name, samples) for name, samples in rasters.items()]
    result = encode(sources, tmp_path / "archive", **mode)
    for outcome, samples in zip(result.scenes, rasters.values(), strict=True):
        np.testing.assert_array_equal(decode(outcome.item), samples, strict=True)
        assert outcome.fields["mode"] == "lossless"
    assert "a holds geolocation or masks, so it is kept losslessly" in caplog.text
    assert [outcome.status for outcome in encode(sources, tmp_path / "archive", **mode).scenes] == [
        "skipped"
    ] * 2


def test_a_lossy_product_of_geolocation_is_not_taken_for_done(tmp_path, monkeypatch):
    source = write_raster(tmp_path / "x_glt", lookup_table())
    with monkeypatch.context() as patch:
        for module in (sampling, writer):
            patch.setattr(module, "must_be_lossless", lambda scene: False)
        encode(source, tmp_path / "archive", max_error=2)
    with pytest.raises(EncodeError, match="a lossy mode, although it holds geolocation"):
        encode(source, tmp_path / "archive", max_error=2)
    (item,) = encode(source, tmp_path / "archive", max_error=2, overwrite=True).items
    np.testing.assert_array_equal(decode(item), lookup_table())


def test_another_scenes_companion_is_dropped_only_while_its_file_is_there(tmp_path, monkeypatch):
    cube = write_raster(tmp_path / "in/AV320231006t181013_000_RDN", small_cube())
    other = tmp_path / "in/AV320231006t181013_001_OBS.nc"
    other.write_text("angles")
    with monkeypatch.context() as patch:
        patch.setattr(
            missions, "companions_of", lambda _, listed: [other.name] if other.name in listed() else []
        )
        encode(cube, tmp_path / "archive")
    other.write_text("other angles")
    with pytest.raises(EncodeError, match="may be the only copy"):
        encode(cube, tmp_path / "archive", overwrite=True)
    other.write_text("angles")
    (item,) = encode(cube, tmp_path / "archive", overwrite=True).items
    assert not open_scene(item).companion_files
