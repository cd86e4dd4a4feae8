"""A file that is damaged between being written and being stored never gets an Item."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import EncodeError, encode
from stac_hsi_ae.archive import companions, product_assets, read_back
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.product import chunks, writer
from tests.support.scenes import counts, open_raster, write_envi

REFUSED = "is not stored, since it.* could not be read back"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A scene of six tiles, of which four are decoded, with a companion."""
    folder = tmp_path_factory.mktemp("source")
    write_envi(folder / "ang20200101t120000_rdn_img", counts(4, 1300, 8))
    write_envi(folder / "ang20200101t120000_rdn_loc", np.ones((3, 4, 4), "f4"))
    return folder


def damage(path, place):
    data = bytearray(Path(path).read_bytes())
    data[int(place * (len(data) - 1))] ^= 1
    Path(path).write_bytes(data)


def assert_refused(source, out, message=REFUSED):
    with pytest.raises(EncodeError, match=message):
        encode(source, out, lossless=True, components=2)
    assert not list(out.rglob("*.json"))


@pytest.mark.parametrize(
    ("key", "place"),
    [("residual", place) for place in (0, 0.25, 0.42, 0.58, 0.75, 1)]
    + [("codes", 0.7), ("thumbnail", 0.5), ("original", 0.3), ("original", 1)],
)
def test_damage_before_a_file_gets_its_checksum_is_found(source, tmp_path, monkeypatch, key, place):
    describe = product_assets.rename_and_describe

    def damaging(each, path):
        if each == key:
            damage(path, place)
        return describe(each, path)

    monkeypatch.setattr(product_assets, "rename_and_describe", damaging)
    assert_refused(source, tmp_path / "out", f"{REFUSED}: the {key} asset")


def test_a_damaged_copy_of_a_companion_is_found(source, tmp_path, monkeypatch):
    copy_file = companions._copy_file

    def damaging(href, path):
        sha256 = copy_file(href, path)
        damage(path, 0.5)
        return sha256

    monkeypatch.setattr(companions, "_copy_file", damaging)
    assert_refused(source, tmp_path / "out")


@pytest.mark.parametrize("pattern", ["codes*", "residual*", "thumbnail*", "original*", "companions*/*loc"])
def test_damage_after_a_file_has_its_checksum_is_found(source, tmp_path, monkeypatch, pattern):
    add = ArchiveWriter.add

    def damaging(archive, item, folder, model_files):
        damage(next(folder.glob(pattern)), 0.5)
        return add(archive, item, folder, model_files)

    monkeypatch.setattr(ArchiveWriter, "add", damaging)
    assert_refused(source, tmp_path / "out", None)


def test_wrong_codes_are_found_in_a_tile_that_is_not_decoded(source, tmp_path, monkeypatch):
    file_digest = writer.file_digest

    def changing_first(path):
        with open_raster(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as codes:
            values = codes.read()
            values[0, 300, 0] ^= 1
            codes.write(values)
        return file_digest(path)

    assert 1 not in read_back.tiles_to_decode(6)
    monkeypatch.setattr(writer, "file_digest", changing_first)
    assert_refused(source, tmp_path / "out", "the codes of tile 1 are not those")


def test_a_tile_that_does_not_decode_to_its_hash_is_found(source, tmp_path, monkeypatch):
    encode_tile = chunks.encode_tile

    def with_other_hash(*arguments):
        (first, *further), *others = encode_tile(*arguments)
        return [first[:4] + bytes(8) + first[12:], *further], *others

    monkeypatch.setattr(chunks, "encode_tile", with_other_hash)
    assert_refused(source, tmp_path / "out", "does not decode to the values")


@given(st.integers(1, 100_000))
def test_the_decoded_tiles_are_all_of_a_small_scene_and_a_spread_of_a_large_one(n_tiles):
    numbers = read_back.tiles_to_decode(n_tiles)
    assert numbers == sorted(set(numbers))
    assert (numbers[0], numbers[-1]) == (0, n_tiles - 1)
    assert min(n_tiles, 4) <= len(numbers) <= max(4, n_tiles / 50 + 1)
