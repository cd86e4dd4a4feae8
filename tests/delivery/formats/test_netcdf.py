"""Leaving the samples out of classic netCDF files, and putting them back."""

import numpy as np
import pytest
from scipy.io import netcdf_file

from stac_hsi_ae import DamagedError, HsiAeError, open_scene
from tests.support.containers import Emptied, assert_same_container, random_values, write_classic
from tests.support.netcdf import SAMPLES, stored, write_netcdf


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("records", [None, "time", "cube"])
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("dtype", ["i1", "i2", "f8"])
def test_the_file_comes_back_identical(tmp_path, version, records, alone, dtype):
    samples = random_values(5, 7, 9).round().astype(dtype)  # Odd sides make records that need padding.
    source = write_classic(tmp_path, samples, order=(1, 2, 0), version=version, records=records, alone=alone)
    emptied = Emptied.of(source)
    assert emptied.placement.is_exact
    assert emptied.kept_size < 700
    assert emptied.fill().read_bytes() == source.read_bytes()
    assert_same_container(source, emptied.fill(change=3), max_error=3)
    np.testing.assert_array_equal(open_scene(emptied.path).read(), emptied.changed(3))


@pytest.mark.parametrize("shape", [(3, 300, 500), (3, 50, 1000)])
def test_large_record_variables_are_not_kept_twice(tmp_path, shape):
    with netcdf_file(tmp_path / "x.nc", "w") as file:
        file.history = "long " * 20_000
        for name, side in {"band": None, "y": 4, "x": 5, "tall": shape[1], "wide": shape[2]}.items():
            file.createDimension(name, side)
        file.createVariable("radiance", "h", ("band", "y", "x"))[:] = random_values(3, 4, 5)
        file.createVariable("other", "d", ("band", "tall", "wide"))[:] = random_values(*shape)
    emptied = Emptied.of(tmp_path / "x.nc")
    assert emptied.kept_size < 100_500
    assert emptied.fill().read_bytes() == (tmp_path / "x.nc").read_bytes()


@pytest.mark.parametrize("is_classic", [False, True])
def test_unsigned_samples_go_back_as_their_bits(tmp_path, is_classic):
    samples = SAMPLES.astype("u2") * 500
    source = write_netcdf(tmp_path, stored(samples.view("i2"), {"_Unsigned": "true"}), is_classic)
    emptied = Emptied.of(source)
    assert emptied.fill().read_bytes() == source.read_bytes()
    np.testing.assert_array_equal(open_scene(emptied.fill(change=3)).read(), emptied.changed(3), strict=True)


def test_cdf5_is_named_with_the_remedy(tmp_path):
    (tmp_path / "x.nc").write_bytes(b"CDF\x05" + bytes(44))
    with pytest.raises(HsiAeError, match="CDF-5; convert it with nccopy"):
        open_scene(tmp_path / "x.nc")


def test_wrong_details_are_damage(tmp_path):
    emptied = Emptied.of(write_classic(tmp_path, random_values(5, 7, 9), records="cube"))
    emptied.assert_survives_wrong_details()
    with pytest.raises(DamagedError, match="beyond the end"):
        emptied.fill(gap=10_000)
