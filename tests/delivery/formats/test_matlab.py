"""Leaving the samples out of .mat files of versions 5 and 7, and putting them back."""

import struct
import zlib

import numpy as np
import pytest
from scipy.io import loadmat, savemat
from scipy.sparse import csc_array

from stac_hsi_ae import open_scene
from stac_hsi_ae.delivery.placement import UnknownLayoutError
from tests.support.containers import CUBE, Emptied, assert_same_container, write_mat
from tests.support.scenes import small_cube

SAMPLES = small_cube(bands=5, height=7, width=9)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("as_matrix", [False, True])
@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_only_the_cube_changes(tmp_path, compressed, as_matrix, dtype):
    source = write_mat(tmp_path, SAMPLES.astype(dtype), as_matrix=as_matrix, compressed=compressed)
    emptied = Emptied.of(source)
    assert emptied.placement.is_exact != compressed
    assert emptied.kept_size < 1100
    assert emptied.fill().read_bytes() == source.read_bytes()
    assert_same_container(source, emptied.fill(change=3), max_error=3)
    np.testing.assert_array_equal(open_scene(emptied.path).read(), emptied.changed(3))


def test_samples_may_lie_in_their_tag(tmp_path):
    source = write_mat(tmp_path, SAMPLES[:2, :1, :1])
    assert Emptied.of(source).fill().read_bytes() == source.read_bytes()


def write_as_matlab_does(path, order, compressed):
    """Write whole doubles as int16, and after them the element of objects that the header points to."""

    def element(kind, content):
        return struct.pack(f"{order}II", kind, len(content)) + content + bytes(-len(content) % 8)

    def variable(name, matlab_class, kind, values):
        flags = element(6, struct.pack(f"{order}II", matlab_class, 0))
        shape = element(5, np.array(values.shape, f"{order}i4").tobytes())
        stored = values.astype(values.dtype.newbyteorder(order)).tobytes("F")
        matrix = element(14, flags + shape + element(1, name) + element(kind, stored))
        if not compressed:
            return matrix
        stream = zlib.compress(matrix, 0)
        return struct.pack(f"{order}II", 15, len(stream)) + stream

    cube = variable(CUBE.encode(), 6, 3, SAMPLES.transpose(1, 2, 0))
    objects = variable(b"", 9, 2, np.arange(8, dtype="u1")[None])
    header = b"MATLAB 5.0 MAT-file".ljust(116) + struct.pack(f"{order}QHH", 128 + len(cube), 0x100, 0x4D49)
    path.write_bytes(header + cube + objects)
    return objects


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compressed", [False, True])
def test_whole_doubles_stay_doubles_and_objects_are_found(tmp_path, order, compressed):
    objects = write_as_matlab_does(tmp_path / "x.mat", order, compressed)
    restored = Emptied.of(tmp_path / "x.mat").fill()
    assert_same_container(tmp_path / "x.mat", restored)
    assert loadmat(restored, mat_dtype=True)[CUBE].dtype.name == "float64"
    content = restored.read_bytes()
    assert (content == (tmp_path / "x.mat").read_bytes()) != compressed
    assert content[struct.unpack_from(f"{order}Q", content, 116)[0] :] == objects


def test_a_sparse_matrix_cannot_be_rebuilt(tmp_path):
    savemat(tmp_path / "x.mat", {"Y": csc_array(np.eye(6, dtype=bool))})
    with pytest.raises(UnknownLayoutError, match="full, real array Y"):
        Emptied.of(tmp_path / "x.mat", variable="Y", axes="band,column=3,row=2")


@pytest.mark.parametrize("compressed", [False, True])
def test_wrong_details_are_damage(tmp_path, compressed):
    Emptied.of(write_mat(tmp_path, SAMPLES, compressed=compressed)).assert_survives_wrong_details()
