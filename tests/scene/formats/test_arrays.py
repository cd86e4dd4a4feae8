"""Sources that are bare arrays: .npy, .mat, HDF5 and netCDF."""

import pickle
from datetime import UTC, datetime
from itertools import permutations

import h5py
import numpy as np
import pytest
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window
from scipy.io import netcdf_file, savemat

from stac_hsi_ae import HsiAeError, open_scene
from stac_hsi_ae.scene.footprint import footprint
from stac_hsi_ae.scene.readers import open_file
from tests.support.scenes import numbered_cube

CUBE = numbered_cube()
BAND_LAST = CUBE.transpose(1, 2, 0)
NANOMETRES = np.array([400.1, 500, 600, 700, 800], np.float32)


def assert_is_cube(scene, expected=CUBE):
    scene = pickle.loads(pickle.dumps(scene))
    np.testing.assert_array_equal(scene.read(), expected, strict=True)
    np.testing.assert_array_equal(scene.read(Window(2, 3, 4, 2), [4, 1]), expected[[4, 1], 3:5, 2:6])


def save_mat73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            array = np.atleast_2d(value)
            kind = {"float64": "double", "float32": "single"}.get(array.dtype.name, array.dtype.name)
            file.create_dataset(name, data=array.T, compression="gzip").attrs["MATLAB_class"] = np.bytes_(
                kind
            )
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def write_emit(path, samples):
    with h5py.File(path, "w") as file:
        file.attrs["time_coverage_start"] = np.bytes_("2022-08-27T06:07:53+0000")
        file.attrs["geotransform"] = [61.6, 5e-4, 0, 36.4, 0, -5e-4]
        data = file.create_dataset("reflectance", data=samples.transpose(1, 2, 0))
        data.attrs["_FillValue"] = np.array([-9999], samples.dtype)
        rows, columns = np.indices(samples.shape[1:])
        file["location/lon"], file["location/lat"] = 60 + columns / 100, 36 - rows / 100
        file["location/glt_x"] = np.array([[0, 1], [2, 0]], np.int32)
        for axis, name in enumerate(("downtrack", "crosstrack", "bands")):
            file.create_dataset(name, data.shape[axis : axis + 1], "f4").make_scale(name)
            data.dims[axis].attach_scale(file[name])
        for axis, name in enumerate(("downtrack", "crosstrack")):
            file["location/lon"].dims[axis].attach_scale(file[name])
        file["sensor_band_parameters/wavelengths"] = NANOMETRES
        file["sensor_band_parameters/wavelengths"].attrs["units"] = "nm"
        file["sensor_band_parameters/fwhm"] = np.full(5, 8.5, np.float32)
        file["sensor_band_parameters/good_wavelengths"] = np.array([1, 1, 0, 1, 1], np.uint8)
    return path


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_npy_is_read_in_any_order_of_axes(tmp_path, order, layout):
    np.save(tmp_path / "x.npy", layout(CUBE.transpose(order).astype(">i2")))
    assert_is_cube(
        open_file(tmp_path / "x.npy", axes=",".join(["band", "y", "Column"][axis] for axis in order))
    )


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_matrix_is_unfolded_by_the_lengths_given(tmp_path, layout):
    np.save(tmp_path / "x.npy", layout(BAND_LAST.reshape(-1, 5)))
    assert_is_cube(open_file(tmp_path / "x.npy", axes="row=7,column=9,band"))
    for axes in (None, "row,column,band", "row=7,column=8,band", "band,row=7,column=9"):
        with pytest.raises(HsiAeError, match="`axes"):
            open_file(tmp_path / "x.npy", axes=axes)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_a_square_scene_shows_where_its_bands_are(tmp_path, order):
    np.save(tmp_path / "x.npy", numbered_cube(5, 9, 9).transpose(order))
    assert_is_cube(open_file(tmp_path / "x.npy"), numbered_cube(5, 9, 9))


def mixtures(bands, rows, columns):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet([0.5] * 3, (rows, columns))
    spectra = rng.uniform(0, 5000, (3, bands))
    return rng.normal(shares @ spectra, 10).astype(np.float32).transpose(2, 0, 1)


@pytest.mark.parametrize("shape", [(40, 30, 20), (30, 30, 50), (30, 30, 30)])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (1, 2, 0)])
def test_the_samples_show_where_the_bands_are(tmp_path, shape, order):
    samples = mixtures(*shape)
    samples[:, :2], samples[:, 20:, :5], samples[3] = np.nan, -1e30, 0
    np.save(tmp_path / "x.npy", samples.transpose(order))
    savemat(tmp_path / "x.mat", {"cube": samples.transpose(order)})
    assert_is_cube(open_file(tmp_path / "x.npy"), samples)
    assert_is_cube(open_file(tmp_path / "x.mat"), samples)


