"""Files whose bands lie in several arrays."""

import h5py
import numpy as np
import pytest

from stac_hsi_ae import encode, open_scene, restore, verify
from stac_hsi_ae.delivery.formats import hdf5
from stac_hsi_ae.delivery.placement import Placement
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.subset import Subset
from tests.support.containers import Emptied
from tests.support.missions import write_prisma
from tests.support.netcdf import acolite, write_netcdf
from tests.support.scenes import scene_of, small_cube


@pytest.mark.parametrize("storing", [{}, {"chunks": (8, 2, 24), "compression": "gzip"}])
def test_each_array_takes_its_own_bands_and_the_rest_of_the_file_stays(tmp_path, storing):
    path = tmp_path / "x.he5"
    write_prisma(path, "L1", **storing)
    with path.open("ab") as file:
        file.write(b"a tail")
    scene = open_scene(path)
    (cube,) = scene.cube_files
    samples = Subset(scene, bands=cube.bands)
    placement = hdf5.locate(cube, samples, scene.companions)
    assert placement.is_exact == (not storing)
    content = bytearray(path.read_bytes())
    for start, length in placement.holes:
        content[start : start + length] = bytes(length)
    (rebuilt := tmp_path / "rebuilt.he5").write_bytes(content)

    # Noise makes compressed chunks outgrow their places.
    changed = np.random.default_rng(0).integers(0, 60_000, samples.shape, "uint16")
    hdf5.fill(rebuilt, placement, scene_of(changed), scene.companions)
    np.testing.assert_array_equal(Subset(open_scene(rebuilt), bands=cube.bands).read(), changed)
    assert rebuilt.read_bytes().endswith(b"a tail")
    with h5py.File(path) as before, h5py.File(rebuilt) as after:
        other = "HDFEOS/SWATHS/PRS_L1_HRC/Data Fields/SWIR_Cube"
        np.testing.assert_array_equal(after[other], before[other])


@pytest.mark.parametrize(
    ("counts", "arrays"), [([1, 1], [{}, {}]), ([3], []), ([3, 0], [{}, {}]), ([3], [[]]), (None, [{}])]
)
def test_details_that_do_not_fit_the_samples_are_damage(tmp_path, counts, arrays):
    (path := tmp_path / "x.h5").touch()
    placement = Placement([], True, {"counts": counts, "arrays": arrays})
    with pytest.raises(DamagedError):
        hdf5.fill(path, placement, scene_of(np.zeros((3, 2, 2))), {})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_classic": True},
        {"is_classic": True, "unlimited_dims": ["y"]},
        {"encoding": {"rhos_560": {"zlib": True, "chunksizes": (8, 8)}, "rhos_865": {"zlib": True}}},
    ],
    ids=["netCDF-4", "classic", "records", "compressed"],
)
def test_each_band_goes_back_into_its_variable(tmp_path, options):
    samples = small_cube(bands=4).astype("f4")
    source = write_netcdf(tmp_path, acolite(samples), **options)
    emptied = Emptied.of(source)
    assert emptied.path.read_bytes() != source.read_bytes()
    assert emptied.fill().read_bytes() == source.read_bytes()
    restored = emptied.fill(change=3)
    np.testing.assert_array_equal(open_scene(restored).read(), emptied.changed(3))
    np.testing.assert_array_equal(open_scene(restored, variable="rhot").read(), samples + 1)


def test_a_file_of_one_variable_a_band_is_verified_and_restored(tmp_path):
    source = write_netcdf(tmp_path, acolite(small_cube(bands=4)))
    encode(source, tmp_path / "archive", lossless=True, variable="rhot")
    (verdict,) = verify(tmp_path / "archive", source=source)
    assert verdict.removable == [str(source)]
    restore(tmp_path / "archive", tmp_path / "back")
    assert (tmp_path / "back" / source.name).read_bytes() == source.read_bytes()
