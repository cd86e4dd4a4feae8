"""Expanding what a user names into single sources."""

import io
import json

import fsspec
import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, encode, open_scene
from stac_hsi_ae.sources.finding import as_list, find_sources, source_label
from tests.support.scenes import small_cube, write_source
from tests.support.stac import data_asset, listed, source_item


def test_a_file_that_cannot_be_searched_is_named_without_its_signature(web):
    with pytest.raises(HsiAeError, match=r"x\.tif is not a STAC API"):
        find_sources(f"{web}/x.tif?sig=SECRET", time="2020")


def test_a_search_reports_why_the_api_did_not_answer(web):
    with pytest.raises(HsiAeError, match="403"):
        find_sources(f"{web}/private/v1", time="2020")


def test_search_terms_for_an_array_are_refused():
    with pytest.raises(HsiAeError, match="the array is not a STAC API"):
        find_sources(small_cube(), time="2020")


def test_max_items_limits_a_folder_of_scenes_and_one_that_holds_a_collection(tmp_path):
    paths = [str(write_source(tmp_path / f"in/{name}.tif", small_cube(n))) for n, name in enumerate("abc")]
    assert find_sources(tmp_path / "in", max_items=1) == paths[:1]
    encode(tmp_path / "in", tmp_path / "out", max_items=2)
    assert listed(tmp_path / "out") == ["a", "b"]
    assert [item.id for item in find_sources(tmp_path / "out", max_items=1)] == ["a"]
    with pytest.raises(HsiAeError, match="`max_items` is a count of at least 1"):
        find_sources(tmp_path / "in", max_items=0)


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="max_item"):
        find_sources(small_cube(), max_item=1)


def test_an_open_file_is_one_source_and_a_list_of_them_several(tmp_path):
    first, second = (write_source(tmp_path / f"{name}.tif", small_cube(n)) for n, name in enumerate("ab"))
    with first.open("rb") as a, second.open("rb") as b:
        assert as_list(a) == [a]
        assert source_label(a).endswith("a.tif")
        assert len(find_sources(a)) == 1
        result = encode([a, b], tmp_path / "out", lossless=True)
    assert listed(tmp_path / "out") == ["a", "b"]
    np.testing.assert_array_equal(decode(result.items[1]), small_cube(1))


def test_files_in_memory_and_from_fsspec_are_sources_and_a_closed_one_fails_alone(tmp_path, web):
    paths = [write_source(tmp_path / f"{n}.tif", small_cube(n)) for n in range(2)]
    item = json.dumps(source_item("x", {"image": data_asset(f"{web}/0.tif")})).encode()
    with fsspec.open(f"{web}/1.tif") as remote, paths[0].open("rb") as closed:
        closed.close()
        assert source_label(remote) == f"{web}/1.tif"
        *found, failed = find_sources([io.BytesIO(paths[0].read_bytes()), remote, io.BytesIO(item), closed])
        for source, seed in zip(found, [0, 1, 0], strict=True):
            np.testing.assert_array_equal(open_scene(source).read(), small_cube(seed))
        unsigned = open_scene(remote, sign=lambda href: pytest.fail("an open file was signed"))
        np.testing.assert_array_equal(unsigned.read(), small_cube(1))
    assert source_label(failed) == str(paths[0])
    with pytest.raises(HsiAeError, match="closed"):
        open_scene(failed)
