"""Many scenes, and many runs, into one folder."""

import json
import os
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError, decode, encode
from stac_hsi_ae.archive import batch
from stac_hsi_ae.catalog import collection
from stac_hsi_ae.catalog.items import safe_id
from stac_hsi_ae.product import sampling
from stac_hsi_ae.storage.stores import FolderStore
from tests.support.commands import command
from tests.support.scenes import small_cube, write_source
from tests.support.stac import contents, listed, read_json, write_json


def statuses(result):
    return [scene.status for scene in result.scenes]


def test_a_bad_scene_is_listed_and_the_others_are_done(tmp_path):
    for seed, name in enumerate("abcd"):
        write_source(tmp_path / f"in/{name}.tif", small_cube(seed))
    (tmp_path / "in/a.tif").write_text("not a raster")
    os.truncate(tmp_path / "in/c.tif", 5000)
    result = command(
        "encode", tmp_path / "in", tmp_path / "no.json", "-o", tmp_path / "out", "--lossless", "--json"
    )
    assert result.exit_code == 1
    summary = json.loads(result.stdout)
    assert [scene["status"] for scene in summary["scenes"]] == [
        "failed",
        "encoded",
        "failed",
        "encoded",
        "failed",
    ]
    assert all(text in result.stderr for text in ("3 of 5 scenes failed", "a.tif", "c.tif", "no.json"))
    assert listed(tmp_path / "out") == ["b", "d"]
    assert not (tmp_path / "out/c").exists()
    np.testing.assert_array_equal(decode(tmp_path / "out/d"), small_cube(3))


def test_a_second_run_skips_and_other_options_need_overwrite(tmp_path):
    source, out = write_source(tmp_path / "scene.tif"), tmp_path / "out"
    encode(source, out, lossless=True)
    before = contents(out)
    assert statuses(encode(source, out, max_error=0)) == ["skipped"]
    with pytest.raises(HsiAeError, match=r"mode was lossless.*`overwrite=True`"):
        encode(source, out, max_error=5)
    assert contents(out) == before
    result = encode(source, out, max_error=5, overwrite=True)
    assert (statuses(result), listed(out)) == (["replaced"], ["scene"])
    assert len(contents(out / "scene")) == 5
    assert 0 < np.abs(decode(out) - small_cube()).max() <= 5


def test_a_moved_source_is_still_the_same(tmp_path):
    encode(write_source(tmp_path / "a/scene.tif"), tmp_path / "out")
    shutil.move(tmp_path / "a", tmp_path / "b")
    os.utime(tmp_path / "b/scene.tif", (0, 0))
    assert statuses(encode(tmp_path / "b/scene.tif", tmp_path / "out")) == ["skipped"]


def test_mended_metadata_needs_overwrite(tmp_path):
    encode(write_source(tmp_path / "scene.tif"), tmp_path / "out")
    source = write_source(tmp_path / "scene.tif", east=600_000)
    with pytest.raises(HsiAeError, match="other metadata"):
        encode(source, tmp_path / "out")
    assert statuses(encode(source, tmp_path / "out", overwrite=True)) == ["replaced"]


def test_an_item_from_another_source_is_never_replaced(tmp_path):
    out, items = tmp_path / "out", []
    for seed, folder in enumerate("aab"):
        source = write_source(tmp_path / folder / "scene.tif", small_cube(seed))
        items += encode(source, out, lossless=True, overwrite=True).items
    elsewhere = write_source(tmp_path / "c/scene.tif", small_cube(0), east=600_000)
    encode(elsewhere, out, lossless=True, overwrite=True)
    assert len(listed(out)) == 4
    for seed, item in enumerate(items):
        np.testing.assert_array_equal(decode(item), small_cube(seed))
    assert encode(source, out, lossless=True).items == items[-1:]


def test_awkward_names_get_distinct_ids_and_working_hrefs(tmp_path):
    names = ["é #1.TIF", "e_1.tif", "场景.tif", "场.tif", "models.tif", "collection.json.tif", "100%25.tif"]
    sources = [write_source(tmp_path / name, small_cube(seed)) for seed, name in enumerate(names)]
    result = encode(sources, tmp_path / "my scenes #2", lossless=True)
    assert len(listed(tmp_path / "my scenes #2")) == len(names)
    for seed, item in enumerate(result.items):
        np.testing.assert_array_equal(decode(item), small_cube(seed))
    assert set(statuses(encode(sources, tmp_path / "my scenes #2", lossless=True))) == {"skipped"}


@given(st.text())
def test_any_name_becomes_one_plain_path_component(name):
    safe = safe_id(name)
    assert Path(safe).name == safe == safe_id(safe)
    assert safe[0].isalnum() and safe.isascii() and not set(safe) & set("\\:?#[]@!$&'()*+,;=% ")


