"""What each command does with an exact layer, also when its file is in cold storage."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from rasterio.windows import Window

from stac_hsi_ae import (
    DamagedError,
    HsiAeError,
    copy,
    decode,
    edit,
    encode,
    estimate,
    info,
    open_scene,
    remove,
    restore,
    verify,
)
from stac_hsi_ae.archive.estimating import stand_in
from stac_hsi_ae.cli.encode import _describe_bound
from stac_hsi_ae.codec import container
from stac_hsi_ae.product import exact_planning
from stac_hsi_ae.sources.opening import open_product
from tests.support.commands import command
from tests.support.interruptions import killed_copies, whole_items
from tests.support.managing import changed_json, flip_a_bit
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import counts, scene_of, small_cube, write_source
from tests.support.stac import read_json

CUBE = counts(33, 70, 20)  # of two tiles
OPTIONS = {"max_error": 5}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A ``source``, with its archives ``layered`` and ``plain``."""
    folder = tmp_path_factory.mktemp("exact")
    source = write_source(folder / "source/a.tif", CUBE)
    encode(source, folder / "layered", keep_exact=True, **OPTIONS)
    encode(source, folder / "plain", **OPTIONS)
    return folder


@pytest.fixture
def source(made):
    return made / "source/a.tif"


@pytest.fixture
def archive(made, tmp_path):
    return shutil.copytree(made / "layered", tmp_path / "archive")


@pytest.fixture
def plain(made, tmp_path):
    return shutil.copytree(made / "plain", tmp_path / "plain")


@pytest.fixture
def item(archive):
    return archive / "a/a.json"


@pytest.fixture
def cold(archive, item):
    """The archive, after its layer's file has been taken away."""
    asset(item, "exact").unlink()
    return archive


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_layer_changes_nothing_else_in_the_product(item, plain):
    layered, without = read_json(item), read_json(plain / "a/a.json")
    assert layered["properties"].pop("hsi_ae:exact_size") == asset(item, "exact").stat().st_size
    del layered["assets"]["exact"]
    assert (layered["properties"], layered["assets"]) == (without["properties"], without["assets"])


def test_the_layer_is_applied_unless_it_is_declined(item, plain):
    exact, lossy = open_product(item), open_product(item, exact=False)
    assert same_bits(exact.read(), CUBE)
    assert not exact.error_bounds(CUBE).any() and not exact.inherited_error().any()
    assert same_bits(lossy.read(), decode(plain)) and lossy.error_bounds(CUBE).min() == 5
    with pytest.raises(HsiAeError, match="is lossy and has no exact layer"):
        open_product(plain, exact=True)


def test_a_lossless_product_needs_no_layer(tmp_path):
    item = product_of(small_cube(), tmp_path, lossless=True, keep_exact=True)
    assert "exact" not in read_json(item)["assets"]
    assert same_bits(open_product(item, exact=True).read(), small_cube())
    assert encode(small_cube(), tmp_path, lossless=True, keep_exact=True).scenes[0].status == "skipped"


def test_a_missing_layer_is_named_and_needed_by_nothing_that_is_lossy(cold, plain):
    with pytest.raises(DamagedError, match=r"the exact asset .* is missing.*`exact=False`"):
        decode(cold)
    assert same_bits(open_product(cold, exact=False).read(), decode(plain))
    assert same_bits(open_scene(cold).read(), decode(plain))
    assert info(cold)["exact_size"] == info(cold)["exact_bytes"] > 0
    assert "Exact layers:" in command("info", cold, status=0).output
    assert info(plain)["exact_layers"] == 0 and "exact_size" not in info(plain)


def test_a_layer_that_may_not_be_read_is_named(item, monkeypatch):
    def forbidding(fetch, size, kind, salvage=False):
        if kind == container.EXACT:
            raise PermissionError(13, "Permission denied")
        return opened(fetch, size, kind, salvage)

    opened = container.Container
    forbidding.from_bytes = opened.from_bytes
    monkeypatch.setattr(container, "Container", forbidding)
    with pytest.raises(HsiAeError, match=r"exact asset .* cannot be read.*Permission denied.*`exact=False`"):
        open_product(item)


def test_the_layer_of_another_residual_of_the_same_source_is_refused(item, source, tmp_path):
    other = product_of(source, tmp_path / "other", max_error=4, keep_exact=True)
    shutil.copy(asset(other, "exact"), asset(item, "exact"))
    with pytest.raises(DamagedError, match="belongs to another product"):
        open_product(item)
    with pytest.raises(DamagedError, match="no tile of a can be salvaged"):
        open_product(item, salvage=True)


def test_a_damaged_tile_of_the_layer_spoils_only_its_window_and_is_never_lossy(item):
    flip_a_bit(asset(item, "exact"))
    assert same_bits(open_product(item).read(Window(0, 64, 20, 6)), CUBE[:, 64:])
    with pytest.raises(DamagedError, match=r"exact asset .* t0 fails its checksum"):
        decode(item)
    salvaged = open_product(item, salvage=True)
    assert not salvaged.read_mask()[:64].any() and salvaged.read_mask()[64:].all()
    with pytest.raises(DamagedError, match="exact asset"):
        verify(item)


