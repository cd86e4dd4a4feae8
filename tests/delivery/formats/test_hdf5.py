"""Leaving the samples out of HDF5 files, and putting them back."""

import ctypes
import itertools
import time
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stac_hsi_ae import DamagedError, HsiAeError, encode, open_scene
from stac_hsi_ae.delivery.formats import _hdf5_chunks, hdf5
from stac_hsi_ae.delivery.formats._details import read_table, table_text
from stac_hsi_ae.delivery.placement import UnknownLayoutError
from stac_hsi_ae.delivery.rebuild import open_record, rebuild_file
from stac_hsi_ae.scene.base import ArrayScene
from tests.support.containers import (
    CUBE,
    HDF5_FILTERS,
    Emptied,
    assert_same_container,
    container_deliveries,
    random_values,
    write_hdf5,
    write_mat73,
)
from tests.support.scenes import counts, small_cube
from tests.support.servers import serve

SAMPLES = small_cube()
PATH = f"data/{CUBE}"
CHUNKS = (5, 8, 7)
GZIP = {"chunks": CHUNKS, "compression": "gzip"}
FILES = [{}, {"userblock_size": 512}, {"libver": "latest", "userblock_size": 1024}]
LOSSLESS_FILTERS = [*HDF5_FILTERS, {"compression": "szip"}, {"scaleoffset": 0, "fillvalue": -5}]


def assert_identical(source, is_exact=True, **options):
    emptied = Emptied.of(source, **options)
    assert emptied.placement.is_exact == is_exact
    assert emptied.path.read_bytes() != source.read_bytes()
    assert emptied.fill().read_bytes() == source.read_bytes()
    return emptied


def assert_takes_other_values(source):
    """Fill in changed samples, which the file must then hold, and give that file."""
    emptied = Emptied.of(source)
    restored = emptied.fill(change=3)
    assert_same_container(source, restored, max_error=3)
    np.testing.assert_array_equal(open_scene(restored).read(), emptied.changed(3))
    return restored


@pytest.mark.parametrize("chunks", [None, CHUNKS, (50, 3, 50)])
@pytest.mark.parametrize("file", FILES)
def test_uncompressed_cubes_come_back_identical(tmp_path, chunks, file):
    for number, order in enumerate(itertools.permutations(range(3))):
        options = {"order": order, "big": number % 2, "leading": number % 3, "tail": b"more", "odd": False}
        source = write_hdf5(tmp_path, SAMPLES, chunks=chunks, file=file, fillvalue=-7, **options)
        emptied = assert_identical(source)
        assert emptied.kept_size <= source.stat().st_size - SAMPLES.nbytes


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "chunks": True}])
@pytest.mark.parametrize("as_matrix", [False, True])
def test_matlabs_hdf5_comes_back(tmp_path, options, as_matrix):
    source = write_mat73(tmp_path, SAMPLES, as_matrix=as_matrix, **options)
    assert_identical(source, is_exact=not options)
    assert_takes_other_values(source)


def test_padding_of_any_content_is_kept(tmp_path):
    source = write_hdf5(tmp_path, SAMPLES, chunks=CHUNKS)
    with h5py.File(source, "r+") as file:
        chunk = random_values(*CHUNKS, dtype="i2")
        chunk[:2] = SAMPLES[10:, :8, :7]
        file[PATH].id.write_direct_chunk((10, 0, 0), chunk.tobytes())
    assert_identical(source)
    assert_takes_other_values(source)


@pytest.mark.parametrize("options", [{}, {"chunks": CHUNKS}, GZIP])
@pytest.mark.parametrize("is_empty", [False, True])
def test_what_was_never_written_stays_so(tmp_path, options, is_empty):
    with h5py.File(tmp_path / "x.h5", "w", userblock_size=512) as file:
        cube = file.create_dataset(CUBE, SAMPLES.shape, "i2", fillvalue=-1, **options)
        if not is_empty:
            cube[6:9, 17:, :3] = 4
    restored = Emptied.of(tmp_path / "x.h5", axes="bsq").fill()
    assert restored.read_bytes() == (tmp_path / "x.h5").read_bytes()


