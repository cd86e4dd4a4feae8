"""Checking products, alone and against their sources."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from stac_hsi_ae import DamagedError, verify
from stac_hsi_ae.cli import main
from tests.support.products import asset, product_of
from tests.support.scenes import counts, scene_of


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
