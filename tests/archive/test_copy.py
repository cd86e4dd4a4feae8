"""Copying products between archives, and what a replacement keeps."""

import hashlib
import json
import os
import shutil

import numpy as np
import pytest

from stac_hsi_ae import DamagedError, HsiAeError, copy, decode, edit, encode, verify
from stac_hsi_ae.archive.copy_results import CopyError
from stac_hsi_ae.catalog.items import file_fields
from stac_hsi_ae.storage.stores import FolderStore
from tests.support.commands import command
from tests.support.interruptions import killed_copies, whole_items
from tests.support.managing import changed_json, flip_a_bit
from tests.support.scenes import small_cube, write_source
from tests.support.servers import serve
from tests.support.stac import contents, listed, read_json, write_json
from tests.support.validation import validate

SECRET = b"a private key"


def statuses(result):
    return [product.status for product in result.products]


def failures(*arguments, **options):
    with pytest.raises(CopyError) as caught:
        copy(*arguments, **options)
    return {product.source_id: product.error for product in caught.value.result.failures}


def test_a_copy_has_the_same_bytes_and_a_second_run_skips(three, tmp_path, shared):
    before, out = contents(three), tmp_path / "elsewhere/archive"
    assert statuses(copy(three, out)) == ["copied"] * 3
    copied = contents(out)
    assert json.loads(copied.pop("collection.json")) == json.loads(before["collection.json"])
    assert copied.items() < before.items() and len(copied) == len(before) - 1
    assert statuses(copy(three, out)) == ["skipped"] * 3
    assert contents(three) == before
    validate(out / "collection.json", shared)


def test_chosen_products_bring_only_their_models_and_widen_the_collection(three, tmp_path):
    out = tmp_path / "out"
    summary = json.loads(command("copy", three, "b", "-o", out, "--json", status=0).stdout)
    assert (summary["copied"], listed(out), len(contents(out / "models"))) == (1, ["b"], 2)
    assert summary["bytes"] == sum(
        len(data) for name, data in contents(out / "b").items() if name != "b.json"
    )
    assert read_json(out / "b/b.json")["collection"] == "out"
    assert read_json(out / "collection.json")["extent"]["spatial"]["bbox"] == [
        read_json(out / "b/b.json")["bbox"]
    ]
    copy(three / "a", out)
    copy(three / "collection.json", out, "c")
    ours, theirs = read_json(out / "collection.json"), read_json(three / "collection.json")
    assert (ours["extent"], ours["assets"]) == (theirs["extent"], theirs["assets"])
    with pytest.raises(HsiAeError, match="has no Item d"):
        copy(three, tmp_path / "none", ["a", "d"])
    assert not (tmp_path / "none").exists()


def test_the_collections_format_version_follows_its_newest_item(three, tmp_path):
    out = tmp_path / "out"
    with changed_json(three / "a/a.json") as item:
        del item["assets"]["original"], item["properties"]["hsi_ae:source_bytes"]
        item["properties"]["hsi_ae:format_version"] = 1
    for item_id, version in (("a", 1), ("b", 2)):
        copy(three, out, item_id)
        assert read_json(out / "collection.json")["hsi_ae:format_version"] == version
    np.testing.assert_array_equal(decode(out / "a"), small_cube(0))


def test_a_users_additions_survive(three, tmp_path):
    link = {"rel": "about", "href": "https://example.org/flight?id=3"}
    assets = {"log": {"href": "logs/flight log.txt"}, "page": {"href": "https://example.invalid/page"}}
    write_json(three / "a/logs/flight log.txt", "clear sky")
    with changed_json(three / "a/a.json") as item:
        item["properties"]["our:crew"] = item["our:field"] = ["é", None]
        item["links"] += [link, {"rel": "self", "href": str(three / "a/a.json")}]
        item["assets"] |= assets
    with changed_json(three / "collection.json") as collection:
        collection |= {"title": "Flights", "license": "CC0-1.0"}
    out = tmp_path / "out"
    copy(three, out)
    assert read_json(out / "a/a.json") == item | {"collection": "out", "links": item["links"][:-1]}
    assert read_json(out / "a/logs/flight log.txt") == "clear sky"
    assert [read_json(out / "collection.json")[key] for key in ("title", "license")] == ["Flights", "CC0-1.0"]
    assert statuses(copy(three, out, "a")) == ["skipped"]
    write_json(three / "a/logs/flight log.txt", "cloudy sky")
    assert "other files" in failures(three, out)["a"]
    copy(three, out, "a", overwrite=True)
    assert read_json(out / "a/logs/flight log.txt") == "cloudy sky"