def test_an_array_in_memory_keeps_its_order_or_is_refused():
    samples = mixtures(40, 30, 20)
    assert open_scene(samples).shape == (40, 30, 20)
    with pytest.raises(HsiAeError, match="`axes='row,column,band'` for 40 bands"):
        open_scene(samples.transpose(1, 2, 0))


def test_noise_and_stripes_do_not_show_where_the_bands_are(tmp_path):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(30, 20, 40))
    for samples in (noise, noise + 100 * rng.normal(size=(20, 40)), np.zeros(noise.shape)):
        np.save(tmp_path / "x.npy", samples)
        with pytest.raises(HsiAeError, match="`axes"):
            open_file(tmp_path / "x.npy")


def test_npy_whose_axes_are_unclear_offers_both_readings(tmp_path):
    np.save(tmp_path / "x.npy", CUBE)
    with pytest.raises(HsiAeError, match="row,column,band'` for 9 bands or `axes='band,row,column'` for 5"):
        open_file(tmp_path / "x.npy")


def test_npy_that_is_short_or_pickled_is_refused(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, numbered_cube(5, 9, 9))
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(HsiAeError, match="incomplete"):
        open_file(path)
    np.save(path, numbered_cube(5, 9, 9, object))
    with pytest.raises(HsiAeError, match="object are not supported"):
        open_file(path)


@pytest.mark.parametrize("save", [savemat, save_mat73])
class TestMat:
    def test_the_one_cube_is_found_beside_its_labels(self, tmp_path, save):
        save(tmp_path / "x.mat", {"gt": CUBE[0], "img": BAND_LAST, "wavelengths": NANOMETRES})
        scene = open_file(tmp_path / "x.mat")
        assert_is_cube(scene)
        assert scene.meta.wavelengths[0] == 0.4001
        assert scene.not_kept == ["the variable gt"]

    def test_a_list_of_wavelengths_shows_the_band_axis(self, tmp_path, save):
        save(tmp_path / "x.mat", {"img": CUBE, "wl": NANOMETRES})
        assert_is_cube(open_file(tmp_path / "x.mat"))

    def test_two_cubes_are_listed(self, tmp_path, save):
        save(tmp_path / "x.mat", {"hs": BAND_LAST, "ms": BAND_LAST[..., :3]})
        with pytest.raises(HsiAeError, match=r"`variable` among: hs \(7, 9, 5\), ms \(7, 9, 3\)"):
            open_file(tmp_path / "x.mat")
        with pytest.raises(HsiAeError, match="no variable named 'HS'"):
            open_file(tmp_path / "x.mat", variable="HS")
        assert_is_cube(open_file(tmp_path / "x.mat", variable="hs"))

    @pytest.mark.parametrize("turn", [np.asarray, np.transpose])
    def test_a_matrix_counts_its_pixels_down_the_columns(self, tmp_path, save, turn):
        save(
            tmp_path / "x.mat", {"Y": turn(CUBE.transpose(0, 2, 1).reshape(5, -1)), "nRow": 7.0, "nCol": 9.0}
        )
        assert_is_cube(open_file(tmp_path / "x.mat"))

    def test_a_cut_file_is_refused(self, tmp_path, save):
        save(tmp_path / "x.mat", {"img": BAND_LAST})
        (tmp_path / "x.mat").write_bytes((tmp_path / "x.mat").read_bytes()[:-100])
        with pytest.raises(HsiAeError, match=r"cannot read .*x\.mat"):
            open_file(tmp_path / "x.mat").read()


def test_emit_keeps_its_sensor_geometry_and_carries_its_geolocation(tmp_path):
    samples = numbered_cube(5, 5, 5, "float32")
    scene = open_file(write_emit(tmp_path / "x.nc", samples))
    np.testing.assert_array_equal(scene.read(), samples)
    meta = scene.meta
    assert (meta.transform, meta.nodata) == (None, -9999)
    assert meta.datetime == datetime(2022, 8, 27, 6, 7, 53, tzinfo=UTC)
    assert (meta.bands[0].wavelength, meta.bands[0].fwhm, meta.bands[2].good) == (0.4001, 0.0085, False)
    assert footprint(meta)[1] == pytest.approx([59.995, 35.955, 60.045, 36.005])
    with h5py.File(scene.companions["ancillary"]) as rest:
        assert "reflectance" not in rest
        assert rest["location/glt_x"][()].tolist() == [[0, 1], [2, 0]]
        assert rest["location/lon"].dims[1][0].name == "/crosstrack"
        assert rest["bands"].is_scale
        assert rest.attrs["geotransform"][0] == 61.6


