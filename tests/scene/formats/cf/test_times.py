"""Times, their units and their calendars."""

import datetime as dt

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, open_scene
from tests.support.netcdf import SAMPLES, open_each_way, open_stored, stored, write_netcdf

DIMS = ("time", "band", "y", "x")


def utc(text):
    return dt.datetime.fromisoformat(text).replace(tzinfo=dt.UTC)


@pytest.mark.parametrize(
    ("number", "units", "calendar", "expected"),
    [
        (1.5, "days since 2020-02-28", "standard", "2020-02-29T12:00"),
        (1.5, "days since 2020-02-28", "noleap", "2020-03-01T12:00"),
        (31, "days since 2021-01-01", "360_day", "2021-02-02"),
        (0, "days since 2020-01-01", "julian", "2020-01-14"),
        (30, "minutes since 2020-01-01 10:00:00 -6:00", "gregorian", "2020-01-01T16:30"),
        (17_698_224, "hours since 1-1-1 00:00:0.0", "standard", "2020-01-01"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(Ambiguous reference date|Unable to decode time)")
def test_a_time_of_length_one_is_the_scenes(tmp_path, number, units, calendar, expected):
    time = ("time", [float(number)], {"units": units, "calendar": calendar})
    for scene in open_each_way(tmp_path, stored(SAMPLES[None], dims=DIMS, time=time)):
        assert scene.meta.datetime == utc(expected)
        np.testing.assert_array_equal(scene.read(), SAMPLES)


def test_further_axes_of_length_one_may_lie_anywhere(tmp_path):
    time = ("time", np.int16([4]), {"units": "hours since 2020-01-01  12", "scale_factor": 0.5})
    dataset = stored(SAMPLES[:, None, :, :, None], dims=("band", "time", "y", "x", "level"), time=time)
    for scene in open_stored(tmp_path, dataset):
        assert scene.meta.datetime == utc("2020-01-01T14:00")
        np.testing.assert_array_equal(scene.read(), SAMPLES)


def test_a_scalar_time_beats_a_tag_and_a_tag_beats_the_times_of_lines(tmp_path):
    since = {"units": "seconds since 2020-01-01", "standard_name": "time"}
    dataset = stored(line=("y", [9.0, 8, 7, 6, 5], since))
    assert open_scene(write_netcdf(tmp_path, dataset)).meta.datetime == utc("2020-01-01T00:00:05")
    dataset.attrs["time_coverage_start"] = "2020-01-01T00:00:02Z"
    assert open_scene(write_netcdf(tmp_path, dataset)).meta.datetime == utc("2020-01-01T00:00:02")
    for scene in open_each_way(tmp_path, dataset.assign_coords(t=((), 3.0, since))):
        assert scene.meta.datetime == utc("2020-01-01T00:00:03")


@pytest.mark.parametrize(
    "attrs",
    [
        {"units": "days since 2021-02-30", "calendar": "360_day"},
        {"units": "days since launch"},
        {"units": "days since 2021-01-01", "_FillValue": 0.0},
    ],
)
def test_no_time_is_made_up(tmp_path, attrs):
    for scene in open_stored(tmp_path, stored(SAMPLES[None], dims=DIMS, time=("time", [0.0], attrs))):
        assert scene.meta.datetime is None


def test_a_series_of_cubes_is_refused(tmp_path):
    dataset = stored(np.stack([SAMPLES, SAMPLES]), dims=DIMS)
    for source in (dataset, write_netcdf(tmp_path, dataset)):
        with pytest.raises(HsiAeError, match="no more than one time"):
            open_scene(source)