@pytest.mark.parametrize("name", ["codes*", "residual*", "thumbnail*", "original*", "companions*/*", "model"])
@pytest.mark.parametrize("damage", [flip_a_bit, os.unlink], ids=["flipped", "missing"])
def test_a_damaged_product_is_refused_and_the_others_go_on(three, tmp_path, name, damage):
    model = read_json(three / "c/c.json")["assets"]["encoder"]["href"]
    damage(three / "c" / model if name == "model" else next((three / "c").glob(name)))
    result = command("copy", three, "-o", tmp_path / "out", status=1)
    assert "1 of 3 products not copied" in result.stderr and "c: the " in result.stderr
    assert whole_items(tmp_path / "out") == listed(tmp_path / "out") == ["a", "b"]
    assert not (tmp_path / "out/c").exists() and len(contents(tmp_path / "out/models")) == 2


def test_damaged_items_are_refused_and_do_not_reach_the_collection(three, tmp_path):
    os.truncate(three / "a/a.json", 100)
    with changed_json(three / "b/b.json") as item:
        item["bbox"] = "everywhere"
    found = failures(three, tmp_path / "out")
    assert "not STAC JSON" in found["a"] and "bbox" in found["b"]
    assert listed(tmp_path / "out") == ["c"]


def test_a_damaged_copy_is_repaired_and_keeps_its_edits(three, tmp_path):
    out = tmp_path / "out"
    copy(three, out)
    edit(out, {"title": "Mine"})
    flip_a_bit(next(out.glob("a/residual*")))
    flip_a_bit(out / "c" / read_json(out / "c/c.json")["assets"]["model"]["href"])
    assert statuses(copy(three, out)) == ["replaced", "skipped", "replaced"]
    assert whole_items(out) == ["a", "b", "c"]
    assert read_json(out / "a/a.json")["properties"]["title"] == "Mine"


def test_edits_are_named_and_overwrite_brings_them_over(three, tmp_path):
    out = tmp_path / "out"
    copy(three, out)
    edit(three, {"platform": None, "datetime": "2010-01-01"}, "c")
    assert "differs in datetime, platform; --overwrite" in command("copy", three, "-o", out, status=0).stdout
    copy(three, out, "c", overwrite=True)
    assert read_json(out / "c/c.json")["properties"] == read_json(three / "c/c.json")["properties"]
    assert read_json(out / "collection.json")["extent"] == read_json(three / "collection.json")["extent"]


def test_another_source_keeps_its_id_and_other_options_need_overwrite(three, three_products, tmp_path):
    out = tmp_path / "out"
    sources = [write_source(tmp_path / "a.tif", small_cube(9)), three_products / "sources/b.tif"]
    encode(sources, out, max_error=5)
    before = contents(out / "a")
    assert "`overwrite=True`" in failures(three, out, ["a", "b"])["b"]
    first, second = copy(three, out, ["a", "b"], overwrite=True).products
    assert first.id.startswith("a-") and (second.id, second.status) == ("b", "replaced")
    assert contents(out / "a") == before and len(contents(out / "b")) == 5
    for seed, product in enumerate((first, second)):
        np.testing.assert_array_equal(decode(product.item), small_cube(seed))
    (back,) = copy(out, three, first.id).products
    assert (back.status, back.id) == ("skipped", "a")


def test_one_run_does_not_overwrite_what_it_has_just_copied(three, three_products, tmp_path):
    shutil.copytree(three, tmp_path / "both/1")
    encode(three_products / "sources/a.tif", tmp_path / "both/2", max_error=5)
    assert "has just stored" in failures(tmp_path / "both", tmp_path / "out", "a", overwrite=True)["a"]
    np.testing.assert_array_equal(decode(tmp_path / "out/a"), small_cube(0))


@pytest.mark.parametrize("output", ["archive", "archive/", "link", "archive/backup", "archive/a"])
@pytest.mark.parametrize("source", ["archive", "archive/b/b.json"])
def test_copying_into_itself_is_refused(three, tmp_path, source, output):
    before = contents(three)
    (tmp_path / "link").symlink_to(three)
    with pytest.raises(HsiAeError, match="archive that is copied"):
        copy(tmp_path / source, f"{tmp_path}/{output}", overwrite=True)
    assert contents(three) == before