def test_a_cube_in_its_header_is_kept(tmp_path):
    compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)
    source = write_hdf5(tmp_path, SAMPLES, dcpl=compact, file={"libver": "latest"})
    assert Emptied.of(source).fill(change=3).read_bytes() == source.read_bytes()


@pytest.mark.parametrize("filters", LOSSLESS_FILTERS, ids=str)
def test_filtered_chunks_go_back_into_their_slots(tmp_path, filters):
    source = write_hdf5(tmp_path, SAMPLES, chunks=CHUNKS, big=True, **filters)
    assert_identical(source, is_exact=False)
    assert_takes_other_values(source)


@pytest.mark.parametrize("name", ["Zstd", "Blosc", "Blosc2", "Bitshuffle", "BZip2", "LZ4"])
def test_the_filters_of_plug_ins_are_read_and_applied_again(tmp_path, name):
    source = write_hdf5(tmp_path, SAMPLES, chunks=CHUNKS, odd=False, **getattr(hdf5plugin, name)())
    np.testing.assert_array_equal(open_scene(source).read(), SAMPLES)
    assert_identical(source, is_exact=False)
    assert_takes_other_values(source)


def test_a_filter_that_is_not_installed_is_named_with_the_remedy(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        options = {"chunks": SAMPLES.shape, "compression": 305, "allow_unknown_filter": True}
        cube = file.create_dataset(CUBE, SAMPLES.shape, "i2", **options)
        cube.id.write_direct_chunk((0, 0, 0), b"packed")
    with pytest.raises(HsiAeError, match=r"filter 305.*HDF5_PLUGIN_PATH"):
        open_scene(tmp_path / "x.h5", axes="bsq").read()


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("leading", [0, 1, 2])  # Each number of unlimited axes has its own kind of index.
def test_chunks_of_another_size_reuse_the_room(tmp_path, file, leading):
    samples = counts(30, 64, 64) // 8 * 8
    source = write_hdf5(tmp_path, samples, leading=leading, file=file, tail=b"a signature", **GZIP)
    restored = assert_takes_other_values(source)
    with h5py.File(source) as before, h5py.File(restored) as after:
        growth = after[PATH].id.get_storage_size() - before[PATH].id.get_storage_size()
    assert growth > 0
    assert restored.stat().st_size < 1.05 * source.stat().st_size + growth
    assert restored.read_bytes().endswith(b"a signature")


@pytest.mark.parametrize("fletcher32", [False, True])
def test_one_large_chunk_is_squeezed_into_its_slot(tmp_path, fletcher32):
    samples = counts(30, 64, 64)
    filters = {"compression": "gzip", "compression_opts": 1, "shuffle": True, "fletcher32": fletcher32}
    source = write_hdf5(tmp_path, samples, chunks=samples.shape, **filters)
    with h5py.File(source, "r+") as file:
        file["later"] = random_values(1000)  # A chunk at the file's end could simply grow.
    assert assert_takes_other_values(source).stat().st_size < 1.02 * source.stat().st_size


def test_a_user_block_may_have_been_put_in_front(tmp_path):
    source = write_hdf5(tmp_path, SAMPLES, tail=b"a signature", **GZIP)
    source.write_bytes(b"x" * 512 + source.read_bytes())
    assert_identical(source, is_exact=False)
    assert assert_takes_other_values(source).read_bytes().endswith(b"a signature")


def test_a_chunk_that_skipped_its_filter_gets_the_right_mask(tmp_path):
    source = write_hdf5(tmp_path, SAMPLES, chunks=CHUNKS, shuffle=True)
    with h5py.File(source, "r+") as file:
        file[PATH].id.write_direct_chunk((0, 0, 0), b"another size")
        file[PATH].id.write_direct_chunk((0, 0, 0), SAMPLES[:5, :8, :7].tobytes(), filter_mask=1)
    np.testing.assert_array_equal(open_scene(Emptied.of(source).fill()).read(), SAMPLES)


def test_small_batches_read_the_same_chunks(tmp_path, monkeypatch):
    source = write_hdf5(tmp_path, SAMPLES, leading=1, **GZIP)
    for batch_bytes in (1, 2500, 10_000):
        monkeypatch.setattr(_hdf5_chunks, "BATCH_BYTES", batch_bytes)
        assert_identical(source, is_exact=False)


def test_each_sample_is_read_once(tmp_path):
    sizes = []

    class Counting(ArrayScene):
        def _read(self, window, bands):
            sizes.append(window.height * window.width * len(bands))
            return super()._read(window, bands)

    emptied = Emptied.of(write_hdf5(tmp_path, SAMPLES, **GZIP))
    hdf5.fill(emptied.path, emptied.placement, Counting(SAMPLES), emptied.companions)
    assert sum(sizes) == SAMPLES.size


class TestWhatCannotBeRebuilt:
    def test_a_lossy_filter(self, tmp_path):
        with pytest.raises(UnknownLayoutError, match="does not keep every value"):
            Emptied.of(write_hdf5(tmp_path, SAMPLES.astype("f4"), chunks=CHUNKS, scaleoffset=2))

    def test_an_unknown_filter(self, tmp_path):
        with pytest.raises(UnknownLayoutError, match="filter 305"):
            Emptied.of(
                write_hdf5(tmp_path, SAMPLES, chunks=CHUNKS, compression=305, allow_unknown_filter=True)
            )

    def test_a_type_that_hdf5_converts(self, tmp_path):
        shifted = h5py.h5t.STD_I16LE.copy()
        shifted.set_precision(14)
        shifted.set_offset(2)
        with h5py.File(tmp_path / "x.h5", "w") as file:
            h5py.h5d.create(file.id, b"cube", shifted, h5py.h5s.create_simple(SAMPLES.shape))
            file["cube"][...] = SAMPLES
        with pytest.raises(UnknownLayoutError, match="plain numbers"):
            Emptied.of(tmp_path / "x.h5", axes="bsq")

    def test_edges_that_are_not_filtered(self, tmp_path):
        settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        settings.set_chunk(CHUNKS)
        ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(settings.id), 2)
        with h5py.File(tmp_path / "x.h5", "w", libver="latest") as file:
            settings.set_deflate(4)
            h5py.h5d.create(
                file.id, b"cube", h5py.h5t.STD_I16LE, h5py.h5s.create_simple(SAMPLES.shape), settings
            )
            file["cube"][...] = SAMPLES
        with pytest.raises(UnknownLayoutError, match="edges"):
            Emptied.of(tmp_path / "x.h5", axes="bsq")

    def test_a_matrix_in_another_file(self, tmp_path):
        other = write_mat73(tmp_path, SAMPLES, as_matrix=True).rename(tmp_path / "other.mat")
        source = write_mat73(tmp_path, SAMPLES, as_matrix=True)
        with h5py.File(source, "r+") as file:
            del file[CUBE]
            file[CUBE] = h5py.ExternalLink(other, CUBE)
        with pytest.raises(UnknownLayoutError, match="another file"):
            Emptied.of(source)


