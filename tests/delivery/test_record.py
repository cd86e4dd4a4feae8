import json
import sys

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import DamagedError, HsiAeError
from stac_hsi_ae.codec import container, packing
from stac_hsi_ae.delivery import record as record_module
from stac_hsi_ae.delivery.placement import Placement, merge_runs, runs_between
from stac_hsi_ae.delivery.record import KeptCube, KeptFile, Record, write_record
from tests.support import PROJECT
from tests.support.commands import run_python

HASH = "0" * 64
RUNS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20)), max_size=6)


def bytes_of(runs):
    return sorted({place for start, length in runs for place in range(start, start + length)})


@given(RUNS)
def test_holes_and_the_runs_between_them_cover_a_file_once(runs):
    holes = merge_runs(runs)
    kept = runs_between(holes, 80)
    assert bytes_of(holes) == bytes_of(runs)
    assert bytes_of(holes + kept) == list(range(80)) and sum(length for _, length in holes + kept) == 80


@given(st.lists(RUNS, min_size=1, max_size=4))
def test_files_and_their_kept_bytes_come_back_across_blocks(tmp_path_factory, all_runs):
    contents = np.random.default_rng(0).integers(1, 256, (len(all_runs), 80), np.uint8)
    files = [
        KeptFile(
            f"é/{n}", 80, HASH, 1.5, KeptCube("raw", [n + 9, n], Placement(merge_runs(runs), True, {"a": n}))
        )
        for n, runs in enumerate(all_runs)
    ]
    pieces = [row[bytes_of(file.kept_runs)].tobytes() for row, file in zip(contents, files, strict=True)]
    path = tmp_path_factory.mktemp("record") / "original.hso"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(record_module, "BLOCK_BYTES", 17)
        write_record(path, files, "digest", pieces)
        record = Record(str(path))
        assert (record.files, record.source_digest) == (files, "digest")
        for row, file in reversed(list(zip(contents, files, strict=True))):
            rebuilt = bytearray(80)
            for position, piece in record.kept_pieces(file):
                rebuilt[position : position + len(piece)] = piece
            row[bytes_of(file.cube.placement.holes)] = 0
            assert rebuilt == row.tobytes()


def test_a_source_that_gives_other_bytes_than_it_had_is_refused(tmp_path):
    with pytest.raises(HsiAeError, match="changed while it was read: it gave 3 bytes of 5"):
        write_record(tmp_path / "original.hso", [KeptFile("a", 5, HASH)], "digest", [b"abc"])


def stored(folder, files, **blocks):
    listing = packing.deflate(json.dumps({"source_digest": "digest", "files": files}).encode())
    (folder / "original.hso").write_bytes(
        container.to_bytes(container.ORIGINAL, {"files": listing, **blocks})
    )
    return str(folder / "original.hso")


def entry(path="a", size=0, **more):
    return {"path": path, "size": size, "sha256": HASH, **more}


def cube(**changes):
    return {"format": "raw", "bands": [0], "lengths": [0, 4], "exact": True, "details": {}} | changes


@pytest.mark.parametrize(
    "path",
    [
        *(
            "../a",
            "a/../../b",
            "/etc/a",
            "a//b",
            "a/",
            "",
            ".",
            "a\0",
            "..\\a",
            "\\a",
            "a\\..\\..\\b",
            "s3://b/a",
        ),
        *("stac-hsi-ae-restored.json", "a/STAC-HSI-AE-restored.json/b", "\ud800", 7),
        pytest.param("a/" * 3000 + "a", id="long"),
    ],
    ids=ascii,
)
def test_a_path_that_could_leave_the_folder_or_pass_for_our_record_is_refused(tmp_path, path):
    with pytest.raises(DamagedError, match="list of files is invalid"):
        Record(stored(tmp_path, [entry(path)]))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "it is empty"),
        ([entry(), entry()], "listed twice"),
        ([entry(size=-1)], "no count"),
        ([entry(size=5)], "does not hold the bytes"),
        ([entry(modified=float("nan"))], "time is out of range"),
        ([entry(modified=10**30)], "time is out of range"),
        ([entry(asset="a", lost="b")], "two ways"),
        ([entry(size=3, cube=cube())], "beyond the end"),
        ([entry(size=4, cube=cube(format="os"))], "format 'os' is unknown"),
        ([entry(size=4, cube=cube(bands=[]))], "no bands"),
        ([entry(size=4, cube=cube(bands={"first": 0, "count": 2**62}))], "more than"),
        ([entry(size=4, cube=cube(lengths=[0, 2, 0, 2]))], "touches another"),
        ([entry(name, 4, cube=cube()) for name in "ab"], "band is listed twice"),
    ],
)
def test_a_list_that_no_encoder_writes_is_refused(tmp_path, files, message):
    with pytest.raises(DamagedError, match=message):
        Record(stored(tmp_path, files))


@pytest.mark.parametrize("states_size", [True, False])
def test_a_block_never_unpacks_to_more_than_the_list_states(tmp_path, states_size):
    frame = zstandard.ZstdCompressor(write_content_size=states_size).compress(bytes(1 << 20))
    record = Record(stored(tmp_path, [entry(size=5)], b0=frame))
    with pytest.raises(DamagedError, match="not of the size"):
        list(record.kept_pieces(record.files[0]))


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is set the Linux way")
def test_fuzzed_records_are_refused_or_harmless():
    printed = run_python("-m", "tests.delivery.fuzz", 0, 250, cwd=PROJECT, timeout=600).stdout
    assert 120 < int(printed.split()[0]) < 250
