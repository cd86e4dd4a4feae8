"""HDF5, netCDF, .mat and gzipped ENVI files with odd content beside their cube, and comparing such files.

Each writer takes a folder and samples of shape (n_bands, n_rows, n_columns), and gives the cube's file.
"""

import gzip
import itertools
import json
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.io import loadmat, netcdf_file, savemat, whosmat
from scipy.sparse import csc_array, issparse

from stac_hsi_ae import DamagedError, open_scene
from stac_hsi_ae.delivery.formats import cube_format
from stac_hsi_ae.delivery.placement import Placement
from stac_hsi_ae.scene.base import Scene
from tests.support.scenes import ENVI_ORDERS, ENVI_TYPES, scene_of, write_envi

CUBE = "reflectance"
AXES = ("band", "y", "x")
HDF5_FILTERS = [
    {"compression": "gzip"},
    {"compression": "gzip", "compression_opts": 1, "shuffle": True},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},
    {"shuffle": True},
    {"fletcher32": True},
]


def random_values(*shape, dtype="f8"):
    """Values that do not compress, and are the same on each call."""
    return (np.random.default_rng(sum(shape)).random(shape) * 100).astype(dtype)


def write_hdf5(
    folder,
    samples,
    *,
    order=(0, 1, 2),
    big=False,
    leading=0,
    chunks=None,
    odd=True,
    tail=b"",
    file=(),
    **options,
):
    """``chunks`` is for the stored axes. ``file`` and ``options`` are h5py's, for the file and for the cube."""
    stored = samples.transpose(order).astype(samples.dtype.newbyteorder("<>"[big]))[(None,) * leading]
    if chunks:
        options |= {"chunks": (2,) * leading + chunks, "maxshape": (None,) * leading + _room(stored, chunks)}
    path = folder / "scene.h5"
    with h5py.File(path, "w", **dict(file)) as target:
        cube = target.create_dataset(f"data/{CUBE}", data=stored, **options)
        for axis, source_axis in enumerate(order, leading):
            cube.dims[axis].label = AXES[source_axis]
        if odd:
            add_odd_content(target, cube)
        user_block = target.userblock_size
    with path.open("r+b") as target:
        target.write(b"a user's block".ljust(user_block, b".")[:user_block])
        target.seek(0, 2)
        target.write(tail)
    return path


def _room(stored, chunks):
    return tuple(map(max, stored.shape[-3:], chunks))


def add_odd_content(file, cube):
    """Add arrays in every kind of storage, and the types, attributes and links that are hard to copy."""
    file["extra/plain"] = random_values(20, 30)
    file.create_dataset(
        "extra/chunked", data=random_values(21, 31, dtype=">i4"), chunks=(8, 16), fillvalue=-1
    )
    file.create_dataset("extra/packed", data=random_values(22, 32), chunks=(8, 32), compression="gzip")
    file.create_dataset("extra/unwritten", (5, 5), "f4", fillvalue=7)
    file.create_dataset("extra/sparse", (40, 40), "i2", chunks=(10, 10), fillvalue=3)[12, 12] = 9
    file["extra/empty"] = h5py.Empty("f4")
    file["extra/text"] = ["één", "two"]
    file["extra/table"] = np.array([(n, b"name") for n in range(40)], [("number", "i4"), ("name", "S6")])
    file["extra/kind"] = h5py.enum_dtype({"land": 0, "sea": 1}, "u1")
    file.create_dataset("extra/kinds", data=[0, 1, 1], dtype=file["extra/kind"])
    file.create_dataset("extra/ragged", (2,), h5py.vlen_dtype("i4"))[1] = [1, 2, 3]
    file.create_dataset("extra/references", data=[cube.ref, file["extra"].ref], dtype=h5py.ref_dtype)
    file["extra/scale"] = np.arange(20.0)
    file["extra/scale"].make_scale("scale")
    file["extra/plain"].dims[0].attach_scale(file["extra/scale"])
    file["links/soft"] = h5py.SoftLink("/extra/plain")
    file["links/dangling"] = h5py.SoftLink("/nowhere")
    file["links/external"] = h5py.ExternalLink("elsewhere.h5", "/data")
    file["links/twice"] = file["extra/plain"]
    file["links/loop"] = file["links"]
    pair = np.dtype([("to", h5py.ref_dtype), ("number", "i4")])
    for node in (file, cube):
        node.attrs.update(note="naïve", nothing=h5py.Empty("i4"), flag=True, to=file["extra"].ref)
        node.attrs["pair"] = np.array([(file["extra"].ref, 1)], pair)


