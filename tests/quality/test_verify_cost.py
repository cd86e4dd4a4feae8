"""Each byte of a source is read once, and each tile decoded once."""

import io
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from stac_hsi_ae import VerifyError, encode, storage, verify
from stac_hsi_ae.product import reader
from tests.support.containers import write_hdf5
from tests.support.scenes import GRID, counts, small_cube, write_envi, write_tif
from tests.support.servers import serve

MODES = [{"lossless": True}, {"max_error": 2}]


@pytest.fixture
def decoded(monkeypatch):
    """The payload of each tile that is decoded, as often as that happens."""
    payloads = []

    def decode_tile(plan, stored, *arguments):
        payloads.append(b"".join(stored.to_sections()))
        return real(plan, stored, *arguments)

    real = reader.decode_tile
    monkeypatch.setattr(reader, "decode_tile", decode_tile)
    return payloads


@pytest.fixture
def bytes_read(monkeypatch):
    """The bytes that are read through ``storage.open_binary``, by path."""
    found = Counter()

    class Counted(io.FileIO):
        def readinto(self, buffer):
            count = super().readinto(buffer)
            found[self.name] += count
            return count

    monkeypatch.setattr(storage, "open_binary", lambda href: io.BufferedReader(Counted(os.fspath(href))))
    return found


def write_bands(folder, samples):
    for number, band in enumerate(samples, 1):
        write_tif(folder / f"x_B{number}.tif", band, **GRID)


WRITERS = {
    "envi": lambda folder, samples: write_envi(folder / "a.img", samples, interleave="bil"),
    "tiff": lambda folder, samples: write_tif(folder / "a.tif", samples, compress="deflate"),
    "hdf5": lambda folder, samples: write_hdf5(folder, samples, chunks=(4, 50, 50), compression="gzip"),
    "bands": write_bands,
}


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize("format", WRITERS)
def test_each_tile_is_decoded_once_and_each_byte_read_once(tmp_path, decoded, bytes_read, format, options):
    (folder := tmp_path / "f").mkdir()
    WRITERS[format](folder, counts(4, 600, 300))
    encode(folder, tmp_path / "archive", **options)
    decoded.clear()
    bytes_read.clear()
    (verdict,) = verify(tmp_path / "archive", source=folder)
    assert len(decoded) == len(set(decoded)) == 6
    sizes = {str(path): path.stat().st_size for path in folder.iterdir()}
    assert {path: bytes_read[path] for path in verdict.removable} == sizes


@pytest.mark.parametrize("options", MODES)
def test_a_server_sends_each_byte_once(tmp_path, options):
    source = write_tif(tmp_path / "a.tif", counts(4, 600, 300))
    encode(source, tmp_path / "archive", **options)
    with serve(tmp_path) as server:
        (verdict,) = verify(tmp_path / "archive", source=f"{server.url}/a.tif")
    assert verdict.removable == [f"{server.url}/a.tif"]
    assert server.sent < 1.05 * source.stat().st_size


@pytest.mark.parametrize("options", MODES)
def test_equal_names_copies_and_deleted_sources_cost_nothing_more(tmp_path, decoded, bytes_read, options):
    folder = tmp_path / "f"
    for seed in range(6):
        (folder / str(seed)).mkdir(parents=True)
        write_envi(folder / f"{seed}/s.img", small_cube(seed))
    encode([folder / f"{seed}/s.img" for seed in range(6)], tmp_path / "archive", **options)
    for seed in (0, 1):
        shutil.rmtree(folder / str(seed))
        shutil.copytree(folder / "5", folder / f"copy {seed}")
    write_envi(folder / "2/s.img", small_cube(9))
    (folder / "other size.zip").write_bytes(b"PK")
    decoded.clear()
    bytes_read.clear()
    with pytest.raises(VerifyError) as caught:
        verify(tmp_path / "archive", source=folder)
    assert sum(len(verdict.removable) for verdict in caught.value.verdicts) == 10
    assert len(decoded) == 6
    read = {path: count for path, count in bytes_read.items() if path.startswith(str(folder))}
    assert read == {str(path): path.stat().st_size for path in folder.rglob("s.*")}


def test_scenes_that_share_an_empty_band_are_decoded_once_each(tmp_path, decoded):
    for seed in range(3):
        samples = small_cube(seed, bands=4)
        samples[:2] = 0
        write_bands(tmp_path / f"f/{seed}", samples)
    encode(tmp_path / "f", tmp_path / "archive", max_error=2)
    decoded.clear()
    verdicts = verify(tmp_path / "archive", source=tmp_path / "f")
    assert len(decoded) == 3
    for verdict in verdicts:
        assert [Path(path).parent for path in verdict.removable] == [Path(verdict.source)] * 4
