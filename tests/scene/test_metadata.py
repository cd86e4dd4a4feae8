import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window
from shapely.geometry import Point, shape

from stac_hsi_ae import DamagedError, HsiAeError
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.footprint import footprint
from stac_hsi_ae.scene.metadata import DTYPES, Band, ControlPoint, Metadata
from stac_hsi_ae.scene.selection import band_indices, pixel_window
from stac_hsi_ae.scene.tags import interpret

FINITE = st.floats(allow_nan=False, allow_infinity=False)
TEXT = st.sampled_from(["1", "418.24", "1e3", "nan", "{n}", "band 2", "{w} é"])
TAGS = st.dictionaries(st.sampled_from(["wavelength", "fwhm", "a"]), TEXT)
BANDS = st.builds(Band, st.none() | TEXT, st.none() | st.just(0.41824) | FINITE, scale=FINITE, tags=TAGS)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["tag", "exponent", "pattern"]), inner),
    max_leaves=6,
)


def placed(crs, transform, height=100, width=200):
    return Metadata.plain((1, height, width), "uint8", crs=CRS.from_user_input(crs), transform=transform)


UTM = placed(32633, Affine(30, 0, 500_000, 0, -30, 5_800_000))


@given(
    st.builds(
        Metadata,
        st.integers(1, 10_000),
        st.integers(1, 10_000),
        st.sampled_from(DTYPES),
        st.lists(BANDS, min_size=1, max_size=3),
        nodata=st.none() | st.floats(allow_nan=False) | st.just(2**64 - 1),
        crs=st.sampled_from([None, CRS.from_epsg(32633), CRS.from_proj4("+proj=laea +lat_0=3")]),
        transform=st.none() | st.builds(Affine, *[FINITE] * 6),
        gcps=st.just(()) | st.tuples(st.builds(ControlPoint, *[FINITE] * 5)),
        tags=TAGS,
        datetime=st.none() | st.just(datetime(2020, 1, 2, tzinfo=UTC)),
        has_mask=st.booleans(),
    )
)
def test_metadata_survives_strict_json(meta):
    assert (
        metadata_json.from_dict(json.loads(json.dumps(metadata_json.to_dict(meta), allow_nan=False))) == meta
    )


@pytest.mark.parametrize(
    "key",
    ["shape", "dtype", "nodata", "crs", "transform", "gcps", "tags", "axes", "band_tags", "name", "scale"],
)
@given(value=JSON)
def test_any_stored_value_is_read_or_refused(key, value):
    try:
        meta = metadata_json.from_dict(metadata_json.to_dict(UTM) | {key: value})
    except DamagedError:
        return
    json.dumps(metadata_json.to_dict(meta), allow_nan=False)


ANY_NUMBER = st.sampled_from([1.0, 0.41824, np.float32(0.5), 3, float("nan"), float("inf")])
ANY_TEXT = TEXT | st.sampled_from(["", "inf", "x" * 300 + " 1", np.str_("a")])
ANY_TAGS = st.dictionaries(st.sampled_from(["wavelength", "fwhm", "a"]), ANY_TEXT | st.just(7), max_size=2)
ANY_BAND = st.one_of(
    st.builds(Band, name=ANY_TEXT, tags=ANY_TAGS),
    st.builds(Band, wavelength=ANY_NUMBER, fwhm=ANY_NUMBER, tags=ANY_TAGS),
    st.builds(Band, scale=ANY_NUMBER, offset=ANY_NUMBER),
    st.builds(Band, good=st.sampled_from([False, np.False_, 0]), color=st.sampled_from([None, "red", "tan"])),
)


