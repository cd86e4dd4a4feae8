import os
from types import SimpleNamespace

import pytest

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.engine import ThreadEngine
from stac_hsi_ae.engine.shared_folder import SharedFolder, shared_folder

# An engine that counts as a cluster, and runs its tasks here.
CLUSTER = SimpleNamespace(map=map)


def test_the_mark_is_seen_only_in_the_drivers_folder_and_leaves_nothing(tmp_path):
    folder = tmp_path / "new" / "out"
    with shared_folder(CLUSTER, folder) as shared:
        shared.confirm()
        folder.rename(tmp_path / "moved")
        folder.mkdir()
        with pytest.raises(HsiAeError, match=r"does not see the driver's .*out; use a bucket"):
            shared.confirm()
        folder.rmdir()
        (tmp_path / "moved").rename(folder)
    assert os.listdir(tmp_path) == []


def test_threads_need_no_mark(tmp_path):
    with ThreadEngine() as engine, shared_folder(engine, tmp_path / "out") as shared:
        assert shared == SharedFolder(str(tmp_path / "out"), None) and os.listdir(tmp_path) == []
