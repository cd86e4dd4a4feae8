import tracemalloc

import numpy as np

from stac_hsi_ae.engine import spool
from stac_hsi_ae.engine.spool import Spool


def test_bulky_members_come_back_equal_and_the_others_as_they_are():
    kept = object()
    members = Spool([{"id": 1}, kept], bulky=dict)
    assert members[0] == {"id": 1} and members[0] is not members[0]
    members.append({"id": 2})
    assert list(members) == [{"id": 1}, kept, {"id": 2}] and members[-1] == {"id": 2}


def test_a_long_list_takes_little_memory(monkeypatch):
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 1000)
    tracemalloc.start()
    members = Spool(np.random.default_rng(seed).bytes(10_000) for seed in range(200))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 200 * 1000 and members[77] == np.random.default_rng(77).bytes(10_000)