def test_widths_keep_a_unit_that_is_not_the_wavelengths(tmp_path):
    with h5py.File(write_emit(tmp_path / "x.nc", numbered_cube(dtype="float32")), "a") as file:
        file["sensor_band_parameters/fwhm"].attrs["units"] = "nanometers"
    # A unit that changes nothing adds no tag, since Items record a digest of the tags.
    assert list(open_file(tmp_path / "x.nc").meta.bands[0].tags) == [
        "wavelength",
        "wavelength_units",
        "fwhm",
        "bbl",
    ]
    with h5py.File(tmp_path / "x.nc", "a") as file:
        file["sensor_band_parameters/fwhm"][:] = 0.0085
        file["sensor_band_parameters/fwhm"].attrs["units"] = "um"
    savemat(tmp_path / "x.mat", {"img": BAND_LAST, "wl": np.linspace(0.4, 0.8, 5), "fwhm_nm": [8.5] * 5})
    for name in ("x.nc", "x.mat"):
        assert {band.fwhm for band in open_file(tmp_path / name).meta.bands} == {0.0085}


def test_neon_divides_by_its_scale_and_has_a_grid(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        site = file.create_group("SITE/Reflectance")
        data = site.create_dataset("Reflectance_Data", data=BAND_LAST, chunks=(3, 3, 2), compression="gzip")
        data.attrs.update(Scale_Factor=[10000.0], Data_Ignore_Value=[-9999.0], Interleave="BSQ")
        site["Metadata/Ancillary_Imagery/Weather_Quality_Indicator"] = BAND_LAST[..., :3]
        site["Metadata/Coordinate_System/EPSG Code"] = "32611"
        site["Metadata/Coordinate_System/Map_Info"] = "UTM, 1, 1, 257000, 4112000, 1, 1, 11, North, WGS-84, 0"
    scene = open_file(tmp_path / "x.h5")
    assert_is_cube(scene)
    assert (scene.meta.bands[0].scale, scene.meta.nodata) == (1e-4, -9999)
    assert (scene.meta.crs.to_epsg(), scene.meta.transform) == (32611, Affine(1, 0, 257000, 0, -1, 4112000))


def test_hdf_eos_has_its_wavelengths_in_attributes(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        data = file.create_dataset("HDFEOS/GRIDS/HYP/Data Fields/toa_radiance", data=CUBE)
        data.attrs.update(wavelengths=NANOMETRES, wavelengths_units="nm")
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(
            "UpperLeftPointMtrs=(100.00,910.00)\nLowerRightMtrs=(370.00,700.00)\n"
            "Projection=HE5_GCTP_UTM\nZoneCode=-23\n"
        )
    scene = open_file(tmp_path / "x.h5")
    assert_is_cube(scene)
    assert scene.meta.wavelengths[1] == 0.5
    assert (scene.meta.crs.to_epsg(), scene.meta.transform) == (32723, Affine(30, 0, 100, 0, -30, 910))


def test_classic_netcdf_follows_the_cf_conventions(tmp_path):
    with netcdf_file(tmp_path / "x.nc", "w") as file:
        axes = {"time": [0], "y": 105 + 10 * np.arange(7), "x": 15 + 10 * np.arange(9), "band": NANOMETRES}
        for name, values in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f", (name,))[:] = values
        file.variables["band"].units = "nm"
        file.createVariable("utm", "i", ()).crs_wkt = CRS.from_epsg(32633).to_wkt()
        data = file.createVariable("rrs", "h", tuple(axes))
        data[:], data.grid_mapping, data.scale_factor, data.add_offset = BAND_LAST[None], "utm", 0.1, 2.0
    scene = open_file(tmp_path / "x.nc")
    assert_is_cube(scene)
    assert (scene.meta.crs.to_epsg(), scene.meta.transform) == (32633, Affine(10, 0, 10, 0, 10, 100))
    assert (scene.meta.bands[1].scale, scene.meta.bands[1].offset, scene.meta.wavelengths[1]) == (0.1, 2, 0.5)
    with h5py.File(scene.companions["ancillary"]) as rest:
        assert rest["x"][0] == 15


def test_other_hdf5_is_opened_by_variable_and_axes(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["data/vnir"], file["data/swir"] = CUBE.transpose(1, 0, 2), CUBE.transpose(1, 0, 2) + 1
    with pytest.raises(HsiAeError, match="`variable` among: data/swir"):
        open_file(tmp_path / "x.h5")
    with pytest.raises(HsiAeError, match="`axes"):
        open_file(tmp_path / "x.h5", variable="vnir")
    assert_is_cube(open_file(tmp_path / "x.h5", variable="/data/vnir", axes="bil"))


def test_hdf5_cannot_pull_in_other_files(tmp_path):
    (tmp_path / "private").write_bytes(b"not for the archive")
    with h5py.File(write_emit(tmp_path / "x.nc", numbered_cube(dtype="float32")), "a") as file:
        file.create_dataset("leak", (19,), "u1", external=str(tmp_path / "private"))
    scene = open_file(tmp_path / "x.nc")
    assert scene.not_kept == ["the variable leak, which is stored in another file"]
    with h5py.File(scene.companions["ancillary"]) as rest:
        assert "leak" not in rest
