"""Damage is refused with the asset's name, and salvage keeps what is whole."""

import json
import shutil
import struct

import numpy as np
import pytest
from click.testing import CliRunner
from xxhash import xxh3_64_intdigest

from stac_hsi_ae import DamagedError, HsiAeError, decode, verify
from stac_hsi_ae.cli import main
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import counts, scene_of

NEEDED = ["codes", "residual", "model"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    np.save(folder / "cube.npy", counts(34, 130, 140))
    return product_of(folder / "cube.npy", folder / "archive", max_error=9, axes="band,row,column")


@pytest.fixture
def item(original, tmp_path):
    shutil.copytree(original.parents[1], tmp_path / "archive")
    return tmp_path / "archive" / original.parent.name / original.name


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1 << position % 8
    path.write_bytes(data)


@pytest.mark.parametrize("key", NEEDED)
def test_any_flipped_bit_is_refused(item, key):
    path = asset(item, key)
    size = path.stat().st_size
    for position in [*range(0, 290, 7), *np.linspace(290, size - 1, 15).astype(int).tolist()]:
        flip(path, position)
        with pytest.raises(DamagedError, match=f"the {key} asset .*{path.name}"):
            decode(item)
        flip(path, position)


@pytest.mark.parametrize("key", NEEDED)
@pytest.mark.parametrize("harm", ["empty", "half", "one byte short", "one byte long", "missing"])
def test_a_file_of_the_wrong_length_is_refused(item, key, harm):
    path = asset(item, key)
    data = path.read_bytes()
    path.unlink()
    if harm != "missing":
        path.write_bytes(
            (data + b"\0")[: {"empty": 0, "half": len(data) // 2, "one byte short": -2}.get(harm)]
        )
    for check in (decode, verify):
        with pytest.raises(DamagedError, match=f"the {key} asset"):
            check(item)


@pytest.mark.parametrize("key", NEEDED)
@pytest.mark.parametrize("window", [None, (0, 0, 9, 9)])
def test_another_products_asset_is_refused(item, tmp_path, key, window):
    other = product_of(counts(34, 130, 140, seed=1), tmp_path / "other", max_error=9)
    shutil.copy(asset(other, key), asset(item, key))
    with pytest.raises(DamagedError, match=key):
        decode(item, window=window)


def test_the_assets_of_another_item_are_refused_together(item, tmp_path):
    other = product_of(counts(34, 130, 140, seed=1), tmp_path / "other", max_error=9)
    for key in NEEDED:
        shutil.copy(asset(other, key), asset(item, key))
    with pytest.raises(DamagedError, match="residual asset"):
        decode(item)


@pytest.mark.parametrize("key", ["residual", "model"])
def test_a_newer_format_is_refused(item, key):
    data = bytearray(asset(item, key).read_bytes())
    data[8] += 1
    data[22:30] = struct.pack("<Q", xxh3_64_intdigest(data[:22]))
    asset(item, key).write_bytes(data)
    with pytest.raises(HsiAeError, match=f"the {key} asset .* format version 3.*upgrade"):
        decode(item)


@pytest.mark.parametrize("harm", ["flip", "truncate"])
def test_salvage_keeps_the_whole_tiles_and_masks_the_rest(item, harm):
    whole, path = decode(item), asset(item, "residual")
    if harm == "flip":
        flip(path, path.stat().st_size // 3)
    else:
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    saved = decode(item, salvage=True)
    assert 0 < saved.mask.mean() < 0.6
    assert same_bits(saved.compressed(), whole[~saved.mask])


def test_verify_compares_with_the_source(item, original, tmp_path):
    source = original.parents[2] / "cube.npy"
    assert verify(item.parents[1], source=source)[0].source == str(source)
    changed = np.load(source)
    changed[3, 100, 100] += 1
    np.save(tmp_path / "cube.npy", changed)
    with pytest.raises(DamagedError, match="no source given has the samples"):
        verify(item, source=tmp_path / "cube.npy")


def test_verify_names_each_bad_item_of_a_folder_and_goes_on(item):
    folder = item.parents[1]
    flip(asset(product_of(counts(), folder), "thumbnail"), 99)
    result = CliRunner().invoke(main, ["verify", str(folder)])
    assert result.exit_code == 1
    assert "cube: ok" in result.output
    assert "scene: the thumbnail asset" in result.output


def test_verify_notices_an_item_that_is_gone_or_overstates(item):
    described = json.loads(item.read_text())
    described["properties"]["hsi_ae:max_error"] = 1
    item.write_text(json.dumps(described))
    with pytest.raises(DamagedError, match="hsi_ae:max_error"):
        verify(item)
    item.unlink()
    with pytest.raises(DamagedError, match=item.name):
        verify(item.parents[1])


def test_info_shows_the_bound_and_the_size(item):
    total = sum(asset(item, key).stat().st_size for key in NEEDED)
    output = CliRunner().invoke(main, ["info", str(item)]).output
    assert f"{total:,} bytes" in output
    assert "Bound:          9" in output


@pytest.mark.parametrize("key", ["residual", "model"])
def test_salvage_sees_past_a_damaged_header(item, key):
    whole = decode(item)
    flip(asset(item, key), 11)
    assert same_bits(decode(item, salvage=True).compressed(), whole.ravel())


def test_salvage_names_the_asset_when_nothing_is_left(item):
    asset(item, "codes").write_bytes(b"II*")
    with pytest.raises(DamagedError, match=r"no tile .* the codes asset"):
        decode(item, salvage=True)


def test_verify_of_a_folder_names_sources_that_it_lacks(item, original, tmp_path):
    sources = [original.parents[2] / "cube.npy", tmp_path / "forgotten.npy"]
    np.save(sources[1], counts(34, 20, 20))
    assert not verify(item, source=sources)[0].problems
    with pytest.raises(DamagedError, match=r"forgotten\.npy: no sound product"):
        verify(item.parents[1], source=sources)


def test_a_product_is_not_its_own_source(tmp_path):
    product_of(counts(), tmp_path, lossless=True)
    with pytest.raises(DamagedError, match="no source given"):
        verify(tmp_path, source=tmp_path)


def test_verify_notices_a_source_with_another_nodata_value(tmp_path):
    item = product_of(scene_of(counts(), -1), tmp_path, lossless=True)
    with pytest.raises(DamagedError, match="another nodata"):
        verify(item, source=scene_of(counts(), -2))