def test_added_scenes_share_the_model_of_their_bands_and_widen_the_extent(tmp_path):
    out = tmp_path / "out"
    first = encode(write_source(tmp_path / "a.tif", start_time="2020-01-01T00:00:00"), out).scenes[0]
    write_json(out / "collection.json", read_json(out / "collection.json") | {"license": "CC0-1.0"})
    before = contents(out / "a")
    sources = [
        write_source(tmp_path / "b.tif", small_cube(1), east=600_000, start_time="2021-01-01T00:00:00"),
        write_source(tmp_path / "c.tif", small_cube(2, bands=7), start_time="2019-01-01T00:00:00"),
    ]
    second, third = encode(sources, out, max_error=2).scenes
    assert first.fields["model"] == second.fields["model"] != third.fields["model"]
    assert (contents(out / "a"), listed(out)) == (before, ["a", "b", "c"])
    found = read_json(out / "collection.json")
    assert found["license"] == "CC0-1.0"
    assert found["extent"]["temporal"]["interval"] == [["2019-01-01T00:00:00Z", "2021-01-01T00:00:00Z"]]
    west, _, east, _ = found["extent"]["spatial"]["bbox"][0]
    assert (west, east) == (read_json(first.item)["bbox"][0], read_json(second.item)["bbox"][2])


def test_the_model_of_small_scenes_is_trained_on_more_than_the_first(tmp_path):
    scenes = [small_cube(0), small_cube(1)[::-1]]
    encode(scenes[0], tmp_path / "first", codes_only=True, components=6)
    first, pooled = (
        encode(scenes, tmp_path / name, codes_only=True, components=6).scenes[1]
        for name in ("first", "pooled")
    )
    assert pooled.fields["measured_rmse"] < first.fields["measured_rmse"] / 3


@pytest.mark.spark
def test_spark_encodes_scenes_and_tiles_as_threads_do(tmp_path, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.archive.batch.SMALL_BYTES", 20_000)
    scenes = [small_cube(0), small_cube(1, height=140, width=140), small_cube(2), small_cube(3)]
    sources = [write_source(tmp_path / f"{n}.tif", samples) for n, samples in enumerate(scenes)]
    os.truncate(sources[2], 5000)
    for name, master in (("threads", None), ("spark", "local[2]")):
        with pytest.raises(HsiAeError, match=r"1 of 4 scenes failed:\n.*2\.tif"):
            encode(sources, tmp_path / name / "out", max_error=2, master=master)
        # The Collection lists the Items in the order in which they were finished.
        found = read_json(tmp_path / name / "out/collection.json")
        found["links"].sort(key=lambda link: link["href"])
        write_json(tmp_path / name / "out/collection.json", found)
    assert contents(tmp_path / "spark") == contents(tmp_path / "threads")


def test_processes_encode_a_long_batch_as_threads_do(tmp_path, monkeypatch):
    sources = [write_source(tmp_path / f"{seed}.tif", small_cube(seed)) for seed in range(5)]
    os.truncate(sources[2], 5000)
    for name, least in (("threads", 99), ("processes", 4)):
        monkeypatch.setattr("stac_hsi_ae.engine.threads.TASKS_WORTH_PROCESSES", least)
        with pytest.raises(HsiAeError, match=r"1 of 5 scenes failed:\n.*2\.tif"):
            encode(sources, tmp_path / name / "out", max_error=2)
    assert contents(tmp_path / "processes") == contents(tmp_path / "threads")


def test_a_shared_model_keeps_the_bound_on_scenes_unlike_its_own(tmp_path):
    dead = small_cube().astype(np.float32)
    dead[3] = np.nan
    others = [
        small_cube(1).astype(np.float32) * 1e-4,
        small_cube(2) * 1e5,
        (small_cube(3) // 20).astype(np.uint8),
    ]
    result = encode([dead, *others], tmp_path, lossless=True)
    for item, samples in zip(result.items, [dead, *others], strict=True):
        np.testing.assert_array_equal(decode(item), samples)


@given(st.lists(st.tuples(st.integers(-179, 179), st.integers(1, 100)), min_size=1, max_size=5))
def test_the_extent_holds_every_box_also_across_180(spans):
    found = collection.new_collection("scenes")
    for west, width in spans:
        collection.widen(found, [west, 0, (west + width + 180) % 360 - 180, 1], ["2020-01-01T00:00:00Z"])
    west, _, east, _ = found["extent"]["spatial"]["bbox"][0]
    for longitude in ((start + step + 180.5) % 360 - 180 for start, width in spans for step in range(width)):
        assert west < longitude < east if west < east else not east <= longitude <= west


def test_a_missing_asset_is_written_again(tmp_path):
    encode(small_cube(), tmp_path, lossless=True)
    next(tmp_path.glob("scene/residual*")).unlink()
    assert statuses(encode(small_cube(), tmp_path, lossless=True)) == ["replaced"]
    np.testing.assert_array_equal(decode(tmp_path), small_cube())


def test_overwrite_removes_nothing_outside_the_items_folder(tmp_path):
    (item,) = encode(small_cube(), tmp_path / "out").items
    (tmp_path / "precious").write_text("mine")
    found = read_json(item)
    for number, href in enumerate(["./../../precious", "../../precious", str(tmp_path / "precious")]):
        found["assets"][f"extra{number}"] = {"href": href}
    write_json(item, found)
    assert statuses(encode(small_cube(), tmp_path / "out", overwrite=True)) == ["replaced"]
    assert (tmp_path / "precious").read_text() == "mine"


def test_simultaneous_runs_lose_nothing(tmp_path):
    common = write_source(tmp_path / "common.tif", small_cube(99))
    runs = [
        [common, *(write_source(tmp_path / f"{run}/{n}.tif", small_cube(4 * run + n)) for n in range(4))]
        for run in range(3)
    ]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda sources: encode(sources, tmp_path / "out", lossless=True), runs))
    assert len(listed(tmp_path / "out")) == 13
    for run, result in enumerate(results):
        for item, seed in zip(result.items, [99, *range(4 * run, 4 * run + 4)], strict=True):
            np.testing.assert_array_equal(decode(item), small_cube(seed))


