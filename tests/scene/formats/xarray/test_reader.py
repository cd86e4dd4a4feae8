"""DataArrays and Datasets as scenes."""

import datetime as dt
import pickle
from collections import Counter

import cloudpickle
import numpy as np
import odc.geo.xr
import pyproj
import pytest
import rasterio
import rioxarray
import xarray as xr
from odc.geo.geobox import GeoBox
from rasterio import Affine

from stac_hsi_ae import HsiAeError, decode, encode, open_scene
from stac_hsi_ae.scene.geolocation import geolocation
from stac_hsi_ae.sources.arrays import as_scene
from tests.support import swaths
from tests.support.arrays import CUBE, assert_is_labelled, labelled
from tests.support.scenes import GRID, counts, write_source, write_tif


@pytest.mark.parametrize("order", [("band", "y", "x"), ("x", "band", "y"), ("y", "x", "band")])
@pytest.mark.parametrize("chunks", [None, {"band": 5, "y": (3, 17), "x": 7}])
def test_an_array_keeps_its_description_in_any_order(order, chunks):
    array = labelled().transpose(*order).expand_dims("time", axis=1)
    scene = as_scene(array if chunks is None else array.chunk(chunks))
    assert scene.name == "plot" and not scene.not_kept and not scene.companion_files
    assert_is_labelled(pickle.loads(pickle.dumps(scene)))
    np.testing.assert_array_equal(scene.read(bands=[7, 2]), CUBE[[7, 2]])


def bare():
    return xr.DataArray(CUBE, labelled().drop_vars("spatial_ref").coords, ("band", "y", "x"))


def cf_dataset():
    mapping = pyproj.CRS(32633).to_cf()
    del mapping["crs_wkt"]
    array = bare().assign_attrs(grid_mapping="utm")
    kilometres = {name: (name, array[name].values / 1000, {"units": "km"}) for name in "xy"}
    return xr.Dataset({"cube": array.assign_coords(kilometres), "utm": ((), 0, mapping)})


@pytest.mark.parametrize(
    "make",
    [
        lambda: bare().rio.write_crs(32633, grid_mapping_name="projection"),
        lambda: odc.geo.xr.wrap_xr(CUBE, GeoBox((20, 24), GRID["transform"], GRID["crs"]), axis=1),
        lambda: bare().assign_attrs(crs="epsg:32633"),
        cf_dataset,
    ],
)
def test_each_style_of_crs_gives_the_grid(make):
    meta = as_scene(make()).meta
    assert meta.transform.almost_equals(GRID["transform"]) and meta.shape == CUBE.shape
    assert pyproj.CRS(meta.crs).equals(32633)


def test_the_grid_follows_the_coordinates_and_not_a_stale_transform():
    array = labelled()
    flipped = as_scene(array.isel(y=slice(None, None, -2), x=[3]))
    assert flipped.meta.transform == Affine(30, 0, 400_090, 0, 60, 5_799_385)
    uneven = as_scene(array.isel(x=[0, 1, 5]))
    assert uneven.meta.transform is None and list(uneven.companion_files) == ["ancillary"]


def test_a_rotated_grid_follows_a_crop(tmp_path):
    rotated = GRID["transform"] @ Affine.rotation(20)
    path = write_tif(tmp_path / "x.tif", CUBE, crs=GRID["crs"], transform=rotated)
    wrapped = odc.geo.xr.wrap_xr(CUBE, GeoBox((20, 24), rotated, GRID["crs"]), axis=1)
    for array in (rioxarray.open_rasterio(path), wrapped):
        assert as_scene(array).meta.transform.almost_equals(rotated)
        cropped = as_scene(array[:, 3:, 5::2])
        assert cropped.meta.transform.almost_equals(rotated @ Affine(2, 0, 4.5, 0, 1, 3))
        assert not cropped.companion_files


def test_what_rioxarray_opens_is_scaled_once(tmp_path):
    path = write_source(tmp_path / "x.tif", nodata=-9, reflectance_scale_factor=10_000)
    with rioxarray.open_rasterio(path) as array:
        array.attrs |= {"scale_factor": 1e-4, "long_name": tuple(f"{400 + n} nm" for n in range(12))}
        array.rio.to_raster(tmp_path / "scaled.tif")
    stored = as_scene(rioxarray.open_rasterio(tmp_path / "scaled.tif")).meta
    assert (stored.nodata, stored.bands[3].scale, stored.bands[3].wavelength) == (-9, 1e-4, 0.403)
    scaled = as_scene(rioxarray.open_rasterio(tmp_path / "scaled.tif", mask_and_scale=True))
    assert np.isnan(scaled.meta.nodata) and scaled.meta.bands[3].scale == 1
    np.testing.assert_allclose(scaled.read(), CUBE * 1e-4, rtol=1e-6)


def test_unsigned_samples_in_a_signed_type():
    array = xr.DataArray(-np.ones((2, 3, 4), "int16"), dims=("band", "y", "x"))
    scene = as_scene(array.assign_attrs(_Unsigned="true", _FillValue=np.int16(-2), scale_factor=0.5))
    assert (scene.read().max(), scene.meta.nodata, scene.meta.bands[0].scale) == (65535, 65534, 0.5)


