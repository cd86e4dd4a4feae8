import pytest

from stac_hsi_ae import HsiAeError, encode, open_scene, restore, storage
from tests.support.scenes import small_cube, write_envi


def test_files_and_their_record_are_restored_to_a_bucket(prefix, tmp_path):
    (tmp_path / "source/a b").mkdir(parents=True)
    header = write_envi(tmp_path / "source/a b/s.img", small_cube())
    encode(tmp_path / "source", tmp_path / "lossy", max_error=3)
    encode(tmp_path / "source", tmp_path / "exact", lossless=True)
    restore(tmp_path / "lossy", prefix)
    assert storage.read_bytes(f"{prefix}/a b/s.hdr") == header.read_bytes()
    assert set(open_scene(f"{prefix}/a b/s.img").inherited_error()) == {3}
    with pytest.raises(HsiAeError, match="`overwrite=True`"):
        restore(tmp_path / "exact", prefix)
    restore(tmp_path / "exact", prefix, overwrite=True)
    assert storage.read_bytes(f"{prefix}/a b/s.img") == header.with_suffix(".img").read_bytes()
    assert open_scene(f"{prefix}/a b/s.img").inherited_error() is None