class TestOtherArrays:
    @pytest.mark.parametrize(
        "options",
        [
            {},
            {"chunks": (64, 100), "fillvalue": 2},
            {"chunks": (64, 100), "compression": "gzip"},
            {"dtype": "S8"},
        ],
        ids=str,
    )
    def test_they_are_not_kept_twice(self, tmp_path, options):
        source = write_hdf5(tmp_path, SAMPLES, odd=False, file={"userblock_size": 512})
        with h5py.File(source, "r+") as file:
            values = random_values(301, 510).view(options.get("dtype", "f8"))
            file.create_dataset("location/height", data=values, **options)
        assert assert_identical(source).kept_size < 15_000

    def test_a_companion_that_differs_is_not_relied_on(self, tmp_path):
        source = write_hdf5(tmp_path, SAMPLES)
        scene = open_scene(source)
        (tmp_path / "text").write_text("an Item's own asset")
        companion = scene.companions["ancillary"]
        with_all = hdf5.locate(scene.cube_files[0], scene, scene.companions)
        with h5py.File(companion, "r+") as file:
            file["extra/plain"][3, 3] += 1
        with_fewer = hdf5.locate(scene.cube_files[0], scene, scene.companions)
        lengths = [sum(length for _, length in each.holes) for each in (with_all, with_fewer)]
        assert lengths[0] - lengths[1] == 20 * 30 * 8
        assert (
            "loans"
            not in hdf5.locate(scene.cube_files[0], scene, {"ancillary": str(tmp_path / "text")}).details
        )

    def test_a_missing_or_cut_companion_is_damage(self, tmp_path):
        emptied = Emptied.of(write_hdf5(tmp_path, SAMPLES))
        Path(emptied.companions["ancillary"]).write_bytes(bytes(6000))
        with pytest.raises(DamagedError):
            emptied.fill()
        emptied.companions = {}
        with pytest.raises(DamagedError, match=r"ancillary.* is missing"):
            emptied.fill()

    def test_odd_content_gives_the_same_companion_each_time(self, tmp_path):
        source = write_hdf5(tmp_path, SAMPLES, file={"libver": "latest"})
        with h5py.File(source, "r+") as file:
            scalar = h5py.h5s.create(h5py.h5s.SCALAR)
            h5py.h5d.create(file.id, b"moment", h5py.h5t.UNIX_D32LE, scalar)
            h5py.h5a.create(file.id, b"moment", h5py.h5t.UNIX_D32LE, scalar)
            file[b"caf\xe9"], file.attrs[b"caf\xe9"] = [1, 2], 3
            file["extra"].attrs["long"] = np.arange(20_000)
            file["extra/text"].attrs["DIMENSION_LIST"] = file[PATH].attrs["DIMENSION_LIST"] = 5
        first = open_scene(source)
        content = Path(first.companions["ancillary"]).read_bytes()
        time.sleep(1)  # HDF5 can note times, to the second.
        second = assert_identical(source)
        assert Path(second.companions["ancillary"]).read_bytes() == content
        with h5py.File(source) as file, h5py.File(second.companions["ancillary"]) as copy:
            for name in ("plain", "chunked", "packed", "unwritten", "sparse", "text", "table", "kinds"):
                np.testing.assert_array_equal(copy["extra"][name][()], file["extra"][name][()], strict=True)
            assert copy["extra/ragged"][1].tolist() == [1, 2, 3]
            assert copy.attrs["note"] == "naïve"


