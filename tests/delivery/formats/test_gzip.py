"""Leaving the samples out of gzipped ENVI files, and putting them back."""

import gzip
import zlib

import numpy as np
import pytest

from stac_hsi_ae.delivery.placement import UnknownLayoutError
from tests.support.containers import Emptied, assert_same_container, random_values, write_gzipped_envi
from tests.support.scenes import ENVI_ORDERS, small_cube

SAMPLES = small_cube()


@pytest.mark.parametrize("interleave", ENVI_ORDERS)
@pytest.mark.parametrize("level", [1, 6, 9])
def test_the_usual_levels_come_back_identical(tmp_path, interleave, level):
    options = {"interleave": interleave, "big": True, "offset": 37, "tail": b"a note", "padding": 5}
    source = write_gzipped_envi(tmp_path, SAMPLES, level=level, **options)
    emptied = Emptied.of(source)
    assert not emptied.placement.is_exact
    assert emptied.kept_size == 10 + len(b"first name.img\0") + 5
    assert emptied.fill().read_bytes() == source.read_bytes()


def test_other_values_lie_between_the_same_bytes(tmp_path):
    emptied = Emptied.of(write_gzipped_envi(tmp_path, SAMPLES, offset=3, tail=b"a note"))
    expected = b"\7\7\7" + emptied.changed(3).astype("<i2").tobytes() + b"a note"
    assert gzip.decompress(emptied.fill(change=3).read_bytes()) == expected


def test_several_long_members_unzip_to_the_same(tmp_path):
    samples = random_values(30, 200, 200, dtype="i2")
    tail = random_values(150_000).tobytes()
    source = write_gzipped_envi(tmp_path, samples, members=3, padding=2, level=1, offset=1_100_000, tail=tail)
    assert_same_container(source, Emptied.of(source).fill())


def with_every_header_field(content):
    header = b"\x1f\x8b\x08\x1e" + bytes(6) + b"\x06\0BC\x02\0\0\0" + b"name\0" + b"comment\0"
    return header + (zlib.crc32(header) % 2**16).to_bytes(2, "little") + gzip.compress(content, 6)[10:]


def test_every_field_of_the_header_is_kept(tmp_path):
    source = write_gzipped_envi(tmp_path, SAMPLES)
    source.write_bytes(with_every_header_field(SAMPLES.astype("<i2").tobytes()))
    assert Emptied.of(source).fill().read_bytes() == source.read_bytes()


def test_members_that_state_their_lengths_cannot_be_rebuilt(tmp_path):
    source = write_gzipped_envi(tmp_path, SAMPLES)
    source.write_bytes(b"".join(with_every_header_field(half.tobytes()) for half in np.split(SAMPLES, 2)))
    with pytest.raises(UnknownLayoutError, match="in blocks"):
        Emptied.of(source)


def test_much_else_in_the_stream_cannot_be_kept(tmp_path):
    with pytest.raises(UnknownLayoutError, match="other bytes"):
        Emptied.of(write_gzipped_envi(tmp_path, SAMPLES, level=1, tail=bytes(9 << 20)))


def test_wrong_details_are_damage(tmp_path):
    Emptied.of(write_gzipped_envi(tmp_path, SAMPLES)).assert_survives_wrong_details()
