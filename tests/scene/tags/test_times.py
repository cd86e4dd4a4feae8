"""Times in tags, as cameras and tools spell them."""

import datetime as dt
from dataclasses import replace

import pytest

from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.scene.tags import acquisition_time, interpret
from stac_hsi_ae.scene.writers import write_scene
from tests.support.scenes import numbered_cube

TIME = dt.datetime(2021, 5, 24, 9, 15, 30, tzinfo=dt.UTC)


@pytest.mark.parametrize(
    "tags",
    [
        {"acquisition_date": "DATE(yyyy-mm-dd): 2021-05-24", "start_time": "UTC TIME: 09:15:30"},
        {"acquisition_date": "2021-05-24\0", "start_time": "UTC\xa0TIME:\xa009:15:30"},
        {"acquisition_date": "2021-05-24", "acquisition_start_time": "9:15:30"},
        {"acquisition_date": "24-05-2021", "acquisition_time": "11:15:30 +02:00"},
        {"acquisition_time": "5/24/2021 9:15:30 AM"},
        {"acquisition_time": "24.05.2021 09:15:30"},
        {"acquisition_time": "24-MAY-2021 09:15:30.000"},
        {"acquisition_time": "Mon May 24 09:15:30 2021"},
        {"acquisition_time": "2021-05-23T11:15:30 PM UTC-10"},
        {"acquisition_time": "20210524091530"},
        {"acquisition_time": "2021-W21-1T09:15:30"},
        {"acquisition_time": "2021-05-24T10:15:45+01:00:15"},
        {"acquisition_time": "2021-05-24t091530z"},
        {
            "emit_acquisition_stop_time": "2021-05-25",
            "emit_acquisition_start_time": "2021-05-24T09:15:30+0000",
        },
        {"IMAGERY::ACQUISITIONDATETIME": "1970-01-01 00:00:00", "timestamp": "2021-05-24 09:15:30"},
        {"EXIF::EXIF_DateTimeOriginal": "2021:05:24 09:15:30"},
        {"RANGEBEGINNINGDATE": "2021-05-24", "RANGEBEGINNINGTIME": "09:15:30.000000"},
    ],
)
def test_a_time_is_read_as_its_writer_spells_it(tags):
    assert acquisition_time(tags) == TIME


@pytest.mark.parametrize(
    "tags",
    [
        {"acquisition_date": "04-05-2021"},
        {"acquisition_time": "09:15:30"},
        {"acquisition_time": "12.5"},
        {"acquisition_time": "2021-05-24 09:15:30 CEST"},
        {"timestamp": "1621847730"},
        {"start_time": "10000101"},
        {"white_reference_acquisition_time": "2021-05-24"},
    ],
)
def test_what_is_doubtful_is_no_time(tags):
    assert acquisition_time(tags) is None


def test_a_label_says_whether_the_day_comes_first():
    assert acquisition_time({"acquisition_date": "DATE(dd-mm-yyyy): 04-05-2021"}).month == 5
    assert acquisition_time({"acquisition_date": "DATE(mm-dd-yyyy): 04-05-2021"}).month == 4


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("start_time", ["2021-05-25", "2021-05-24T09:15:30"]),
        ("FORCE::Date", ["2021-05-24T09:15:30.0Z"] * 2),
        ("NETCDF_DIM_time", ["555.5"] * 2),
    ],
)
def test_the_bands_may_state_the_time(key, values):
    bands = [Band(tags={key: text}) for text in values]
    meta = Metadata(1, 1, "uint8", bands, tags={"time#units": "minutes since 2021-5-24 0:0:0"})
    assert interpret(meta).datetime == TIME


@pytest.mark.parametrize("name", ["x.tif", "x.img"])
def test_a_time_that_no_tag_gives_is_written_as_one(tmp_path, name):
    scene = ArrayScene(numbered_cube())
    scene = scene.replace(meta=replace(scene.meta, datetime=TIME))
    assert open_file(write_scene(scene, tmp_path / name)).meta.datetime == TIME
