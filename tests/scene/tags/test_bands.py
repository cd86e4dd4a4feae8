"""Wavelengths, widths, flags and scales, wherever tools put them."""

import numpy as np
import pytest

from stac_hsi_ae.maps.reference.library import read_library
from stac_hsi_ae.scene.metadata import Band
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.scene.tags import interpret_bands
from stac_hsi_ae.scene.writers import write_scene
from tests.support.scenes import numbered_cube, open_raster, write_envi, write_tif

CUBE = numbered_cube(3)
MICROMETRES = [0.4, 0.5, 0.6]


def centres(tags=None, own=({}, {}, {}), names=(None, None, None)):
    bands = [Band(name, tags=entries) for name, entries in zip(names, own, strict=True)]
    return [band.wavelength for band in interpret_bands(bands, tags or {})]


def each(key, values=(400, 500, 600), **others):
    return [{key: str(value), **others} for value in values]


@pytest.mark.parametrize(
    "stated",
    [
        {"tags": {"wavelength": "{400, 500, 600}"}},
        {"tags": {"WAVELENGTHS": "[400. 500.\n 600.]"}},
        {"tags": {"wavelength": "['400', '500', '600']"}},
        {"tags": {"OWN::Center Wavelengths (µm)": "0.4;0.5;0.6"}},
        {"tags": {"wavelength_1": "400", "wavelength_2": "500", "wavelength_3": "600"}},
        {"tags": {"Band_1": "400 Nanometers", "Band_2": "500 Nanometers", "Band_3": "600 Nanometers"}},
        {"tags": {"wavelength": "7, 8, 9"}, "own": each("wavelength")},
        {"tags": {"wavelength#units": "nm"}, "own": each("NETCDF_DIM_wavelength")},
        {"tags": {"z#units": "nanometer"}, "own": each("NETCDF_DIM_z")},
        {"own": each("IMAGERY::CENTRAL_WAVELENGTH_UM", MICROMETRES)},
        {"own": each("FORCE::Wavelength", MICROMETRES, **{"FORCE::Wavelength_unit": "micrometers"})},
        {"own": each("center_wavelength")},
        {"own": each("radiation_wavelength")},
        {"own": [{"WavelengthMin": str(nm - 5), "WavelengthMax": str(nm + 5)} for nm in (400, 500, 600)]},
        {"tags": {"wavelengths": "[np.float64(400.0), np.float64(500.0), np.float64(600.0)]"}},
        {"names": ["400±5 nm", "500 +/- 6 nm", "FWHM 7 nm, centre 600 nm"]},
        {"names": ["400", "500", "600"]},
        {"names": ["X400.0", "X500.0", "X600.0"]},
        {"names": ["Rrs_400", "Rrs_500", "Rrs_600"]},
        {"names": ["390-410 nm", "green (0.45 - 0.55 um)", "Band 3-600 nm"]},
    ],
)
def test_wavelengths_are_found(stated):
    assert centres(**stated) == MICROMETRES


@pytest.mark.parametrize(
    "stated",
    [
        {"tags": {"wavelength": "{400, 500, 600, 700}"}},
        {"tags": {f"Band_{number}": f"{number}00 nm" for number in range(1, 5)}},
        {"tags": {"depth#units": "m"}, "own": each("NETCDF_DIM_depth")},
        {"names": ["2001", "2002", "2003"]},
        {"names": ["601", "602", "603"]},
        {"names": ["340", "380", "420"]},
        {"names": ["B601", "B602", "B603"]},
        {"names": ["X2020.01", "X2020.02", "X2020.03"]},
        {"names": ["pressure_500", "pressure_700", "pressure_850"]},
        {"names": [f"Resize (Band {number}: every_10nm.dat)" for number in (1, 2, 3)]},
    ],
)
def test_other_numbers_are_no_wavelengths(stated):
    assert centres(**stated) == [None] * 3


@pytest.mark.parametrize(
    ("values", "units", "expected"),
    [
        ((8000, 9000, 12000), "Nanometers", [8, 9, 12]),
        ((30, 60, 90), "nm", [0.03, 0.06, 0.09]),
        ((50, 100, 200), "Micrometers", [50, 100, 200]),
        ((50, 100, 200), "Unknown", [0.05, 0.1, 0.2]),
        ((0.4, 0.5, 9999), "", [0.4, 0.5, 9.999]),
        ((4000, 5000, 6000), "Ångström", MICROMETRES),
        ((400, 500, 600), "Wavelength [nm]", MICROMETRES),
        ((0.4, 0.5, 0.6), "Âµm", MICROMETRES),
        *[((400, 500, 600), units, MICROMETRES) for units in ("Not specified", "1", "10^-9 m", "1.0e-9 m")],
        ((4e-7, 5e-7, 6e-7), "meters", MICROMETRES),
        *[((1250, 1000, 800), units, [8, 10, 12.5]) for units in ("Wavenumber", "cm^-1", "1/cm")],
        ((125e3, 1e5, 8e4), "m-1", [8, 10, 12.5]),
        ((1000, 2000, 10000), "GHz", [299.792458, 149.896229, 29.9792458]),
        *[((400, 500, 600), units, [None] * 3) for units in ("eV", "Index", "DecimalYears", "millibar")],
    ],
)
def test_a_stated_unit_beats_a_guess(values, units, expected):
    assert centres(own=each("wavelength", values, wavelength_units=units)) == expected
    assert centres({"wavelength": str(values), "wavelength_units": units}) == expected


