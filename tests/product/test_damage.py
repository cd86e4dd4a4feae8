"""Damage is refused with the asset's name, and salvage keeps what is whole."""

import shutil
import struct

import numpy as np
import pytest
from click.testing import CliRunner
from xxhash import xxh3_64_intdigest

from stac_hsi_ae import DamagedError, HsiAeError, decode, verify
from stac_hsi_ae.cli import main
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import counts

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