class TestAStrangersFile:
    @pytest.mark.parametrize("kind", ["external link", "soft link", "external storage", "virtual"])
    def test_it_cannot_reach_another_file(self, tmp_path, kind):
        other = write_hdf5(tmp_path, SAMPLES, **GZIP).rename(tmp_path / "other.h5")
        content = other.read_bytes()
        source = write_hdf5(tmp_path, SAMPLES, **GZIP)
        with h5py.File(source, "r+") as file:
            if kind == "virtual":
                layout = h5py.VirtualLayout(SAMPLES.shape, "i2")
                layout[...] = h5py.VirtualSource(other, PATH, SAMPLES.shape)
                file.create_virtual_dataset("trap", layout)
            elif kind == "external storage":
                file.create_dataset("trap", SAMPLES.shape, "i2", external=other)
            else:
                file["way"] = h5py.ExternalLink(other, PATH)
                file["trap"] = h5py.SoftLink("way") if kind == "soft link" else h5py.ExternalLink(other, PATH)
        with pytest.raises(DamagedError, match=r"is a link|not stored in chunks"):
            Emptied.of(source).fill(change=3, variable="/trap")
        assert other.read_bytes() == content

    def test_a_file_that_is_not_hdf5_is_damage(self, tmp_path):
        emptied = Emptied.of(write_hdf5(tmp_path, SAMPLES, **GZIP))
        emptied.path.write_bytes(bytes(emptied.path.stat().st_size))
        with pytest.raises(DamagedError, match="HDF5 cannot store"):
            emptied.fill(change=3)

    @pytest.mark.parametrize("options", [{}, {"chunks": CHUNKS}, GZIP])
    def test_wrong_details_are_damage(self, tmp_path, options):
        Emptied.of(write_hdf5(tmp_path, SAMPLES, **options)).assert_survives_wrong_details()

    @pytest.mark.parametrize(
        "details",
        [
            {"filters": [["zfp"]]},
            {"filters": [["zstd", 99]]},
            {"filters": [["blosc", -1]]},
            {"filters": [["gzip", 10]]},
            {"chunks": [5, 8, 2**30]},
            {"shape": [12, 20, 25]},
        ],
        ids=str,
    )
    def test_other_filters_and_shapes_are_damage(self, tmp_path, details):
        with pytest.raises(DamagedError):
            Emptied.of(write_hdf5(tmp_path, SAMPLES, **GZIP)).fill(**details)

    @pytest.mark.parametrize(("key", "n_columns"), [("slots", 5), ("leaves", 3), ("loans", 8)])
    def test_no_entry_of_a_table_makes_the_file_grow(self, tmp_path, key, n_columns):
        emptied = Emptied.of(write_hdf5(tmp_path, SAMPLES, chunks=CHUNKS))
        size, refused = emptied.path.stat().st_size, 0
        for column, value in itertools.product(range(n_columns), (-(2**40), 0, 2**40)):
            table = read_table(emptied.placement.details, key, n_columns).copy()
            table[-1, column] = value
            try:
                emptied.fill(**{key: table_text(table)})
            except DamagedError:
                refused += 1
            assert emptied.path.stat().st_size == size
        assert refused >= n_columns