def write_mat73(folder, samples, *, as_matrix=False, **options):
    """``options`` are h5py's, for the cube."""
    path = folder / "scene.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in _mat_arrays(samples, as_matrix).items():
            array = np.atleast_2d(value)
            kind = {"float64": "double", "float32": "single"}.get(array.dtype.name, array.dtype.name)
            made = file.create_dataset(name, data=array.T, **(options if name == CUBE else {}))
            made.attrs["MATLAB_class"] = np.bytes_(kind)
        file["#refs#/a"] = random_values(3, 2)
        file.create_dataset("cell", data=[[file["#refs#/a"].ref]], dtype=h5py.ref_dtype)
        file["cell"].attrs["MATLAB_class"] = np.bytes_("cell")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def write_mat(folder, samples, *, as_matrix=False, compressed=False):
    before = {"note": "a remark", "settings": {"gain": 1.5, "name": "dry"}}
    after = {"cell": np.array([1, "two"], object), "sparse": csc_array(np.eye(1)), "complex": 1j}
    path = folder / "scene.mat"
    savemat(path, before | _mat_arrays(samples, as_matrix) | after, do_compression=compressed)
    return path


def _mat_arrays(samples, as_matrix):
    bands, rows, columns = samples.shape
    arrays = {"wavelengths": 400.0 + np.arange(bands)}
    if as_matrix and bands > 1 and rows * columns > 1:
        matrix = samples.transpose(0, 2, 1).reshape(bands, -1)
        return arrays | {CUBE: matrix, "nRow": float(rows), "nCol": float(columns)}
    return arrays | {CUBE: samples.transpose(1, 2, 0)}


def write_classic(folder, samples, *, order=(0, 1, 2), version=1, records=None, alone=False):
    """``records`` names the unlimited dimension: "time", or "cube" for its first axis.

    A type that the format lacks is stored as float64.
    """
    if samples.dtype.name not in ("int8", "int16", "int32", "float32"):
        samples = samples.astype("f8")
    stored, names = samples.transpose(order), [AXES[axis] for axis in order]
    if records == "time":
        stored, names = stored[None], ["time", *names]
    path = folder / "scene.nc"
    with netcdf_file(path, "w", version=version) as file:
        file.history = "written for a test"
        for axis, (name, side) in enumerate(zip(names, stored.shape, strict=True)):
            file.createDimension(name, None if records and axis == 0 else side)
        file.createDimension("odd", 67)
        variables = {CUBE: (names, stored)}
        if not alone:
            variables |= {
                "flags": (names[:1], random_values(len(stored), dtype="i1")),
                "angles": ([names[0], "odd"], random_values(len(stored), 67, dtype="i2")),
                "table": (["odd"], random_values(67)),
                "letters": (["odd"], np.full(67, b"a")),
            }
        for name, (dimensions, values) in variables.items():
            variable = file.createVariable(name, values.dtype, dimensions)
            variable[:] = values
            variable.comment = name
    return path


def write_gzipped_envi(folder, samples, *, tail=b"", level=9, members=1, padding=0, **options):
    """``tail`` follows the samples, and ``padding`` zeros each member. ``options`` are for ``write_envi``.

    A type that ``write_envi`` lacks is stored as float64.
    """
    samples = samples if samples.dtype.name in ENVI_TYPES else samples.astype("f8")
    path = folder / "scene.img"
    write_envi(path, samples, "file compression = 1", **options)
    content = np.frombuffer(path.read_bytes() + tail, np.uint8)
    with path.open("wb") as file:
        for part in np.array_split(content, members):
            with gzip.GzipFile("first name.img", "wb", level, file, mtime=1_500_000_000) as member:
                member.write(part.tobytes())
            file.write(bytes(padding))
    return path


