"""Which files a product's record holds, under which paths, and what the Item lists as not kept."""

import errno
import shutil

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import EncodeError, encode, restore
from stac_hsi_ae.archive.source_files import relative_paths
from stac_hsi_ae.delivery.formats import raw
from stac_hsi_ae.delivery.placement import Placement
from stac_hsi_ae.delivery.rebuild import must_be_identical, open_record
from stac_hsi_ae.delivery.record import checked_path
from stac_hsi_ae.sources.opening import open_product
from tests.support.scenes import small_cube, write_envi, write_source
from tests.support.servers import serve
from tests.support.stac import catalogue, contents, data_asset, source_item, write_json


def encoded(source, out, **options):
    return encode(source, out, **(options or {"lossless": True})).scenes[0]


def recorded(outcome):
    return {file.path: file for file in open_record(open_product(outcome.item)).files}


def assert_comes_back(folder, out):
    restore(out, output=out.with_name("back"))
    assert contents(folder).items() <= contents(out.with_name("back")).items()


@pytest.fixture
def flight(tmp_path):
    """A folder with one ENVI scene far down, which has a companion, a sidecar and bytes before its samples."""
    folder = tmp_path / "in/2020/june"
    folder.mkdir(parents=True)
    write_envi(folder / "ang20200101t120000_rdn_img", small_cube(), offset=9, interleave="bil")
    write_envi(folder / "ang20200101t120000_rdn_loc", np.ones((3, 4, 4), "f4"))
    (folder / "ang20200101t120000_rdn_loc.aux.xml").write_text("<PAMDataset/>")
    return tmp_path / "in"


@pytest.mark.parametrize("named", ["in", "link"])
def test_paths_start_from_the_named_folder_and_all_that_comes_back_is_not_listed(flight, tmp_path, named):
    (tmp_path / "link").symlink_to(flight)
    outcome = encoded(tmp_path / named, tmp_path / "out")
    assert set(recorded(outcome)) == set(contents(flight))
    assert "not_kept" not in outcome.fields
    assert outcome.source_bytes == sum(map(len, contents(flight).values()))
    assert_comes_back(flight, tmp_path / "out")


