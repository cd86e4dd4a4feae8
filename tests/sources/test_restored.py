import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from stac_hsi_ae import decode, encode, open_scene, restore, storage
from stac_hsi_ae.archive.restoring.results import RestoreError
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from tests.support.scenes import GRID, small_cube, write_envi, write_tif

BOUNDS = list(range(1, 13))


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("0").mkdir()
    write_envi(Path("0/s.img"), small_cube())


def cycle(number, **options):
    """Encode the folder of the generation before, restore it as this one, and give the Item's fields."""
    fields = encode(str(number - 1), f"archive{number}", **options).scenes[0].fields
    restore(f"archive{number}", str(number))
    return fields


def combined(source, **options):
    return encode(source, "again", overwrite=True, **options).scenes[0].fields.get("combined_max_error")


def test_bounds_add_up_over_cycles_of_every_mode():
    assert "combined_max_error" not in cycle(1, max_error=3)
    assert cycle(2, lossless=True)["combined_max_error"] == 3
    assert cycle(3, max_error=2)["combined_max_error"] == 5
    total = 5
    for number, options in [(4, {"rmse": 10}), (5, {"codes_only": True, "components": 2})]:
        fields = cycle(number, **options)
        total += fields["measured_max_error"]
        assert fields["combined_max_error"] == total
    assert combined("5", max_error=1) == total + 1
    assert np.abs(decode("again") - small_cube()).max() <= total + 1


def test_each_chosen_band_inherits_its_own_bound():
    cycle(1, max_error=BOUNDS, bands=BOUNDS[::-1])
    assert combined("1/s.img", max_error=1, bands=[1, 10]) == [13, 4]


def test_each_band_file_inherits_its_own_bound():
    shutil.rmtree("0")
    for number, band in enumerate(small_cube(), 1):
        write_tif(f"0/s_B{number}.tif", band, **GRID)
    cycle(1, max_error=BOUNDS)
    shutil.copy("0/s_B2.tif", "1")
    assert combined("1", max_error=1, bands="1-3,11") == [2, 1, 4, 12]


def test_a_renamed_file_is_known_by_its_hash():
    cycle(1, max_error=3)
    for suffix in (".img", ".hdr"):
        Path(f"1/s{suffix}").rename(f"1/t{suffix}")
    assert combined("1/t.img", max_error=1) == 4


def test_an_edited_file_keeps_its_bound_with_a_warning(caplog):
    cycle(1, max_error=3)
    with open("1/s.img", "ab") as file:
        file.write(b"more")
    assert combined("1/s.img", max_error=1) == 4
    assert "s.img was restored from the lossy product s and has changed since" in caplog.text


def test_the_original_and_other_files_inherit_nothing(caplog):
    cycle(1, max_error=3)
    shutil.copy("0/s.img", "1")
    write_envi(Path("1/other.img"), small_cube(1))
    assert open_scene("1/s.img").inherited_error() is open_scene("1/other.img").inherited_error() is None
    assert not caplog.text


def test_opening_hashes_nothing_and_changes_no_fingerprint(monkeypatch):
    cycle(1, max_error=3)
    expected = decode("archive1")
    monkeypatch.delattr(storage, "sha256")
    scene = pickle.loads(pickle.dumps(open_scene("1/s.img")))
    assert np.array_equal(scene.read(), expected)
    Path("1", RESTORE_RECORD).unlink()
    assert scene.fingerprint() == open_scene("1/s.img").fingerprint()
    assert scene.inherited_error() is None


def test_a_record_on_a_server_counts(web):
    cycle(1, max_error=3)
    assert combined(f"{web}/1/s.img", max_error=1) == 4


@pytest.mark.parametrize("change", [("{", "["), ('"max_error": 3', '"max_error": -3'), ("size", "length")])
def test_a_damaged_record_is_reported_and_never_replaced(change, caplog):
    cycle(1, max_error=3)
    record = Path("1", RESTORE_RECORD)
    record.write_text(record.read_text().replace(*change))
    assert open_scene("1/s.img").inherited_error() is None and "may be lossy" in caplog.text
    with pytest.raises(RestoreError, match="is not a record of restored files"):
        restore("archive1", "1", overwrite=True)