def test_a_layer_that_is_planned_on_a_part_of_the_scene_is_exact_everywhere(tmp_path, monkeypatch):
    monkeypatch.setattr(exact_planning, "whole_scene_pixels", lambda n_bands: 1)
    cube = counts(33, 200, 12).astype("float32")
    cube[:, :64] = 0
    cube[:, 128:, ::3] *= np.float32(1.001)
    cube[:, 64:128, 1::3] *= 1e5
    assert same_bits(decode(product_of(scene_of(cube), tmp_path, max_error=5, keep_exact=True)), cube)


def test_a_batch_of_small_scenes_gets_its_layers(tmp_path):
    sources = [write_source(tmp_path / f"{seed}.tif", small_cube(seed)) for seed in range(2)]
    output = command(
        "encode", *sources, "-o", tmp_path / "out", "--rmse", 20, "--keep-exact", status=0
    ).output
    assert output.count("exact layer:") == 2
    for seed in range(2):
        assert same_bits(decode(tmp_path / f"out/{seed}/{seed}.json"), small_cube(seed))


def test_restore_gives_the_same_bytes_or_says_that_it_cannot(archive, item, source, tmp_path):
    output = tmp_path / "restored"
    assert [file.status for file in restore(archive, output, exact=False).files] == ["lossy"]
    assert [file.status for file in restore(archive, output, overwrite=True).files] == ["identical"]
    assert files_of(output) == {"a.tif": source.read_bytes()}

    asset(item, "exact").unlink()
    assert "exact asset" in command("restore", archive, "-o", tmp_path / "none", status=1).output
    assert not files_of(tmp_path / "none")
    assert "lossy" in command("restore", archive, "-o", tmp_path / "lossy", "--no-exact", status=0).output


def test_codes_with_a_layer_stand_in_for_the_source(source, tmp_path):
    archive = tmp_path / "codes"
    encode(source, archive, codes_only=True, keep_exact=True)
    assert [file.status for file in restore(archive, tmp_path / "restored").files] == ["identical"]
    assert verify(archive, source=source)[0].removable == [str(source)]
    assert not info(archive)["not_restorable"]
    assert not command("verify", archive, "--source", source, "--removable", "--no-exact", status=1).stdout


def test_verify_clears_nothing_on_the_strength_of_a_missing_layer(archive, item, source, plain):
    assert "lossless with its exact layer" in command("verify", archive, "--source", source, status=0).output
    assert not command("verify", plain, "--source", source, "--removable", "--exact", status=1).stdout
    asset(item, "exact").unlink()
    result = command("verify", archive, "--source", source, "--removable", status=1)
    assert not result.stdout and "exact asset" in result.stderr
    (verdict,) = verify(archive, source=source, exact=False)
    assert (verdict.exact, verdict.max_error, verdict.removable) == (False, 5, [str(source)])


def test_a_product_is_encoded_again_from_its_exact_values(archive, item, source, tmp_path):
    again = encode(archive, tmp_path / "again", max_error=9, keep_exact=True).scenes[0]
    assert again.fields["combined_max_error"] == 9
    (file,) = restore(tmp_path / "again", tmp_path / "restored").files
    assert (file.status, file.difference) == ("identical", "")
    asset(item, "exact").unlink()
    with pytest.raises(HsiAeError, match=r"exact asset .* is missing.*made from lossy values"):
        encode(archive, tmp_path / "lossy", max_error=9)


@pytest.mark.parametrize("n_products", [1, 2])
def test_evaluate_asks_only_for_the_missing_layer_of_a_source(archive, item, tmp_path, n_products):
    encode([archive, small_cube()][:n_products], tmp_path / "again", max_error=9)
    asset(item, "exact").unlink()
    output = command("evaluate", tmp_path / "again", status=1).output
    assert "is missing; bring the file back" in output and "exact=False" not in output


def test_a_default_of_version_1_that_gains_a_layer_is_not_said_to_keep_half_of_the_noise():
    fields = {"mode": "noise", "format_version": 1, "max_error": [3, 7], "options": {}}
    assert _describe_bound(fields).startswith("within each band's noise, at most 3 to 7")


def test_a_layer_keeps_the_error_that_its_source_had(plain, source, tmp_path):
    again = product_of(plain, tmp_path / "again", max_error=3.3, keep_exact=True)
    assert same_bits(decode(again), decode(plain))
    (file,) = restore(again, tmp_path / "restored").files
    assert (file.status, file.max_error) == ("lossy", 5)
    assert verify(again, source=source)[0].removable == [str(source)]


@pytest.mark.parametrize("is_moved", [False, True])
def test_an_archived_scene_gains_the_layer_and_keeps_all_else(plain, source, archive, tmp_path, is_moved):
    edit(plain, {"title": "Mine"})
    before = files_of(plain)
    source = shutil.copy(source, tmp_path) if is_moved else source
    statuses = [encode(source, plain, keep_exact=True, **OPTIONS).scenes[0].status for _ in range(2)]
    assert statuses == ["encoded", "skipped"]
    changed = {name for name, content in files_of(plain).items() if before.get(name) != content}
    assert changed == {"a.json", asset(archive / "a/a.json", "exact").name}
    assert read_json(plain / "a/a.json")["properties"]["title"] == "Mine"
    assert verify(plain, source=source)[0].exact