def container_deliveries():
    """A strategy for functions ``write(folder, samples)``, whose folder ``encode`` opens without options."""
    orders = st.sampled_from(list(itertools.permutations(range(3))))
    tails = st.sampled_from([b"", b"trailing bytes"])
    files = [{}, {"userblock_size": 512}, {"libver": "latest"}, {"libver": "latest", "userblock_size": 1024}]
    hdf5 = {
        "order": orders,
        "big": st.booleans(),
        "leading": st.integers(0, 2),
        "odd": st.booleans(),
        "tail": tails,
        "file": st.sampled_from(files),
    }
    chunks = st.tuples(*[st.integers(3, 30)] * 3)
    filters = st.sampled_from(HDF5_FILTERS)

    def writers(write, more=None, **options):
        more = st.just({}) if more is None else more
        return st.builds(lambda more, **drawn: partial(write, **more, **drawn), more, **options)

    return st.one_of(
        writers(write_hdf5, **hdf5, chunks=st.none() | chunks),
        writers(write_hdf5, filters, **hdf5, chunks=chunks),
        writers(write_mat73, st.just({}) | filters, as_matrix=st.booleans()),
        writers(write_mat, as_matrix=st.booleans(), compressed=st.booleans()),
        writers(
            write_classic,
            order=orders,
            version=st.sampled_from([1, 2]),
            records=st.sampled_from([None, "time", "cube"]),
            alone=st.booleans(),
        ),
        writers(
            write_gzipped_envi,
            interleave=st.sampled_from(list(ENVI_ORDERS)),
            big=st.booleans(),
            offset=st.sampled_from([0, 37]),
            tail=tails,
            level=st.sampled_from([1, 4, 9]),
            members=st.integers(1, 2),
            padding=st.sampled_from([0, 5]),
        ),
    )


def assert_same_container(original, restored, max_error=0):
    """Compare two files in their format's own library, or else by their bytes.

    The array named ``CUBE`` may differ by ``max_error``. Gzip files are compared after unzipping.
    """
    start = original.read_bytes()[:128]
    if h5py.is_hdf5(original):
        _assert_same_hdf5(original, restored, max_error)
    elif start.startswith(b"MATLAB"):
        _assert_same(loadmat(original), loadmat(restored), max_error)
        assert whosmat(restored) == whosmat(original)
    elif start.startswith(b"CDF"):
        _assert_same(_classic_content(original), _classic_content(restored), max_error)
    elif start.startswith(b"\x1f\x8b"):
        header = start[: start.index(b"\0", 10) if start[3] else 10]
        assert restored.read_bytes().startswith(header)
        assert gzip.decompress(restored.read_bytes()) == gzip.decompress(original.read_bytes())
    else:
        assert restored.read_bytes() == original.read_bytes()


def _assert_same_hdf5(original, restored, max_error):
    with h5py.File(original) as first, h5py.File(restored) as second:
        _assert_same(_hdf5_content(first), _hdf5_content(second), max_error)
        user_block = first.userblock_size
    assert restored.read_bytes()[:user_block] == original.read_bytes()[:user_block]


