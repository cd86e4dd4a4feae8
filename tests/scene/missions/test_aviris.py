from pathlib import Path

import h5py
import numpy as np
import pytest

from stac_hsi_ae import open_scene
from stac_hsi_ae.scene import missions
from stac_hsi_ae.scene.discovery.folders import folder_contents
from stac_hsi_ae.sources.finding import find_sources
from tests.support.missions import CLASSIC_LINE, positions, write_classic, write_raster
from tests.support.scenes import counts


@pytest.mark.parametrize("mark", [".", "_"])
def test_a_classic_flight_line_is_one_scene_with_gains_and_wavelengths(tmp_path, mark):
    image = write_classic(tmp_path, mark)
    assert folder_contents(tmp_path) == ([str(image)], [], [])
    scene = open_scene(tmp_path)
    assert len(scene.companion_files) == 9
    bands = [(band.wavelength, band.fwhm, band.scale) for band in scene.meta.bands[9:11]]
    assert bands == [(1.3005, 0.0095, 1 / 300), (1.4005, 0.0095, 1 / 600)]


@pytest.mark.parametrize("end", ["_corr_v1k1_img", "_sc01_ort_img_flaash.dat"])
def test_the_gains_are_for_the_radiance_alone_and_a_header_keeps_its_wavelengths(tmp_path, end):
    write_classic(tmp_path)
    centres = ", ".join(map(str, range(500, 520)))
    made = write_raster(tmp_path / f"{CLASSIC_LINE}{end}", counts(20, 4, 4), f"wavelength = {{{centres}}}")
    band = open_scene(made).meta.bands[0]
    assert (band.wavelength, band.scale) == (0.5, 1)


def test_gains_of_other_bands_are_not_applied(tmp_path, caplog):
    image = write_classic(tmp_path)
    (tmp_path / f"{CLASSIC_LINE}.gain").write_text("300.0 1\n")
    assert open_scene(image).meta.bands[0].scale == 1
    assert ".gain is kept but not applied: it has 1 rows" in caplog.text


@pytest.mark.parametrize("line", ["AV320231006t181013", "AV520250508t173511", "ang20240815t160909"])
def test_each_numbered_scene_has_its_own_companions_and_those_of_the_line(line):
    ends = ["000_L1B_ORT_3b50f254_OBS.nc", "001_L1B_ORT_3b50f254_OBS.nc", "L1B_ORT_d69040b4_LOC"]
    files = [f"{line}_{end}" for end in (*ends, "001_L1B_RDN_cbeae6f8_RDN.nc", "001_L2A_OE_f5_UNC_ORT.nc")]
    assert missions.companions_of(files[3], lambda: files) == files[1:3]


def test_a_swath_does_not_take_the_grid_of_its_lookup_table(tmp_path):
    path = Path(tmp_path, "AV320231006t181013_000_L1B_RDN_cbeae6f8_RDN.nc")
    with h5py.File(path, "w") as file:
        file["lon"], file["lat"] = positions()
        file["lines"], file["samples"], file["transverse_mercator"] = np.zeros(20), np.zeros(24), 0
        file["transverse_mercator"].attrs["GeoTransform"] = "590000 4 0 3540000 0 -4"
        file["radiance/radiance"] = counts(18, 20, 24)
        file["radiance/radiance"].attrs["grid_mapping"] = "transverse_mercator"
    meta = open_scene(path).meta
    assert (meta.transform, meta.gcps[0][:4]) == (None, (0.5, 0.5, 20, 30))


def test_tables_that_are_named_along_with_their_scene_are_no_sources(tmp_path):
    image = write_classic(tmp_path)
    gain, spc, table = (tmp_path / f"{CLASSIC_LINE}{end}" for end in (".gain", ".spc", "_ort_glt"))
    assert find_sources([gain, table, image, spc]) == [table, image]
    assert find_sources([gain, spc]) == [gain, spc]
