"""Signs, packing, missing values and valid ranges."""

import numpy as np
import pytest
import xarray as xr

from stac_hsi_ae import decode, encode, open_scene
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.physical import physical_values
from tests.support.netcdf import SAMPLES, open_each_way, open_stored, stored, write_netcdf

NAN = np.nan


def row_of(values, dtype):
    return np.array(values, dtype).reshape(1, 1, -1).repeat(2, axis=0)


def physical(scene):
    return physical_values(scene.meta, range(scene.shape[0]), scene.read(), None, np.dtype(float))


@pytest.mark.parametrize(
    ("dtype", "values", "attrs", "expected"),
    [
        ("i2", [1, -2, -1], {"_Unsigned": "true", "_FillValue": np.int16(-1)}, [1, 65534, NAN]),
        ("i1", [1, -128, -1], {"_Unsigned": "true", "scale_factor": 0.5}, [0.5, 64, 127.5]),
        ("i4", [1, -2], {"_Unsigned": "true", "scale_factor": 1.0, "add_offset": 2.0}, [3, 2**32]),
        ("i2", [0, -7, -5], {"_Unsigned": "true", "valid_range": np.int16([1, -6])}, [NAN, 65529, NAN]),
        ("i2", [3, -9], {"scale_factor": np.float32(0.1), "missing_value": np.int16(-9)}, [0.3, NAN]),
        ("i2", [3, -9, -8], {"missing_value": np.int16([-9, -8])}, [3, NAN, NAN]),
        ("i2", [-1, 0, 9, 10], {"valid_range": np.int16([0, 9]), "add_offset": 5.0}, [NAN, 5, 14, NAN]),
        ("i2", [-1, 0, 9], {"valid_min": np.int16(0), "scale_factor": -2.0}, [NAN, 0, -18]),
        ("f4", [-1, 1.2, 1.3], {"valid_max": np.float32(1.2)}, [-1, 1.2, NAN]),
        ("i2", [-1, 50, 101], {"valid_range": [0.0, 1.0], "scale_factor": 0.01}, [NAN, 0.5, NAN]),
        ("i2", [-1, 50], {"valid_range": np.int16([0, 0])}, [-1, 50]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*multiple fill values")
def test_stored_values_mean_what_the_attributes_say(tmp_path, dtype, values, attrs, expected):
    expected = row_of(expected, float)
    for scene in open_each_way(tmp_path, stored(row_of(values, dtype), attrs)):
        np.testing.assert_allclose(physical(scene), expected, rtol=1e-6)
        valid = scene.read_block().valid
        np.testing.assert_array_equal(True if valid is None else valid, ~np.isnan(expected))
        assert metadata_json.from_dict(metadata_json.to_dict(scene.meta)).bands == scene.meta.bands


def test_unsigned_samples_stay_packed(tmp_path):
    samples = SAMPLES.astype("u2") * 500
    attrs = {"_Unsigned": "TRUE", "_FillValue": np.int16(-1), "scale_factor": 0.01}
    for scene in open_stored(tmp_path, stored(samples.view("i2"), attrs)):
        np.testing.assert_array_equal(scene.read(), samples, strict=True)
        assert (scene.meta.nodata, scene.meta.bands[0].scale) == (65535, 0.01)


def test_further_missing_values_are_told_in_a_tag(tmp_path):
    dataset = stored(attrs={"_FillValue": np.int16(-1), "missing_value": np.int16([-2, -3])})
    for scene in open_stored(tmp_path, dataset):
        assert (scene.meta.nodata, scene.meta.tags["missing_value"]) == (-1, "-2, -3")


def test_what_netcdf_filled_by_default_is_nodata(tmp_path):
    path = write_netcdf(tmp_path, stored(row_of([1, 9.969209968386869e36], "f4")), is_classic=True)
    np.testing.assert_array_equal(physical(open_scene(path)), row_of([1, NAN], float))


def test_a_range_says_nothing_after_arithmetic(tmp_path):
    path = write_netcdf(tmp_path, stored(attrs={"valid_range": np.int16([0, 200])}))
    assert open_scene(xr.load_dataset(path)["radiance"] * 10).read_block().valid is None


def test_loss_moves_no_sample_into_or_out_of_the_valid_values(tmp_path):
    samples = np.random.default_rng(0).integers(-5, 45, (6, 20, 20), "i2")
    attrs = {"valid_range": np.int16([0, 40]), "missing_value": np.int16([20, 21])}
    is_valid = (samples >= 0) & (samples <= 40) & ~np.isin(samples, [20, 21])
    encode(write_netcdf(tmp_path, stored(samples, attrs)), tmp_path / "archive", max_error=4)
    product = open_scene(tmp_path / "archive")
    block = product.read_block()
    assert 0 < np.abs(block.samples - samples).max() <= 4
    np.testing.assert_array_equal(block.valid, is_valid)
    np.testing.assert_array_equal(block.samples[~is_valid], samples[~is_valid])
    for name in ("out.nc", "out.zarr"):
        decode(tmp_path / "archive", tmp_path / name)
        np.testing.assert_array_equal(open_scene(tmp_path / name).read_block().valid, is_valid)
    with pytest.warns(match="multiple fill values"):
        assert xr.load_dataset(tmp_path / "out.nc")["data"].isnull().sum() == np.isin(samples, [20, 21]).sum()