def test_a_linked_file_has_the_name_of_its_link(tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    (tmp_path / "in/a/link.tif").symlink_to(write_source(tmp_path / "store/target.tif"))
    assert list(recorded(encoded(tmp_path / "in", tmp_path / "out"))) == ["a/link.tif"]


def write_catalogue(folder, **more_assets):
    write_source(folder / "a/data/cube.tif", nanometres=range(400, 520, 10))
    (folder / "a/data/preview.png").write_bytes(b"a picture")
    (folder / "a/data/mask.bin").write_bytes(b"a mask")
    assets = {
        "cube": data_asset(folder / "a/data/cube.tif"),
        "preview": {"href": "./data/preview.png", "roles": ["thumbnail"]},
        "mask": {"href": "./data/mask.bin", "roles": ["cloud"]},
    }
    write_json(folder / "a/item.json", source_item("a", assets | more_assets))
    write_json(folder / "catalog.json", catalogue(("item", "./a/item.json")))
    return ["a/data/cube.tif", "a/data/mask.bin", "a/data/preview.png", "a/item.json"]


@pytest.mark.parametrize("named", ["in", "in/catalog.json", "link"])
def test_a_local_item_and_its_assets_are_files_of_the_source(tmp_path, named):
    (tmp_path / "private.txt").write_text("not the Item's to give")
    paths = write_catalogue(tmp_path / "in", private={"href": "../../private.txt"})
    (tmp_path / "link").symlink_to(tmp_path / "in")
    outcome = encoded(tmp_path / named, tmp_path / "out")
    assert sorted(recorded(outcome)) == paths
    assert outcome.fields["not_kept"] == ["the asset private"]
    (tmp_path / "in/catalog.json").unlink()
    assert_comes_back(tmp_path / "in", tmp_path / "out")


def test_a_cube_that_was_not_chosen_is_listed_and_not_copied(tmp_path):
    write_source(tmp_path / "in/a/data/swir.tif")
    paths = write_catalogue(tmp_path / "in", swir=data_asset("./data/swir.tif"))
    outcome = encoded(tmp_path / "in", tmp_path / "out", asset="cube")
    assert (sorted(recorded(outcome)), outcome.fields["not_kept"]) == (paths, ["the asset swir"])


def test_an_item_with_a_signature_or_in_a_list_is_not_copied(tmp_path):
    paths = write_catalogue(tmp_path / "in", page={"href": "https://example.org/a.html?sig=SECRET"})
    outcome = encoded(tmp_path / "in", tmp_path / "out")
    assert sorted(recorded(outcome)) == paths[:-1]
    assert "the file item.json (a URL in it has a query" in outcome.fields["not_kept"][-1]
    features = [source_item("b", {"cube": data_asset("./a/data/cube.tif")})]
    listing = write_json(tmp_path / "in/list.json", {"type": "FeatureCollection", "features": features})
    assert list(recorded(encoded(listing, tmp_path / "out"))) == paths[:1]


@given(
    st.lists(
        st.sampled_from(["/a/x", "/a/1/x", "/b/x", "http://h/x", "http://h/1/x", "http://h/"]), unique=True
    )
)
def test_paths_are_distinct_and_relative(hrefs):
    paths = relative_paths(hrefs, ["/a"])
    assert len(set(map(checked_path, paths))) == len(hrefs)


def test_a_file_with_bands_left_out_is_listed_with_the_reason(flight, tmp_path):
    notes = encoded(flight, tmp_path / "out", bands="1-10").fields["not_kept"]
    assert notes[-1] == "the file 2020/june/ang20200101t120000_rdn_img (2 of its bands were left out)"
    assert "9 bytes before the samples" in notes


def test_a_remote_file_is_not_fetched_whole_for_a_few_bands(tmp_path):
    write_envi(tmp_path / "scene.img", np.tile(small_cube(), (40, 4, 4)))
    with serve(tmp_path) as server:
        outcome = encoded(f"{server.url}/scene.img", tmp_path / "out", bands="1-4")
    assert server.sent < (tmp_path / "scene.img").stat().st_size / 4
    assert "only some of their bands were fetched" in outcome.fields["not_kept"][-1]


def failing(error):
    def locate(*arguments):
        raise error

    return locate


@pytest.mark.parametrize(
    ("locate", "reason"),
    [
        (failing(KeyError("tag")), "its samples could not be located: KeyError: 'tag'"),
        (lambda *given: Placement([(9, 10**9)], True), "it states that samples lie beyond its end"),
    ],
)
def test_a_file_whose_samples_cannot_be_located_is_lost_and_still_encoded(
    flight, tmp_path, monkeypatch, locate, reason
):
    monkeypatch.setattr(raw, "locate", locate)
    outcome = encoded(flight, tmp_path / "out")
    assert outcome.fields["not_kept"][-1] == f"the file 2020/june/ang20200101t120000_rdn_img ({reason})"


def test_a_full_disk_loses_no_file(flight, tmp_path, monkeypatch):
    monkeypatch.setattr(raw, "locate", failing(OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(OSError, match="No space"):
        encoded(flight, tmp_path / "out")


def test_a_product_of_a_lossless_product_gives_the_first_originals(flight, tmp_path):
    first = encoded(flight, tmp_path / "first")
    second = encoded(first.item, tmp_path / "second")
    assert recorded(second) == recorded(first)
    assert second.source_bytes == first.source_bytes
    shutil.rmtree(tmp_path / "first")
    assert_comes_back(flight, tmp_path / "second")


def test_a_lossless_product_of_a_lossy_one_promises_no_identical_samples(flight, tmp_path):
    outcome = encoded(flight, tmp_path / "first", max_error=3)
    for name in ("second", "third"):
        outcome = encoded(outcome.item, tmp_path / name)
    (cube,) = (file for file in recorded(outcome).values() if file.cube)
    assert not must_be_identical(open_product(outcome.item), cube)
    for name in ("first", "third"):
        restore(tmp_path / name, output=tmp_path / f"{name}-back")
    first, third = (contents(tmp_path / f"{name}-back") for name in ("first", "third"))
    assert all(third[path] == first[path] for path in contents(flight))


def test_a_product_of_some_bands_keeps_the_files_of_those_and_the_earlier_notes(tmp_path):
    for band in (1, 2, 3):
        write_source(tmp_path / f"in/LT5_B{band}.TIF", small_cube(band, bands=1))
    (tmp_path / "in/notes.doc").write_text("notes")
    outcome = encoded(
        encoded(tmp_path / "in", tmp_path / "first").item, tmp_path / "out", bands="3,1", lossless=True
    )
    assert [file.cube and file.cube.bands for file in recorded(outcome).values()] == [[1], None, [0]]
    assert {"the file notes.doc", "the file LT5_B2.TIF (1 of its bands was left out)"} <= set(
        outcome.fields["not_kept"]
    )


def test_a_damaged_companion_of_a_product_is_not_passed_on(flight, tmp_path):
    first = encoded(flight, tmp_path / "first")
    next((tmp_path / "first").rglob("*_loc")).write_bytes(b"other")
    with pytest.raises(EncodeError, match=r"the companion .* is damaged"):
        encoded(first.item, tmp_path / "second")


def test_a_second_encoding_does_not_hide_that_only_codes_were_kept(flight, tmp_path):
    outcome = encoded(encoded(flight, tmp_path / "first", codes_only=True).item, tmp_path / "second")
    assert "_rdn_img (an earlier product kept only the codes" in outcome.fields["not_kept"][0]


def test_a_file_of_overviews_comes_back(tmp_path):
    source = write_source(tmp_path / "in/scene.tif")
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(source, "r+") as file:
        file.build_overviews([2])
    assert list(recorded(encoded(source, tmp_path / "out"))) == ["scene.tif", "scene.tif.ovr"]
    assert_comes_back(tmp_path / "in", tmp_path / "out")
