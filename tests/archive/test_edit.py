"""Correcting the descriptive fields of Items."""

import datetime as dt
import json
import os

import numpy as np
import pytest
import xarray as xr

from stac_hsi_ae import HsiAeError, cluster, edit, encode, info, publish, remove, verify
from stac_hsi_ae.sources.opening import open_product
from tests.support.commands import command
from tests.support.fake_api import fake_api
from tests.support.interruptions import killed_copies, whole_items
from tests.support.managing import changed_json
from tests.support.scenes import small_cube
from tests.support.stac import contents, read_json
from tests.support.validation import validate

TIME = "2012-06-21T08:30:00Z"


def properties(archive, item_id):
    return read_json(archive / item_id / f"{item_id}.json")["properties"]


def interval(archive):
    return read_json(archive / "collection.json")["extent"]["temporal"]["interval"][0]


def test_only_the_named_fields_of_the_named_items_change(three, shared):
    before, item = contents(three), read_json(three / "c/c.json")
    settings = ["title=2024", "description=a=b, é null", "licence=CC-BY-4.0", "instruments=hsi, 12", "gsd=30"]
    settings += ["platform=", "mission=true", "datetime=2012-06-21T10:30:00+02:00"]
    summary = json.loads(
        command("edit", three, "c", *(f"--set={text}" for text in settings), "--json").stdout
    )
    assert summary["edited"]["c"]["platform"] == {"old": "enmap", "new": None}
    del item["properties"]["platform"]
    item["properties"] |= {
        "title": "2024",
        "description": "a=b, é null",
        "license": "CC-BY-4.0",
        "instruments": ["hsi", "12"],
        "gsd": 30,
        "mission": "true",
        "datetime": TIME,
        "hsi_ae:datetime_from": "option",
    }
    assert read_json(three / "c/c.json") == item
    assert {name for name, _ in contents(three).items() - before.items()} == {"c/c.json", "collection.json"}
    assert interval(three) == [TIME, "2021-01-01T00:00:00Z"]
    validate(three / "c/c.json", shared)
    validate(three / "collection.json", shared)


@pytest.mark.parametrize(
    "value",
    [
        TIME,
        "2012-06-21 08:30",
        "2012-06-21t08:30:00z",
        dt.datetime(2012, 6, 21, 8, 30),
        "2012-06-21T03:30-05:00",
    ],
)
def test_a_time_is_stored_in_utc(three, value):
    edit(three, {"datetime": value}, "a")
    assert properties(three, "a")["datetime"] == TIME


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        *(
            (f"datetime={text}", "year first")
            for text in ("03/04/2020", "2020", "2020-06", "01021012", "now")
        ),
        *(
            (f"datetime={text}", "year first")
            for text in ("2020-02-30", "2020-01-01+02:00", "2020-01-01 10:00 CST")
        ),
        ("datetime=0001-01-01T00:00+01:00", "year first"),
        ("datetime=", "cannot be unset"),
        ("start_datetime=2019-01-01", "go together"),
        ("license=CC BY 4.0", "SPDX"),
        ("gsd=nan", "positive"),
        ("instruments=a,,b", "commas"),
        ('instruments=["a"]', "commas"),
        ("title=\udcff", "takes text"),
        *(
            (f"{key}=1", "keys that can are datetime, ")
            for key in ("hsi_ae:max_error", "proj:code", "bands", "id")
        ),
    ],
    ids=ascii,
)
def test_a_refused_setting_changes_nothing(three, setting, message):
    before = contents(three)
    assert message in command("edit", three, "--set", "mission=x", "--set", setting, status=1).stderr
    assert contents(three) == before


@pytest.mark.parametrize("words", [[], ["--set", "title"], ["--set", "title=a", "--set", "title=b"]])
def test_wrong_usage(three, words):
    command("edit", three, *words, status=2)


def test_an_unknown_or_damaged_item_changes_nothing(three):
    os.truncate(three / "c/c.json", 50)
    before = contents(three)
    for ids, message in ((["a", "d"], "no Item d"), (["a", "../archive/b"], "no Item"), ([], "damaged")):
        with pytest.raises(HsiAeError, match=message):
            edit(three, {"title": "x"}, ids)
    assert contents(three) == before
    assert list(edit(three, {"title": "x"}, ["a", "b"]).edited) == ["a", "b"]