@settings(max_examples=300)
@given(
    bands=st.lists(ANY_BAND, min_size=1, max_size=2),
    fields=st.one_of(
        st.just({}),
        st.fixed_dictionaries({"tags": ANY_TAGS}),
        st.fixed_dictionaries({"transform": st.builds(Affine.translation, ANY_NUMBER, ANY_NUMBER)}),
        st.fixed_dictionaries({"gcps": st.tuples(st.builds(ControlPoint, *[FINITE] * 4, ANY_NUMBER))}),
    ),
)
def test_whatever_is_written_reads_back(bands, fields):
    meta = Metadata(1, 1, np.dtype("u1"), bands, **fields)
    try:
        stored = metadata_json.to_dict(meta)
    except HsiAeError as error:
        assert "cannot be stored" in str(error)
        with pytest.raises(DamagedError):
            metadata_json.from_dict(json.loads(json.dumps(metadata_json.to_unchecked_dict(meta))))
    else:
        assert metadata_json.from_dict(json.loads(json.dumps(stored, allow_nan=False))) == meta


def bands_with_own_keys(count, keys):
    return [Band(tags={f"key {key} of {band}": "x" for key in range(keys)}) for band in range(count)]


def test_bands_that_each_have_their_own_tag_keys_read_back():
    meta = Metadata(1, 1, np.dtype("u1"), bands_with_own_keys(425, 6))
    assert metadata_json.from_dict(metadata_json.to_dict(meta)) == meta


@pytest.mark.parametrize(
    ("bands", "message"),
    [
        ([Band(scale=float("nan"))], "a band's scale: expected a finite number"),
        (bands_with_own_keys(4096, 1), "4,096 different tag keys"),
        ([Band(tags={str(key): "x" for key in range(257)})] * 4096, "limit of 1,048,576"),
    ],
)
def test_metadata_that_would_not_read_back_is_refused_with_the_reason(bands, message):
    with pytest.raises(HsiAeError, match=message):
        metadata_json.to_dict(Metadata(1, 1, np.dtype("u1"), bands))


def test_a_small_document_cannot_stand_for_too_many_tags():
    stored = {"shape": [4096, 1, 1], "dtype": "uint8", "band_tags": {str(key): "x" for key in range(257)}}
    with pytest.raises(DamagedError, match="limit"):
        metadata_json.from_dict(stored)


def test_a_stored_crs_cannot_name_a_file(tmp_path):
    (tmp_path / "crs.wkt").write_text(UTM.crs.to_wkt())
    with pytest.raises(DamagedError):
        metadata_json.from_dict(metadata_json.to_dict(UTM) | {"crs": str(tmp_path / "crs.wkt")})


def test_a_wavelength_is_stored_once_though_names_and_tags_repeat_it():
    bands = [Band(f"band {n} ({400.25 + n} nm)", tags={"wavelength": str(400.25 + n)}) for n in range(1, 225)]
    text = json.dumps(metadata_json.to_dict(interpret(Metadata(1, 1, np.dtype("int16"), bands))))
    assert text.count("0125") + text.count("01.25") == 3  # 401.25, 501.25 and 601.25


@pytest.mark.parametrize("size", [(4097, 1, 1), (1, 1_000_001, 1), (1, 70_000, 70_000), (0, 1, 1)])
def test_sizes_past_the_limits_are_refused(size):
    with pytest.raises(HsiAeError, match=r"limit|empty"):
        Metadata.plain(size, "uint8")


def test_a_window_moves_the_grid_and_the_control_points():
    meta = replace(UTM, transform=Affine(3, 4, 100, 4, -3, 200), gcps=(ControlPoint(5, 5, 1, 2),))
    part = replace(meta, tags={"RPC::LINE_OFF": "+50 pixels"}).window(Window(2, 1, 4, 3))
    assert (part.shape, part.transform) == ((1, 3, 4), Affine(3, 4, 110, 4, -3, 205))
    assert (part.gcps, part.tags) == ((ControlPoint(4, 3, 1, 2),), {"RPC::LINE_OFF": "49.0"})