def test_a_dataset_names_its_cube_or_lists_the_choices():
    dataset = xr.Dataset({"a": labelled(), "b": labelled()}).reset_coords()
    with pytest.raises(HsiAeError, match=r"choose with `variable` among: a \(12, 20, 24\), b"):
        as_scene(dataset)
    scene = as_scene(dataset, variable="b")
    assert_is_labelled(scene)
    assert (scene.name, scene.not_kept) == ("b", ["the variable a"])
    assert as_scene(dataset.rename(a="radiance")).name == "radiance"


def test_unclear_dimensions_are_refused():
    with pytest.raises(HsiAeError, match=r"one scene at a time, such as array\.isel"):
        as_scene(xr.concat([labelled(), labelled()], "time"))
    with pytest.raises(HsiAeError, match="`axes='band,row,column'` for 12"):
        as_scene(xr.DataArray(CUBE))
    assert as_scene(xr.DataArray(CUBE), axes="row,column,band").shape == (24, 12, 20)
    assert as_scene(labelled().isel(band=0)).shape == (1, 20, 24)


def test_a_product_comes_back_through_xarray(archive):
    source = open_scene(archive.item)
    scene = as_scene(xr.open_dataset(archive.item, mask_and_scale=False))
    for field in ("name", "wavelength", "scale"):
        assert [getattr(band, field) for band in scene.meta.bands] == [
            getattr(band, field) for band in source.meta.bands
        ]
    assert (scene.meta.nodata, scene.meta.crs) == (source.meta.nodata, source.meta.crs)
    assert scene.meta.datetime == dt.datetime(2022, 7, 24, 10, 45, 26, tzinfo=dt.UTC)


def test_each_chunk_of_a_lazy_array_is_computed_once_and_a_rerun_sees_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.product.sampling.whole_scene_pixels", lambda bands: 0)
    samples, computed = counts(6, 300, 140), Counter()

    def count(block, block_id):
        computed[block_id] += 1
        return samples[:, 100 * block_id[1] :][:, :100].copy()

    lazy = xr.DataArray(samples, dims=("band", "y", "x")).chunk(y=100)
    scene = as_scene(lazy.copy(data=lazy.data.map_blocks(count, meta=samples)))
    assert not computed
    first = encode(scene, tmp_path, lossless=True)
    assert list(computed.values()) == [1, 1, 1]
    np.testing.assert_array_equal(decode(first.items[0]), samples)
    np.testing.assert_array_equal(pickle.loads(cloudpickle.dumps(scene)).read(), samples)
    samples[2, 250, 7] += 1
    np.testing.assert_array_equal(decode(encode(scene, tmp_path, lossless=True).items[0]), samples)


def test_a_swath_keeps_its_positions(tmp_path):
    longitude, latitude = swaths.pace_positions()
    coords = {"lon": (("y", "x"), longitude), "lat": (("x", "y"), latitude.T)}
    array = xr.DataArray(CUBE, coords, ("band", "y", "x"))
    product = open_scene(encode(as_scene(array), tmp_path).items[0])
    np.testing.assert_array_equal(geolocation(product).positions(), [longitude, latitude])
    assert product.meta.gcps[0].x == 10
    assert encode(as_scene(array), tmp_path).scenes[0].status == "skipped"


@pytest.mark.parametrize("chosen", [[3, 2, 1, 0], [1, 3], [2], 2])
def test_the_attributes_of_rioxarray_follow_a_choice_of_bands(tmp_path, chosen):
    centres, scales = np.array([450, 550, 650, 850]), np.array([0.1, 0.2, 0.3, 0.4])
    path = write_tif(tmp_path / "x.tif", CUBE[:4], **GRID)
    with rasterio.open(path, "r+") as file:
        file.scales, file.descriptions = scales, [f"{centre} nm" for centre in centres]
        for band, centre in enumerate(centres, 1):
            file.update_tags(band, wavelength=centre)
    meta = as_scene(rioxarray.open_rasterio(path)[chosen]).meta
    np.testing.assert_allclose(meta.wavelengths, centres[chosen] / 1000)
    np.testing.assert_allclose([band.scale for band in meta.bands], scales[chosen])


@pytest.mark.parametrize("factors", [(1000, 1), (1000, 1000)])
def test_wavelengths_that_were_turned_into_nm_keep_their_widths(factors):
    lists = {"wavelength": np.array([0.45, 0.55]), "fwhm": np.array([0.01, 0.02])}
    coords = {
        name: ("band", lists[name] * factor, {"units": "micrometer"})
        for name, factor in zip(lists, factors, strict=True)
    }
    bands = as_scene(xr.DataArray(CUBE[:2], coords, ("band", "y", "x"))).meta.bands
    assert [(band.wavelength, band.fwhm) for band in bands] == [(0.45, 0.01), (0.55, 0.02)]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([450.0, 550.0], [0.45, 0.55]),
        ([0.45, 0.55], [0.45, 0.55]),
        ([1.0, 2.0], [None] * 2),
        ([201, 202], [None] * 2),
    ],
)
def test_bands_may_be_labelled_by_their_wavelengths(labels, expected):
    array = xr.DataArray(CUBE[:2], {"band": labels}, ("band", "y", "x"))
    assert [band.wavelength for band in as_scene(array).meta.bands] == expected


def test_a_single_band_keeps_its_wavelength():
    assert as_scene(labelled()[3]).meta.wavelengths == as_scene(labelled()).meta.wavelengths[3]