def test_an_archive_on_a_web_server_is_copied_with_each_model_fetched_once(three, tmp_path):
    with serve(tmp_path) as server:
        with changed_json(three / "c/c.json") as item:
            for asset in item["assets"].values():
                asset["href"] = f"{server.url}/{os.path.normpath('archive/c/' + asset['href'])}?sig=SECRET"
        copy(f"{server.url}/archive", tmp_path / "out")
        sizes = {path: len(data) for path, data in contents(three).items()}
        # The Collection is read for its links, and again for its description.
        extra_bytes = server.sent - sum(sizes.values()) - sizes["collection.json"]
        assert extra_bytes < min(map(len, contents(three / "models").values()))
    assert len(verify(tmp_path / "out")) == 3
    assert b"SECRET" not in (tmp_path / "out/c/c.json").read_bytes()


@pytest.mark.parametrize(
    "href",
    [
        "../../secret",
        "{root}/secret",
        "file://{root}/secret",
        "./link",
        "./%2e%2e/%2e%2e/secret",
        "./.hidden",
    ],
)
def test_a_strangers_item_cannot_take_private_files(three, tmp_path, href):
    for path in (tmp_path / "secret", three / "a/.hidden"):
        path.write_bytes(SECRET)
    (three / "a/link").symlink_to(tmp_path / "secret")
    with changed_json(three / "a/a.json") as item:
        fields = file_fields(len(SECRET), hashlib.sha256(SECRET).hexdigest())
        item["assets"]["extra"] = {"href": href.format(root=tmp_path), **fields}
    assert "is not copied" in failures(three, tmp_path / "deep/out")["a"]
    assert SECRET not in contents(tmp_path / "deep").values()


def test_a_servers_item_names_no_local_file_and_a_download_none_beside_it(three, tmp_path, web):
    with changed_json(three / "a/a.json") as item:
        item["assets"]["thumbnail"]["href"] = next(three.glob("a/thumbnail*")).as_uri()
    assert "is not copied" in failures(f"{web}/archive", tmp_path / "out")["a"]
    downloads = (three / "b").rename(three / "downloads")
    (downloads / "taxes.pdf").write_bytes(SECRET)
    with changed_json(downloads / "b.json") as item:
        item["assets"]["extra"] = {"href": "./taxes.pdf"}
    assert "is not copied" in failures(downloads / "b.json", tmp_path / "other")["b"]


def test_a_strangers_collection_cannot_lead_to_a_private_product(three, tmp_path):
    collection = read_json(three / "collection.json") | {
        "links": [{"rel": "item", "href": "../archive/a/a.json"}]
    }
    write_json(tmp_path / "theirs/collection.json", collection)
    assert "lies outside" in failures(tmp_path / "theirs", tmp_path / "out")["a"]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "item_id", ["../../escaped", "/tmp/escaped", "models", "collection.json", ".lock", ""]
)
def test_a_strangers_id_stays_inside_the_output(three, tmp_path, item_id):
    with changed_json(three / "a/a.json") as item:
        item["id"] = item_id
    out = tmp_path / "deep/er/out"
    (product,) = copy(three / "a/a.json", out).products
    assert whole_items(out) == [product.id] and len(contents(out / "models")) == 2
    assert len(contents(tmp_path / "deep")) == len(contents(out))


def test_a_strangers_item_replaces_no_model_and_poses_as_no_other_source(three, tmp_path):
    out = tmp_path / "out"
    copy(three, out, "a")
    before, first = contents(out), read_json(three / "a/a.json")
    with changed_json(three / "c/c.json") as item:
        href = first["assets"]["encoder"]["href"]
        own = (three / "c" / href).read_bytes()
        shutil.copy(three / "c" / item["assets"]["encoder"]["href"], three / "c" / href)
        item["assets"]["encoder"]["href"] = href
    assert "not named after its checksum" in failures(three, out, "c", overwrite=True)["c"]
    (three / "c" / href).write_bytes(own)
    with changed_json(three / "b/b.json") as item:
        item |= {"id": "a", "properties": first["properties"]}
    assert "source_digest differs" in failures(three / "b/b.json", out, overwrite=True)["a"]
    assert contents(out) == before


def test_a_users_file_in_the_output_is_never_replaced(three, tmp_path):
    write_json(three / "a/notes.txt", "theirs")
    with changed_json(three / "a/a.json") as item:
        item["assets"]["notes"] = {"href": "./notes.txt"}
    write_json(tmp_path / "out/a/notes.txt", "mine")
    assert "never replaced" in failures(three, tmp_path / "out", "a", overwrite=True)["a"]
    assert contents(tmp_path / "out") == {"a/notes.txt": b'"mine"'}