@pytest.mark.parametrize(
    ("meta", "inside", "outside"),
    [
        (UTM, (15.04, 52.34), (14.99, 52.34)),
        (placed(4326, Affine(0.01, 0, 10, 0, 0.01, 50)), (11, 50.5), (11, 49.5)),
        (placed(4326, Affine(0.01, 0.01, 10, 0.01, -0.01, 50)), (11.5, 50.5), (10.1, 51.9)),
        (placed(4326, Affine(0.01, 0, 179, 0, -0.01, 1)), (-179.5, 0.5), (0, 0.5)),
        (placed(4326, Affine(0.01, 0, 200, 0, -0.01, 1)), (-159, 0.5), (159, 0.5)),
        (placed(4326, Affine(1.8, 0, -180, 0, -1.8, 90)), (0, 0), (0, 91)),
        (placed(32660, Affine(1000, 0, 750_000, 0, -1000, 100_000)), (-179.5, 0.5), (0, 0.5)),
        (placed(3031, Affine(1000, 0, -100_000, 0, -1000, 50_000)), (33, -89.9), (0, -80)),
    ],
)
def test_the_footprint_is_a_valid_outline_of_the_scene(meta, inside, outside):
    geometry, (west, south, east, north) = footprint(meta)
    outline = shape(geometry)
    parts = getattr(outline, "geoms", [outline])
    assert all(part.is_valid and part.exterior.is_ccw for part in parts)
    assert any(part.contains(Point(inside)) for part in parts)
    assert not any(part.contains(Point(outside)) for part in parts)
    assert -180 <= outline.bounds[0] < outline.bounds[2] <= 180
    assert south < inside[1] < north
    assert west < inside[0] < east if west < east else inside[0] < east


def test_control_points_across_180_give_a_footprint():
    points = [(0, 0, 179, 1), (0, 200, -179, 1), (100, 0, 179, 0), (100, 200, -179, 0)]
    meta = Metadata.plain(
        (1, 100, 200), "u1", gcps=tuple(ControlPoint(*p) for p in points), gcp_crs=CRS.from_epsg(4326)
    )
    assert footprint(meta)[1] == pytest.approx([179, 0, -179, 1])


@pytest.mark.parametrize(
    "meta",
    [
        replace(UTM, crs=None),
        replace(UTM, transform=None),
        replace(UTM, crs=CRS.from_epsg(4326)),
        replace(UTM, crs=CRS.from_wkt('LOCAL_CS["Arbitrary",UNIT["Meter",1]]')),
    ],
)
def test_a_scene_that_is_not_on_earth_has_no_footprint(meta):
    assert footprint(meta) == (None, None)


def test_wavelengths_pick_ranges_and_nearest_bands():
    meta = Metadata(1, 1, np.dtype("u1"), [Band(wavelength=value) for value in (0.7, 0.41, 0.42, 0.43, 0.44)])
    assert band_indices(meta, wavelengths="420-440, 702") == [2, 3, 4, 0]
    assert (
        band_indices(meta, wavelengths="0.41-0.42") == band_indices(meta, wavelengths=[411, 0.419]) == [1, 2]
    )
    for missing in ("2200", "500-600"):
        with pytest.raises(HsiAeError, match="covers 410 to 700 nm"):
            band_indices(meta, wavelengths=missing)
    with pytest.raises(HsiAeError, match="no wavelengths"):
        band_indices(UTM, wavelengths=500)


def test_a_box_picks_the_pixels_that_it_touches():
    assert pixel_window(UTM, bbox=(500_030, 5_799_900, 500_091, 5_900_000)) == Window(1, 0, 3, 4)
    assert pixel_window(UTM, bbox=footprint(UTM)[1], bbox_crs="EPSG:4326") == Window(0, 0, 200, 100)
    across = placed(4326, Affine(0.01, 0, 179, 0, -0.01, 1))
    assert pixel_window(across, bbox=(179.5, 0, -179.5, 1)) == Window(50, 0, 100, 100)
    with pytest.raises(HsiAeError, match="`bbox_crs='EPSG:4326'`"):
        pixel_window(UTM, bbox=footprint(UTM)[1])