def test_the_collection_is_not_rewritten_for_each_scene(tmp_path, monkeypatch):
    written, swap = [], FolderStore.swap
    monkeypatch.setattr("stac_hsi_ae.catalog.writer.SECONDS_BETWEEN_LISTINGS", 3600)
    monkeypatch.setattr(FolderStore, "swap", lambda *given: written.append(given[1]) or swap(*given))
    encode([small_cube(seed) for seed in range(8)], tmp_path)
    assert (written.count("collection.json"), len(listed(tmp_path))) == (2, 8)


@pytest.fixture
def drawn_samples(monkeypatch):
    """A weak reference to each sample that is drawn."""
    references, analyse = [], sampling.analyse_sample

    def noting(*arguments):
        sample = analyse(*arguments)
        references.append(weakref.ref(sample))
        return sample

    monkeypatch.setattr(sampling, "analyse_sample", noting)
    return references


def test_each_large_scene_is_sampled_once(tmp_path, monkeypatch, drawn_samples):
    monkeypatch.setattr(batch, "SMALL_BYTES", 0)
    encode([small_cube(0), small_cube(1)], tmp_path, max_error=2)
    assert len(drawn_samples) == 2


def test_queued_scenes_hold_no_sample(tmp_path, monkeypatch, drawn_samples):
    held, run_job = [], batch.run_job

    def counting(job):
        if job.offer.rules is None:  # The driver has trained its model.
            held.append([reference() is not None for reference in drawn_samples])
        return run_job(job)

    monkeypatch.setattr(batch, "run_job", counting)
    monkeypatch.setattr("stac_hsi_ae.engine.cores.thread_count", lambda: 1)
    encode([small_cube(0, bands=5), small_cube(1, bands=6)], tmp_path, max_error=2)
    assert held == [[False], [False] * 3]


def test_savings_are_the_source_files_against_the_disk(tmp_path):
    for seed, (name, bands) in enumerate([("a", 12), ("b", 12), ("c", 7)]):
        write_source(tmp_path / f"in/{name}.tif", small_cube(seed, bands=bands))
    out = tmp_path / "out"
    summary = json.loads(command("encode", tmp_path / "in", "-o", out, "--json", status=0).stdout)
    sources, on_disk = (sum(map(len, contents(folder).values())) for folder in (tmp_path / "in", out))
    assert (summary["source_bytes"], summary["archive_bytes"]) == (sources, on_disk)
    scene = summary["scenes"][0]
    assert scene["source_bytes"] == (tmp_path / "in/a.tif").stat().st_size
    assert scene["archive_bytes"] == sum(map(len, contents(out / "a").values()))

    (tmp_path / "in/d.tif").write_text("not a raster")
    shutil.copytree(tmp_path / "in", tmp_path / "copy", ignore=shutil.ignore_patterns("[bcd].tif"))
    result = command("encode", tmp_path / "in", tmp_path / "copy", "-o", out, "--quiet", status=1)
    assert result.stdout == (
        f"{out / 'collection.json'}: 0 encoded, 0 replaced, 4 skipped, 1 failed; "
        f"{sources:,} -> {on_disk:,} bytes on disk ({sources / on_disk:.2f}:1) with models and Collection\n"
    )
    assert "d.tif" in result.stderr
