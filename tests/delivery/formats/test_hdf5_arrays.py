import h5py
import numpy as np
import pytest

from stac_hsi_ae import open_scene
from stac_hsi_ae.delivery.formats import hdf5_arrays
from stac_hsi_ae.delivery.placement import Placement
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.subset import Subset
from tests.support.missions import write_prisma
from tests.support.scenes import scene_of


@pytest.mark.parametrize("storing", [{}, {"chunks": (8, 2, 24), "compression": "gzip"}])
def test_each_array_takes_its_own_bands_and_the_rest_of_the_file_stays(tmp_path, storing):
    path = tmp_path / "x.he5"
    write_prisma(path, "L1", **storing)
    with path.open("ab") as file:
        file.write(b"a tail")
    scene = open_scene(path)
    (cube,) = scene.cube_files
    samples = Subset(scene, bands=cube.bands)
    placement = hdf5_arrays.locate(cube, samples, scene.companions)
    assert placement.is_exact == (not storing)
    content = bytearray(path.read_bytes())
    for start, length in placement.holes:
        content[start : start + length] = bytes(length)
    (rebuilt := tmp_path / "rebuilt.he5").write_bytes(content)

    # Noise makes compressed chunks outgrow their places.
    changed = np.random.default_rng(0).integers(0, 60_000, samples.shape, "uint16")
    hdf5_arrays.fill(rebuilt, placement, scene_of(changed), scene.companions)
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
        hdf5_arrays.fill(path, placement, scene_of(np.zeros((3, 2, 2))), {})