def test_a_rerun_leaves_a_layer_in_cold_storage(cold, source, caplog):
    before = files_of(cold)
    for keep_exact in (False, True):
        assert encode(source, cold, keep_exact=keep_exact, **OPTIONS).scenes[0].status == "skipped"
    assert files_of(cold) == before
    assert "the exact layer of a is not in the archive" in caplog.text
    encode(source, cold, keep_exact=True, overwrite=True, **OPTIONS)
    assert same_bits(decode(cold), CUBE)


def test_overwriting_never_drops_a_layer(archive, item, source, plain, tmp_path):
    before = files_of(archive)
    for each in (source, shutil.copy(source, tmp_path)):
        with pytest.raises(HsiAeError, match="has an exact layer and the new product would have none"):
            encode(each, archive, overwrite=True, **OPTIONS)
    with pytest.raises(HsiAeError, match="has an exact layer and the new product would have none"):
        copy(plain, archive, overwrite=True)
    assert copy(plain, archive).products[0].status == "skipped"
    assert files_of(archive) == before
    encode(source, archive, overwrite=True, lossless=True)
    assert not list(archive.glob("a/exact*")) and "hsi_ae:exact_size" not in read_json(item)["properties"]


def test_copy_brings_the_layer_unless_told_not_to(archive, item, plain, tmp_path):
    edit(archive, {"title": "Mine"})
    copy(archive, tmp_path / "whole")
    assert files_of(tmp_path / "whole/a").keys() == files_of(archive / "a").keys()
    assert same_bits(decode(tmp_path / "whole"), CUBE)
    (added,) = copy(archive, plain).products
    assert (added.status, added.bytes) == ("copied", asset(item, "exact").stat().st_size)
    assert same_bits(decode(plain), CUBE)

    next(tmp_path.glob("whole/a/exact-*")).unlink()
    assert copy(archive, tmp_path / "whole", exact=False).products[0].status == "skipped"

    asset(item, "exact").unlink()
    assert "exact asset" in command("copy", archive, "-o", tmp_path / "none", status=1).output
    command("copy", archive, "-o", tmp_path / "small", "--no-exact", status=0)
    assert verify(tmp_path / "small")[0].exact is None
    assert (
        "no exact layer"
        in command("copy", tmp_path / "small", "-o", tmp_path / "none", "--exact", status=1).output
    )


def test_removing_the_layer_leaves_the_product_that_never_had_one(archive, item, plain):
    size = asset(item, "exact").stat().st_size
    with pytest.raises(HsiAeError, match="has no Item b"):
        remove(archive, ["a", "b"], exact=True)
    assert f"{size:,} bytes freed" in command("remove", archive, "a", "--exact", status=0).output
    assert files_of(archive).keys() == files_of(plain).keys()
    assert all(read_json(item)[key] == read_json(plain / "a/a.json")[key] for key in ("properties", "assets"))
    assert remove(archive, "a", exact=True).removed == {"a": 0}


def test_a_layer_that_was_moved_is_read_there_and_never_deleted(archive, item, tmp_path):
    moved = asset(item, "exact").rename(tmp_path / "cold.hsx")
    with changed_json(item) as document:
        document["assets"]["exact"]["href"] = str(moved)
    assert same_bits(decode(item), CUBE)
    assert remove(archive, "a", exact=True).kept == [str(moved)]
    assert moved.exists() and "exact" not in read_json(item)["assets"]


def test_removing_a_product_takes_its_layer(archive):
    remove(archive, "a")
    assert not list(archive.rglob("exact*"))


@pytest.mark.parametrize("is_adding", [False, True])
def test_a_killed_change_of_the_layer_leaves_a_whole_product_and_can_be_repeated(
    archive, plain, source, is_adding
):
    def run(folder):
        return (
            encode(source, folder, keep_exact=True, **OPTIONS)
            if is_adding
            else remove(folder, "a", exact=True)
        )

    folder = plain if is_adding else archive
    copies = killed_copies(folder, lambda: run(folder))
    assert len(copies) >= 2
    for killed in copies:
        assert whole_items(killed) == ["a"]
        run(killed)
        assert files_of(killed / "a").keys() == files_of(folder / "a").keys()


@pytest.mark.parametrize("is_large", [False, True])
def test_estimate_counts_the_layer(tmp_path, monkeypatch, is_large):
    cube = counts(33, 400 if is_large else 20, 24)
    if is_large:
        monkeypatch.setattr(stand_in, "SMALL_BYTES", 0)
    expected = estimate(cube, keep_exact=True, **OPTIONS)
    encode(cube, tmp_path, keep_exact=True, **OPTIONS)
    for key in ("archive_bytes", "exact_bytes"):
        assert expected[key] == pytest.approx(info(tmp_path)[key], rel=0.1)