@pytest.mark.parametrize(
    "stated",
    [
        {"tags": {"wavenumbers": "1250, 1000, 800"}},
        {"tags": {"wavenumber": "125000, 100000, 80000", "wavenumber_units": "1/m"}},
        {"own": each("Wavenumber (cm-1)", (1250, 1000, 800))},
        {"own": each("NETCDF_DIM_wavenumber", (1250, 1000, 800))},
        {"names": ["1250 Wavenumber", "1000 cm-1", "800.0 cm^-1"]},
    ],
)
def test_wavenumbers_are_told_by_their_key_or_name(stated):
    assert centres(**stated) == [8, 10, 12.5]


def test_a_width_in_wavenumbers_grows_with_the_wavelength():
    tags = {"wavelength": "2000, 1000", "fwhm": "4, 4", "wavelength_units": "Wavenumber"}
    assert [band.fwhm for band in interpret_bands([Band()] * 2, tags)] == [0.01, 0.04]


def test_a_bare_number_takes_the_unit_that_the_name_states():
    names = ["30 nm", "60 nm", "90 nm"]
    assert centres(own=each("wavelength", (30.1, 60, 90)), names=names) == [0.0301, 0.06, 0.09]


def test_a_unit_that_looks_wrong_is_followed_with_a_warning(tmp_path, caplog):
    header = write_envi(tmp_path / "x.img", CUBE, "wavelength = {400, 500, 600}\nwavelength units = um")
    assert open_file(header).meta.wavelengths.tolist() == [400, 500, 600]
    assert "x.hdr: in the unit that it states, its wavelengths run from 400 to 600 µm" in caplog.text


@pytest.mark.parametrize("name", ["part.tif", "part.img"])
def test_a_geotiff_may_hold_a_header_in_the_domain_envi(tmp_path, name):
    path = write_tif(tmp_path / "x.tif", CUBE, band_tags=each("wavelength", wavelength_units="Nanometers"))
    with open_raster(path, "r+") as dataset:
        dataset.update_tags(ns="ENVI", fwhm="{0.01,0.02,0.03}", wavelength_units="Micrometers", bbl="{1,0,1}")
        dataset.update_tags(ns="ENVI", data_gain_values="{1,2,3}", data_ignore_value="-5", bands="3")
        dataset.update_tags(ns="ENVI", band_names="{a,b,c}", acquisition_time="2020-01-02", sun_azimuth="7")
    part = write_scene(open_file(path), tmp_path / name, bands=[2, 1])
    if name == "part.img":
        (tmp_path / "part.img.aux.xml").unlink()
        assert "sun azimuth = 7" in (tmp_path / "part.hdr").read_text()
    meta = open_file(part).meta
    found = [(band.name, band.wavelength, band.fwhm, band.good, band.scale) for band in meta.bands]
    assert found == [("c", 0.6, 0.03, True, 3), ("b", 0.5, 0.02, False, 2)]
    assert (meta.nodata, meta.datetime.isoformat()) == (-5, "2020-01-02T00:00:00+00:00")


def test_gains_for_reflectance_are_the_scale_where_there_is_no_other(tmp_path):
    text = "data reflectance gain values = {1, 2, 3}\ndata reflectance offset values = {0, 0, -1}"
    bands = open_file(write_envi(tmp_path / "x.img", CUBE, text)).meta.bands
    assert [(band.scale, band.offset) for band in bands] == [(1, 0), (2, 0), (3, -1)]
    bands = open_file(
        write_envi(tmp_path / "x.img", CUBE, f"{text}\ndata gain values = {{4, 5, 6}}")
    ).meta.bands
    assert [band.scale for band in bands] == [4, 5, 6]


def test_force_states_a_divisor_for_each_band():
    assert interpret_bands([Band(tags={"FORCE::Scale": "10000.000"})], {})[0].scale == 1e-4


def test_some_of_the_numbers_that_count_bands_are_no_wavelengths_either(tmp_path):
    header = write_envi(tmp_path / "x.img", numbered_cube(20), f"wavelength = {list(range(1, 21))}")
    part = write_scene(open_file(header), tmp_path / "part.img", bands=[4, 7])
    assert open_file(part).meta.wavelengths is None


@pytest.mark.parametrize(
    "text",
    [
        "wavelength = {25000, 20000, 12500}\nwavelength units = Wavenumber",
        "wavelength = {4000, 5000, 8000}\nwavelength units = Angstroms",
        "wavelengths = {400, 500, 800}",
    ],
)
def test_a_library_has_its_wavelengths_as_a_scene_does(tmp_path, text):
    spectra = np.array([[[0.1, 0.2, 0.3], [0.3, 0.2, 0.2]]], "float32")
    header = write_envi(tmp_path / "x.sli", spectra, f"file type = ENVI Spectral Library\n{text}")
    assert read_library(header).wavelengths.tolist() == [0.4, 0.5, 0.8]


@pytest.mark.parametrize(("units", "is_named"), [("nnm", True), ("eV", True), ("Index", False)])
def test_a_unit_that_is_not_understood_is_named(tmp_path, caplog, units, is_named):
    header = write_envi(tmp_path / "x.img", CUBE, f"wavelength = {{4, 5, 6}}\nwavelength units = {units}")
    assert [band.wavelength for band in open_file(header).meta.bands] == [None] * 3
    assert (f"no wavelengths, since their unit {units!r} is not understood" in caplog.text) == is_named
