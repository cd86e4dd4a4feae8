import io
import pickle

import h5py
import numpy as np
import pytest
from scipy.io import netcdf_file, savemat

from stac_hsi_ae.scene.readers import open_file
from tests.support.scenes import numbered_cube, write_tif

CUBE = numbered_cube(5, 9, 9)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["radiance"] = CUBE


def write_classic(path):
    with netcdf_file(path, "w") as file:
        for name, length in zip(("band", "y", "x"), CUBE.shape, strict=True):
            file.createDimension(name, length)
        file.createVariable("radiance", "h", ("band", "y", "x"))[:] = CUBE


WRITERS = {
    "x.tif": lambda path: write_tif(path, CUBE),
    "x.npy": lambda path: np.save(path, CUBE),
    "x.mat": lambda path: savemat(path, {"cube": CUBE}),
    "x.h5": write_hdf5,
    "x.nc": write_classic,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_in_memory_is_known_by_its_content(tmp_path, name):
    WRITERS[name](tmp_path / name)
    scene = pickle.loads(pickle.dumps(open_file(io.BytesIO((tmp_path / name).read_bytes()))))
    np.testing.assert_array_equal(scene.read(), CUBE)
