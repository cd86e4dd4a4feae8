import itertools
import tempfile
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from stac_hsi_ae import DamagedError
from stac_hsi_ae.engine import ThreadEngine, open_engine, threads
from stac_hsi_ae.engine.cores import map_threads


def test_results_come_in_order_with_few_items_taken_ahead():
    items = itertools.count()
    with ThreadEngine(3) as engine:
        results = engine.map(lambda item: time.sleep(0.002 * (item % 3)) or -item, items)
        assert list(itertools.islice(results, 20)) == [-item for item in range(20)]
    assert next(items) <= 20 + 6


def test_a_tasks_error_reaches_the_caller():
    def task(item):
        raise DamagedError(f"tile {item}")

    with open_engine() as engine, pytest.raises(DamagedError, match="tile 0"):
        list(engine.map(task, range(9)))


def test_a_task_can_use_its_own_engine():
    with ThreadEngine(2) as engine:
        assert list(engine.map(lambda n: sum(engine.map(abs, range(n))), [3, 4, 5])) == [3, 6, 10]


def test_blas_has_one_thread_until_the_last_engine_closes():
    def blas():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before, first, second = blas(), ThreadEngine().__enter__(), ThreadEngine().__enter__()
    first.__exit__()
    assert set(blas()) == {1}
    second.__exit__()
    assert blas() == before

    results = map_threads(lambda _: set(blas()), range(3))
    assert next(results) == {1}
    with ThreadEngine():
        results.close()
        assert set(blas()) == {1}
    assert blas() == before


def test_cached_blocks_are_computed_once_and_spill_beyond_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "CACHE_BYTES", 2000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    loaded = []
    with (
        ThreadEngine(2) as engine,
        engine.distribute(lambda item: loaded.append(item) or [item], [range(3), range(3, 6)]) as blocks,
        blocks.cached(lambda item: np.full(100, item, np.int64)) as cached,
    ):
        assert (cached.sum(np.sum), cached.sum(np.max), len(loaded)) == (1500, 15, 6)
        assert len(list(tmp_path.glob("*/*"))) == 4
    assert not list(tmp_path.iterdir())