def _hdf5_content(file):
    """Describe every link, group, array and attribute, with references as the paths that they lead to."""

    def resolved(values):
        if isinstance(values, h5py.Reference):
            return file[values].name if values else None
        if isinstance(values, np.ndarray | np.void) and values.dtype.hasobject:
            return resolved(values.tolist())
        return [resolved(value) for value in values] if isinstance(values, list | tuple) else values

    def describe(node):
        found = {"attributes": {key: resolved(value) for key, value in node.attrs.items()}}
        if isinstance(node, h5py.Dataset):
            settings = node.id.get_create_plist()
            found["filters"] = [settings.get_filter(index) for index in range(settings.get_nfilters())]
            found["storage"] = [node.dtype, node.maxshape, node.chunks]
            found[CUBE if node.name.endswith(CUBE) else "values"] = resolved(node[()])
        return found

    content = {"/": describe(file)}

    def note(path, link):
        content[path] = describe(file[path]) if isinstance(link, h5py.HardLink) else repr(link)

    file.visititems_links(note)
    return content


def _classic_content(path):
    with netcdf_file(path, mmap=False) as file:
        content = {"/": [file.dimensions, file._attributes]}
        for name, variable in file.variables.items():
            content[name] = variable.data
            content[f"{name}/"] = [variable.dimensions, variable._attributes]
    return content


def _assert_same(first, second, max_error=0):
    assert type(first) is type(second)
    if issparse(first):
        _assert_same(first.toarray(), second.toarray())
    elif isinstance(first, dict):
        assert list(first) == list(second)
        for key in first:
            if key == CUBE and max_error and isinstance(first[key], np.ndarray):
                assert (first[key].dtype, first[key].shape) == (second[key].dtype, second[key].shape)
                np.testing.assert_allclose(second[key].astype(float), first[key], rtol=0, atol=max_error)
            else:
                _assert_same(first[key], second[key], max_error)
    elif isinstance(first, list | tuple):
        for pair in zip(first, second, strict=True):
            _assert_same(*pair)
    elif isinstance(first, np.ndarray | np.generic):
        assert (first.dtype, first.shape) == (second.dtype, second.shape)
        if first.dtype.hasobject:
            _assert_same(first.tolist(), second.tolist())
        else:
            assert first.tobytes() == second.tobytes()
    else:
        assert first == second


@dataclass
class Emptied:
    """A source's file with zeros in its holes, and what its format's ``fill`` takes."""

    path: Path
    format: str
    placement: Placement
    samples: Scene
    companions: dict

    @classmethod
    def of(cls, source, **options):
        """``options`` are those of ``open_scene``."""
        scene = open_scene(source, **options)
        (cube,) = scene.cube_files
        placement = cube_format(cube.format).locate(cube, scene, scene.companions)
        placement = replace(placement, details=json.loads(json.dumps(placement.details)))
        content = bytearray(source.read_bytes())
        for start, length in placement.holes:
            content[start : start + length] = bytes(length)
        path = Path(tempfile.mkdtemp(dir=source.parent), source.name)
        path.write_bytes(content)
        return cls(path, cube.format, placement, scene, scene.companions)

    @property
    def kept_size(self):
        return self.path.stat().st_size - sum(length for _, length in self.placement.holes)

    def changed(self, change):
        """The samples, each moved by up to ``change`` as by a lossy product."""
        values = self.samples.read()
        return values + np.random.default_rng(0).integers(0, change + 1, values.shape).astype(values.dtype)

    def fill(self, change=0, **details):
        """Fill in the ``changed`` samples, and leave nothing else behind. ``details`` replace the stored ones."""
        placement = replace(self.placement, details=self.placement.details | details)
        cube_format(self.format).fill(self.path, placement, scene_of(self.changed(change)), self.companions)
        assert list(self.path.parent.iterdir()) == [self.path]
        return self.path

    def assert_survives_wrong_details(self):
        """Check that values of the wrong kind are refused as damage, in each detail that ``fill`` then uses."""
        content = self.path.read_bytes()
        for key in self.placement.details.keys() - {"big_endian", "variable", "end"}:
            for value in (None, -1, 2**60, 1.5, "?", "AAAA", [[]], [0, 0, 0], {}):
                if value == "AAAA" and key in ("before", "after"):
                    continue  # Any bytes may lie beside the samples.
                self.path.write_bytes(content)
                with pytest.raises(DamagedError):
                    self.fill(**{key: value})
