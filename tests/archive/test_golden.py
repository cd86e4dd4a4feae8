"""An archive that a release wrote opens, verifies and restores in every later one."""

import shutil

import pytest

from stac_hsi_ae import decode, encode, info, open_scene, restore, verify
from tests.archive.golden.make import FOLDER, SAMPLES, TIME
from tests.support.containers import assert_same_container
from tests.support.products import same_bits

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def stored(version, tmp_path):
    folder = shutil.copytree(FOLDER / f"v{version}", tmp_path / "golden")
    return folder / "archive", folder / "sources"


def files_in(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(("version", "n_scenes"), [(1, 3), (2, 10)])
def test_a_golden_archive_verifies_and_takes_another_scene(tmp_path, version, n_scenes):
    archive, sources = stored(version, tmp_path)
    assert [verdict.problems for verdict in verify(archive)] == [[]] * n_scenes
    again = encode([sources / "envi", SAMPLES[:, ::-1]], archive, lossless=True, datetime=TIME)
    assert [scene.status for scene in again.scenes] == ["skipped", "encoded"]
    assert same_bits(decode(again.items[0]), SAMPLES)
    assert info(archive)["scenes"] == n_scenes + 1


def test_the_archive_of_version_2_gives_back_every_file(tmp_path):
    archive, sources = stored(2, tmp_path)
    names = files_in(sources)
    removable = [path for verdict in verify(archive, source=sources) for path in verdict.removable]
    assert sorted(removable) == sorted(str(sources / name) for name in names)
    restore(archive, tmp_path / "restored")
    for name in names:
        # Another version of a library may compress the same samples into other bytes.
        if name.parts[0] in ("cog", "jpeg2000"):
            assert same_bits(open_scene(tmp_path / "restored" / name).read(), SAMPLES)
        else:
            assert_same_container(sources / name, tmp_path / "restored" / name)