def test_the_times_must_be_in_order_in_every_item(three):
    span = {"start_datetime": "2019-12-31", "end_datetime": "2020-01-02"}
    before = contents(three)
    with pytest.raises(HsiAeError, match=r"Item b.*not be in order"):
        edit(three, span)
    assert contents(three) == before
    edit(three, span, "a")
    assert interval(three)[0] == "2019-12-31T00:00:00Z"
    with pytest.raises(HsiAeError, match="not be in order"):
        edit(three, {"datetime": TIME}, "a")
    edit(three, dict.fromkeys(span), "a")
    assert interval(three)[0] == "2020-01-01T00:00:00Z"


def test_a_start_replaces_a_guessed_time(tmp_path):
    encode(small_cube(), tmp_path)
    edit(tmp_path, {"start_datetime": TIME, "end_datetime": "2012-06-22"})
    assert interval(tmp_path) == [properties(tmp_path, "scene")["datetime"], "2012-06-22T00:00:00Z"]
    assert properties(tmp_path, "scene")["datetime"] == TIME


def test_the_collection_has_a_licence_while_all_items_agree(three):
    def license():
        return read_json(three / "collection.json")["license"]

    edit(three, {"license": "CC0-1.0"}, ["a", "b"])
    assert license() == "other"
    remove(three, "c")
    assert license() == "CC0-1.0"
    encode(small_cube(7), three)
    assert license() == "other"
    edit(three, {"license": "MIT"})
    assert license() == "MIT"
    edit(three, {"license": ""})
    assert license() == "other"
    with changed_json(three / "collection.json") as collection:
        collection["license"] = "CC-BY-4.0"
    edit(three, {"title": "x"})
    assert license() == "CC-BY-4.0"


def test_an_edit_is_verified_kept_published_and_mapped(three, three_products, tmp_path):
    source = three_products / "sources/a.tif"
    with fake_api() as api:
        publish(three, api.url)
        edit(three, {"datetime": TIME, "title": "Mine"}, "a")
        assert publish(three, api.url).updated == ["a"]
        assert api.items["a"]["properties"]["datetime"] == TIME
    verify(three / "a", source=source)
    before = contents(three)
    assert encode(source, three, lossless=True).scenes[0].status == "skipped"
    assert edit(three, {"datetime": TIME, "title": "Mine"}, "a").unchanged == ["a"]
    assert contents(three) == before
    cluster(three / "a", tmp_path / "map.tif", clusters=2)
    assert read_json(tmp_path / "map.json")["properties"]["datetime"] == TIME


def test_the_corrected_time_is_what_readers_see(three):
    edit(three, {"datetime": TIME}, "a")
    assert info(three / "a")["datetime"] == TIME and TIME in command("info", three / "a", status=0).stdout
    assert xr.open_dataset(three / "a/a.json", engine="stac_hsi_ae").time == np.datetime64(TIME.rstrip("Z"))
    assert open_product(three / "a").codes.meta.datetime == dt.datetime.fromisoformat(TIME)


def test_a_new_datetime_option_wins_over_an_edit_when_encoding_again(tmp_path):
    encode(small_cube(), tmp_path, datetime="2001-01-01")
    edit(tmp_path, {"datetime": TIME})
    for option, expected in (("2001-01-01", TIME), ("2002-01-01", "2002-01-01T00:00:00Z")):
        encode(small_cube(), tmp_path, datetime=option, overwrite=True)
        assert properties(tmp_path, "scene")["datetime"] == expected


def test_a_kill_at_any_step_leaves_whole_items_and_the_same_command_finishes(three):
    changes = {"datetime": TIME, "license": "MIT"}
    copies = killed_copies(three, lambda: edit(three, changes))
    assert len(copies) == 4
    for killed in copies:
        assert whole_items(killed) == ["a", "b", "c"]
        edit(killed, changes)
        assert contents(killed) == contents(three)
