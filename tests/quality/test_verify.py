"""Checking products alone and against arrays, and what the command prints."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest

from stac_hsi_ae import DamagedError, VerifyError, encode, verify
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.quality.verifying.samples import keeps_bound
from tests.delivery.forgery import edited_item, edited_listing, edited_sections
from tests.support.commands import command
from tests.support.products import asset, product_of
from tests.support.scenes import counts, mixtures, scene_of, small_cube, write_envi, write_tif
from tests.support.tiffs import add_overviews


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    np.save(folder / "cube.npy", counts(34, 130, 140))
    return product_of(folder / "cube.npy", folder / "archive", max_error=9, axes="band,row,column")


@pytest.fixture
def item(original, tmp_path):
    shutil.copytree(original.parents[1], tmp_path / "archive")
    return tmp_path / "archive" / original.parent.name / original.name


@pytest.fixture
def flights(tmp_path):
    """A folder of two scenes that is encoded into the folder ``archive`` beside it."""
    (folder := tmp_path / "flights").mkdir()
    write_envi(folder / "a.img", small_cube())
    write_tif(folder / "b.tif", small_cube(1))
    encode(folder, tmp_path / "archive", max_error=2)
    return folder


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
    asset(product_of(counts(), folder), "thumbnail").write_bytes(b"spoiled")
    result = command("verify", folder, status=1)
    assert "cube: ok (error at most 9)" in result.output
    assert "scene: the thumbnail asset" in result.output
    assert result.stdout.splitlines()[-1] == "1 product ok, 1 failed"


def test_verify_notices_an_item_that_is_gone_or_overstates(item):
    with edited_item(item) as data:
        data["properties"]["hsi_ae:max_error"] = 1
    with pytest.raises(DamagedError, match="hsi_ae:max_error"):
        verify(item)
    item.unlink()
    with pytest.raises(DamagedError, match=item.name):
        verify(item.parents[1])


def test_verify_of_a_folder_names_sources_that_it_lacks(item, original, tmp_path):
    sources = [original.parents[2] / "cube.npy", tmp_path / "forgotten.npy"]
    np.save(sources[1], counts(34, 20, 20))
    assert not verify(item, source=sources)[0].problems
    with pytest.raises(DamagedError, match=r"forgotten\.npy: no sound product") as caught:
        verify(item.parents[1], source=sources)
    assert pickle.loads(pickle.dumps(caught.value)).verdicts == caught.value.verdicts


@pytest.mark.parametrize("whole_archive", [True, False])
def test_a_source_that_does_not_exist_is_an_error(item, original, tmp_path, whole_archive):
    sources = [original.parents[2] / "cube.npy", tmp_path / "typo"]
    with pytest.raises(VerifyError, match="typo: it does not exist"):
        verify(item.parents[1] if whole_archive else item, source=sources)


def test_a_product_is_not_its_own_source(tmp_path):
    product_of(counts(), tmp_path, lossless=True)
    with pytest.raises(DamagedError, match="no source given"):
        verify(tmp_path, source=tmp_path)


def test_verify_notices_a_source_with_another_nodata_value(tmp_path):
    item = product_of(scene_of(counts(), -1), tmp_path, lossless=True)
    with pytest.raises(DamagedError, match="another nodata"):
        verify(item, source=scene_of(counts(), -2))


def test_arrays_are_found_by_their_samples(tmp_path):
    cubes = [small_cube(seed) for seed in range(3)]
    encode(cubes[0], tmp_path, max_error=2)
    encode(cubes[1].transpose(1, 2, 0), tmp_path, max_error=2, axes="row,column,band")
    verdicts = verify(tmp_path, source=[cubes[1].transpose(1, 2, 0), cubes[0]])
    assert [(verdict.source, verdict.removable) for verdict in verdicts] == [("scene", [])] * 2
    with pytest.raises(VerifyError, match="the array: no sound product"):
        verify(tmp_path, source=[cubes[0], cubes[2]])


@pytest.mark.parametrize(
    ("decoded", "valid", "bound", "expected"),
    [
        (12.0, True, 2, True),
        (12.5, True, 2, False),
        (7.5, True, 2, False),
        (11.0, False, 2, False),
        (10.0, False, 0, True),
        (np.nan, True, 2, False),
    ],
)
def test_only_valid_samples_may_differ_and_only_by_the_bound(decoded, valid, bound, expected):
    source = Block(np.full((1, 1, 1), 10.0), np.full((1, 1, 1), valid), None)
    assert keeps_bound(np.full((1, 1, 1), decoded), source, np.full((1, 1, 1), bound)) == expected


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "int64", "uint64"])
def test_the_errors_of_integers_are_exact_at_both_ends_of_their_range(dtype):
    def keeps(decoded, original, bound):
        source = Block(np.full((1, 1, 1), original, dtype), None, None)
        return keeps_bound(np.full((1, 1, 1), decoded, dtype), source, np.full((1, 1, 1), float(bound)))

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert keeps(high - 2, high, 2)
    assert keeps(low + 2, low, 2)
    assert not keeps(high - 3, high, 2)
    assert not keeps(low, high, 200)
    assert not keeps(high, low, 200)


def test_the_record_is_checked_without_a_source(flights, tmp_path):
    item = tmp_path / "archive/a/a.json"
    with edited_listing(item) as listing:
        next(file for file in listing["files"] if file["path"] == "a.hdr")["sha256"] = "0" * 64
    with pytest.raises(VerifyError, match=r"the original asset .* a\.hdr"):
        verify(item)
    item = tmp_path / "archive/b/b.json"
    with edited_sections(item) as sections:
        sections["b0"] = b"no frame"
    with pytest.raises(VerifyError, match=r"the original asset .* b0"):
        verify(item)
    with edited_item(item) as data:
        del data["assets"]["original"]
    with pytest.raises(VerifyError, match="lacks the original asset"):
        verify(item)


def test_an_item_that_restore_would_refuse_is_not_sound(item):
    with edited_item(item) as data:
        data["properties"]["hsi_ae:source_bytes"] -= 1
    with pytest.raises(VerifyError, match="hsi_ae:source_bytes"):
        verify(item)


def test_the_report_states_bounds_and_totals(flights, tmp_path):
    size = sum(path.stat().st_size for path in flights.iterdir())
    assert command("verify", tmp_path / "archive", "--source", flights, status=0).stdout.splitlines() == [
        f"a: ok, and true to {flights / 'a.img'} (error at most 2)",
        f"b: ok, and true to {flights / 'b.tif'} (error at most 2)",
        f"2 products ok; 3 files of {size:,} bytes removable; 0 files not kept",
    ]


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_product_with_the_default_bound_clears(tmp_path, dtype):
    source = write_tif(tmp_path / "a.tif", mixtures(40, 96, 96).astype(dtype))
    encode(source, tmp_path / "archive")
    (verdict,) = verify(tmp_path / "archive", source=source)
    assert (verdict.mode, verdict.removable) == ("noise", [str(source)])
    assert 0 < verdict.measured_max_error <= np.max(verdict.max_error)


def test_an_rmse_product_clears_with_its_largest_error(tmp_path):
    source = write_tif(tmp_path / "a.tif", counts())
    largest = encode(source, tmp_path / "archive", rmse=20).scenes[0].fields["measured_max_error"]
    output = command("verify", tmp_path / "archive", "--source", source, status=0).stdout
    assert f"(rmse, largest error {largest:g})" in output
    assert "; 1 file of" in output


def test_removable_prints_the_files_alone_whatever_the_status(flights, tmp_path):
    arguments = ("verify", tmp_path / "archive", "--source", flights, "--removable")
    expected = "".join(f"{flights / name}\n" for name in ("a.hdr", "a.img", "b.tif"))
    assert command(*arguments, status=0).stdout == expected
    (flights / "notes.txt").write_text("cloudy")
    result = command(*arguments, status=1)
    assert result.stdout == expected
    assert "notes.txt: no sound product" in result.stderr


def test_removable_prints_no_name_that_would_be_misread(flights, tmp_path):
    latin = os.fsdecode(b"caf\xe9.tif")
    for name in ("copy\nnotes.txt", latin):
        shutil.copy(flights / "b.tif", flights / name)
    result = command("verify", tmp_path / "archive", "--source", flights, "--removable", status=0)
    printed = list(map(os.fsdecode, result.stdout_bytes.splitlines()))
    assert printed == [str(flights / name) for name in ("a.hdr", "a.img", "b.tif", latin)]
    assert r"copy\nnotes.txt" in result.stderr


@pytest.mark.parametrize("options", [["--removable"], ["--removable", "--json", "--source", "x"]])
def test_removable_needs_a_source_and_is_no_json(tmp_path, options):
    assert command("verify", tmp_path, *options, status=2).stdout == ""


def test_json_names_the_files_in_no_product(flights, tmp_path):
    (flights / "scene.zip").write_bytes(b"PK")
    result = command("verify", tmp_path / "archive", "--source", flights, "--json", status=1)
    first, _, stray = json.loads(result.stdout)
    assert first["removable"] == [str(flights / "a.hdr"), str(flights / "a.img")]
    assert (first["mode"], first["max_error"]) == ("max-error", 2)
    assert (stray["item"], stray["kind"]) == (str(flights / "scene.zip"), "file")


@pytest.mark.parametrize("mode", [{"lossless": True}, {"max_error": 5}], ids=str)
def test_a_file_of_overviews_is_cleared_with_its_scene(tmp_path, mode):
    source = write_tif(tmp_path / "in/a.tif", counts(12, 64, 64), compress="deflate")
    add_overviews(source, [2], "average", external=True)
    encode(source, tmp_path / "archive", **mode)
    (verdict,) = verify(tmp_path / "archive", source=tmp_path / "in")
    assert verdict.removable == [str(source), f"{source}.ovr"]


def test_other_files_in_an_archive_below_the_source_are_accounted_for(tmp_path):
    write_tif(tmp_path / "a.tif", small_cube())
    encode(tmp_path / "a.tif", tmp_path / "archive", lossless=True)
    (tmp_path / "archive/models/0123456789abcdef.hsm").write_text("out of use")
    verify(tmp_path / "archive", source=tmp_path)
    stray = write_tif(tmp_path / "archive/new/b.tif", small_cube(1))
    with pytest.raises(VerifyError) as caught:
        verify(tmp_path / "archive", source=tmp_path)
    assert [verdict.item for verdict in caught.value.verdicts if verdict.problems] == [str(stray)]
