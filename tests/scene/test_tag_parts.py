"""The tags of some bands, and of a window."""

import pytest
from rasterio.windows import Window

from stac_hsi_ae.scene.metadata import Metadata


def part(tags, count=6, window=None, bands=None):
    return Metadata.plain((count, 5, 7), "uint8", tags=tags).window(window, bands).tags


@pytest.mark.parametrize(
    ("whole", "cut"),
    [
        ({"solar_irradiance": "1, 2,\n3, 4, 5, 6"}, {"solar_irradiance": "5, 2, 3"}),
        ({"ENVI::maker": "{a,b,c,d,e,f}"}, {"ENVI::maker": "{e,b,c}"}),
        ({"exposures": "[1. 2. 3. 4. 5. 6.]"}, {"exposures": "[5. 2. 3.]"}),
        ({"default_bands": "5, 3, 2"}, {"default_bands": "1, 3, 2"}),
        ({"default_bands": "6, 3, 2"}, {}),
        ({"bad_bands": "{1, 3}", "number_of_bands": "6"}, {"bad_bands": "{3}", "number_of_bands": "3"}),
        ({f"Band_{n}": f"b{n}" for n in range(1, 7)}, {"Band_1": "b5", "Band_2": "b2", "Band_3": "b3"}),
        (
            {f"BAND_{n:02}_GAIN": f"g{n}" for n in range(6)},
            {"BAND_00_GAIN": "g4", "BAND_01_GAIN": "g1", "BAND_02_GAIN": "g2"},
        ),
        (
            {"NETCDF_DIM_w_DEF": "{6,6}", "NETCDF_DIM_w_VALUES": "{1,2,3,4,5,6}"},
            {"NETCDF_DIM_w_DEF": "{3,6}", "NETCDF_DIM_w_VALUES": "{5,2,3}"},
        ),
        (
            {
                "classes": "7",
                "class_names": "none,a,b,c,d,e,f",
                "class_lookup": ",".join(map(str, range(21))),
            },
            {"classes": "4", "class_names": "none,e,b,c", "class_lookup": "0,1,2,15,16,17,6,7,8,9,10,11"},
        ),
        ({"TIFFTAG_IMAGEDESCRIPTION": '{"shape": [6, 5, 7]}'}, {}),
    ],
)
def test_all_that_goes_by_band_is_cut_or_renumbered(whole, cut):
    assert part(whole, bands=[4, 1, 2]) == cut
    assert part(whole, bands=range(6)) == whole


@pytest.mark.parametrize(
    ("count", "tags"),
    [
        (6, {"description": "a, b, c, d, e, f", "geotransform": "0, 1, 0, 0, 0, -1", "gains": "1, 2"}),
        (6, {"class_names": "a, b, c", "RADIANCE_MULT_BAND_4": "2", "note": "one two three four five six"}),
        (2, {"pixel_size": "30, 20", "binning": "1, 2", "temperature1": "a", "temperature2": "b"}),
        (20, {"RPC::LINE_NUM_COEFF": "1" + " 0" * 19}),
    ],
)
def test_other_lists_of_that_length_stay(count, tags):
    assert part(tags, count, bands=[1]) == tags


def test_a_window_moves_what_goes_by_position():
    tags = {
        "x_start": "101",
        "ENVI::y_start": "1.0",
        "GEOLOCATION::PIXEL_OFFSET": "0",
        "frame_times": "1, 2, 3, 4, 5",
        "detector_gains": "1 2 3 4 5 6 7",
        "other": "1, 2, 3, 4, 5",
        "NC_GLOBAL#geospatial_lat_min": "50",
        "crs#GeoTransform": "0 1 0 0 0 -1",
    }
    assert part(tags, window=Window(2, 1, 3, 2)) == {
        "x_start": "103",
        "ENVI::y_start": "2",
        "GEOLOCATION::PIXEL_OFFSET": "-2.0",
        "frame_times": "2, 3",
        "detector_gains": "3 4 5",
        "other": "1, 2, 3, 4, 5",
    }