def test_a_kill_at_any_step_leaves_whole_items_and_the_same_command_finishes(three, three_products, tmp_path):
    out = tmp_path / "out"
    encode(three_products / "sources/a.tif", out, max_error=5)
    copies = killed_copies(out, lambda: copy(three, out, ["a", "c"], overwrite=True))
    assert len(copies) >= 12
    for killed in copies:
        assert "a" in whole_items(killed)
        copy(three, killed, ["a", "c"], overwrite=True)
        assert whole_items(killed) == listed(killed) == ["a", "c"]
        assert read_json(killed / "collection.json") == read_json(out / "collection.json")


@pytest.mark.parametrize("victim", ["residual", ".hsm", "a.json"])
def test_a_write_that_does_not_read_back_leaves_the_earlier_product(tmp_path, monkeypatch, victim):
    source, out, put, damaged = write_source(tmp_path / "a.tif"), tmp_path / "out", FolderStore.put, []
    encode(source, out, lossless=True)
    before = contents(out)

    def faulty(store, path, key):
        if victim in key and not damaged:
            damaged.append(key)
            flip_a_bit(path)
        put(store, path, key)

    monkeypatch.setattr(FolderStore, "put", faulty)
    with pytest.raises(HsiAeError, match="does not read back") as caught:
        encode(source, out, max_error=5, components=5, overwrite=True)
    assert isinstance(caught.value.__cause__, DamagedError)
    assert before.items() <= contents(out).items()
    assert victim == "a.json" or contents(out) == before


def test_a_sound_file_is_not_written_again(three, tmp_path, monkeypatch):
    copy(three, tmp_path / "out")
    written, put = [], FolderStore.put
    monkeypatch.setattr(FolderStore, "put", lambda *given: written.append(given[2]) or put(*given))
    copy(three, tmp_path / "out", overwrite=True)
    assert written == ["a/a.json", "b/b.json", "c/c.json"]


def test_encoding_again_keeps_what_only_the_earlier_item_has(three_products, tmp_path):
    source, out = shutil.copytree(three_products / "sources/c", tmp_path / "c") / "c.json", tmp_path / "out"
    (path,) = encode(source, out, lossless=True).items
    write_json(out / "c/log.txt", "mine")
    link = {"rel": "about", "href": "https://example.org"}
    with changed_json(path) as item:
        item["assets"]["log"] = {"href": "./log.txt"}
        item["properties"]["our:crew"] = 3
        item["links"].append(link)
    edit(out, {"platform": "EnMAP", "datetime": "2010-01-01"})
    assert encode(source, out, lossless=True).scenes[0].status == "skipped"
    encode(source, out, max_error=5, overwrite=True)
    item = read_json(path)
    kept = [item["properties"][key] for key in ("platform", "datetime", "our:crew", "hsi_ae:mode")]
    assert kept == ["EnMAP", "2010-01-01T00:00:00Z", 3, "max-error"] and link in item["links"]
    assert (out / "c" / item["assets"]["notes"]["href"]).read_text() == "<notes/>"
    assert read_json(out / "c" / item["assets"]["log"]["href"]) == "mine"


def test_a_copy_replaces_no_product_that_is_more_exact(tmp_path):
    source = write_source(tmp_path / "a.tif")
    encode(source, tmp_path / "exact", lossless=True)
    encode(source, tmp_path / "lossy", max_error=5)
    assert (
        "off by at most 0 and the copy by 5"
        in failures(tmp_path / "lossy", tmp_path / "exact", overwrite=True)["a"]
    )
    copy(tmp_path / "exact", tmp_path / "lossy", overwrite=True)
    assert read_json(tmp_path / "lossy/a/a.json")["properties"]["hsi_ae:mode"] == "lossless"


def test_a_deleted_sidecar_is_not_lost_when_a_larger_one_is_added(tmp_path):
    source = write_source(tmp_path / "a.tif")
    (tmp_path / "a.tif.aux.xml").write_text(
        '<PAMDataset><Metadata><MDI key="a">b</MDI></Metadata></PAMDataset>'
    )
    encode(source, tmp_path / "out", lossless=True)
    (tmp_path / "a.tif.aux.xml").unlink()
    (tmp_path / "a.tfw").write_text("30\n0\n0\n-30\n500015\n5799985\n" + " " * 200)
    with pytest.raises(HsiAeError, match="may be the only copy"):
        encode(source, tmp_path / "out", lossless=True, overwrite=True)


def test_a_product_that_keeps_less_of_the_source_replaces_none(three, tmp_path):
    out = tmp_path / "out"
    copy(three, out, "a")
    before = contents(out)
    with changed_json(three / "a/a.json") as item:
        del item["assets"]["original"], item["properties"]["hsi_ae:source_bytes"]
    assert "may be the only copy" in failures(three, out, "a", overwrite=True)["a"]
    assert contents(out) == before
