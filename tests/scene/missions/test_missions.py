import h5py
import numpy as np
import pytest

from stac_hsi_ae import open_scene
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.geolocation import geolocation
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.missions import sensor_fields
from tests.support.missions import positions
from tests.support.scenes import numbered_cube
from tests.support.swaths import GRANULE, numbered_swath, write_emit


def test_emit_takes_a_mask_of_another_version_but_not_of_another_time(tmp_path):
    path = write_emit(tmp_path, numbered_swath())
    mask = tmp_path / f"EMIT_L2A_MASK_{GRANULE}.nc"
    newer = mask.rename(tmp_path / mask.name.replace("_001_", "_002_"))
    (tmp_path / mask.name.replace("T202756", "T202808")).write_bytes(newer.read_bytes())
    scene = open_scene(path)
    assert list(scene.companion_files.values()) == [str(newer)]
    assert geolocation(scene).masks["cloud_flag"].read().sum() == 5 * 24


def test_pace_has_the_wavelengths_of_its_cube_and_not_those_of_the_sensor(tmp_path):
    samples = numbered_cube(4, 4, 6)
    with h5py.File(tmp_path / "x.nc", "w") as file:
        file["geophysical_data/Rrs"] = samples.transpose(1, 2, 0)
        file["geophysical_data/Rrs_unc"] = np.zeros((4, 6, 4), "int16")
        file["sensor_band_parameters/wavelength"] = [315, 346, 400, 500, 719, 2260]
        file["sensor_band_parameters/wavelength_3d"] = [346, 400, 500, 719]
    scene = open_scene(tmp_path / "x.nc")
    np.testing.assert_array_equal(scene.read(), samples)
    assert scene.meta.wavelengths.tolist() == [0.346, 0.4, 0.5, 0.719]


def test_tanager_may_have_as_many_rows_as_bands(tmp_path):
    samples = numbered_cube(20, 20, 24, "float32")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        swath = file.create_group("HDFEOS/SWATHS/HYP")
        swath["Data Fields/toa_radiance"] = samples
        swath["Data Fields/toa_radiance"].attrs["wavelengths"] = np.linspace(400, 2300, 20)
        swath["Data Fields/beta_cloud_mask"] = np.ones((20, 24), "uint8")
        swath["Geolocation Fields/Longitude"], swath["Geolocation Fields/Latitude"] = positions()
    scene = open_scene(tmp_path / "x.h5")
    np.testing.assert_array_equal(scene.read(), samples)
    assert list(geolocation(scene).masks) == ["beta_cloud_mask"]


@pytest.mark.parametrize(
    ("name", "tags", "fields"),
    [
        (f"EMIT_L2A_RFL_{GRANULE}", {}, {"platform": "iss", "instruments": ["emit"]}),
        ("renamed", {"platform": "ISS", "instrument": "EMIT"}, {"platform": "iss", "instruments": ["emit"]}),
        ("AV520250508t173511_000", {"Platform": "ER-2"}, {"platform": "er-2", "instruments": ["aviris-5"]}),
        ("LC08_L2SP_044034_20200101", {}, {"platform": "landsat-8"}),
        ("emitter", {}, {}),
    ],
)
def test_the_sensor_comes_from_the_name_or_the_tags(name, tags, fields):
    cube = numbered_cube()
    assert (
        sensor_fields(ArrayScene(cube, Metadata.plain(cube.shape, cube.dtype, tags=tags), name=name))
        == fields
    )