def test_a_remote_file_is_located_in_few_requests(tmp_path):
    source = write_hdf5(tmp_path, counts(40, 100, 100), **GZIP)
    local = Emptied.of(source)
    with serve(tmp_path) as server:
        scene = open_scene(f"{server.url}/{source.name}")
        companions = scene.companions
        server.requests.clear()
        assert hdf5.locate(scene.cube_files[0], scene, companions) == local.placement
        assert len(server.requests) <= 3


def rebuilt(source, folder, **options):
    """Encode a file and rebuild it, and give the product and the new file."""
    encode(source, folder / "archive", **options)
    product = open_scene(folder / "archive" / source.stem / f"{source.stem}.json")
    record = open_record(product)
    rebuild_file(product, record, record.files[0], folder / source.name)
    return product, folder / source.name


def test_a_product_gives_back_every_bit_of_its_floats(tmp_path):
    samples = SAMPLES.astype("f4") / 7
    samples.view("u4")[0, 0, :4] = [0x7FC01234, 0xFF800001, 0x80000000, 1]
    (tmp_path / "in").mkdir()
    source = write_hdf5(tmp_path / "in", samples, big=True, chunks=CHUNKS)
    assert rebuilt(source, tmp_path, lossless=True)[1].read_bytes() == source.read_bytes()


def test_neons_record_is_under_a_hundredth_of_its_product(tmp_path, shared):
    source = shared / "data/neon-h5/ex.h5"
    product, restored = rebuilt(source, tmp_path, lossless=True)
    assert_same_container(source, restored)
    assert Path(product.hrefs["original"]).stat().st_size < product.size / 100


@settings(max_examples=30)
@given(
    container_deliveries(),
    st.tuples(st.integers(1, 9), st.integers(1, 20), st.integers(1, 20)),
    st.sampled_from(["u1", "i2", "u2", "i4", "f4", "f8"]),
)
def test_any_container_comes_back(tmp_path_factory, write, shape, dtype):
    folder, samples = tmp_path_factory.mktemp("delivery"), random_values(*shape, dtype=dtype)
    source = write(folder, samples)
    np.testing.assert_array_equal(open_scene(folder).read(), samples)
    emptied = Emptied.of(source)
    restored = emptied.fill()
    assert_same_container(source, restored)
    assert not emptied.placement.is_exact or restored.read_bytes() == source.read_bytes()
