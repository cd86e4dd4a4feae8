import itertools
import multiprocessing
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

from stac_hsi_ae import DamagedError
from stac_hsi_ae.engine import ThreadEngine, open_engine, threads
from stac_hsi_ae.engine.cores import map_threads, thread_count
from tests.engine.contract import PicklingThread
from tests.support.commands import run_python

FORKED_DURING_A_MAP = """
import os, signal, sys, threading
from threadpoolctl import threadpool_info
from stac_hsi_ae.engine import ThreadEngine, blas
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.progress import bar

def blas_threads(_=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

def keep_taking_the_lock():
    while not done.is_set():
        with blas.single_threaded_blas():
            pass

def hold_the_bars_lock():
    with bar(1, "", "").get_lock():
        held.set()
        done.wait()

print(blas_threads(), flush=True)
done, held = threading.Event(), threading.Event()
for target in (keep_taking_the_lock, hold_the_bars_lock):
    threading.Thread(target=target, daemon=True).start()
held.wait()
with ThreadEngine(2) as engine:
    results = engine.map(lambda item: item == 0 or done.wait(), range(9))
    next(results)
    if os.fork() == 0:
        signal.alarm(60)
        bar(1, "", "").close()
        print(blas_threads(), list(map_threads(blas_threads, [0, 1])), blas_threads())
        print(list(engine.map(abs, [-1, -2])))
        results.close()
        sys.exit()
    status = os.wait()[1]
    print(blas_threads())
    done.set()
sys.exit(bool(status))
"""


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


def blas():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_blas_gets_its_threads_back_when_another_thread_closes_the_last_engine():
    before = blas()
    with ThreadPoolExecutor(1) as other_thread:
        with ThreadEngine():
            last = other_thread.submit(ThreadEngine().__enter__).result()
        assert set(blas()) == {1}
        other_thread.submit(last.__exit__).result()
        assert blas() == before
        with ThreadEngine():
            assert set(blas()) == {1}


def test_blas_has_one_thread_until_the_last_engine_closes():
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


def test_the_engine_and_the_shorthand_have_a_thread_for_each_core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(12), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    all_running = threading.Barrier(12, timeout=60)
    assert sorted(map_threads(lambda _: all_running.wait(), range(12))) == list(range(12))
    assert ThreadEngine().parallelism == thread_count() == 12


def test_a_child_forked_during_a_map_gets_its_blas_threads_back_and_can_map():
    usual, *lines = run_python("-c", FORKED_DURING_A_MAP, timeout=120).stdout.splitlines()
    assert lines == [f"{usual} [{{1}}, {{1}}] {usual}", "[1, 2]", "{1}"]


def test_a_progress_bar_leaves_no_thread_and_leaves_the_start_method_open():
    script = (
        "import multiprocessing, threading; from stac_hsi_ae.progress import bar;"
        "bar(1, 'a', 'b', True).close(); multiprocessing.set_start_method('spawn');"
        "print(threading.active_count())"
    )
    assert run_python("-c", script).stdout == "1\n"


def test_python_tasks_run_in_order_on_processes_that_end_with_the_engine():
    items = range(threads.TASKS_WORTH_PROCESSES)
    with ThreadEngine(2) as engine:
        results = [*engine.map_python(lambda item: (item, os.getpid()), items, len(items))]
        results += engine.map_python(lambda item: (item, os.getpid()), items, len(items))
    workers = {pid for _, pid in results}
    assert [item for item, _ in results] == [*items, *items]
    assert len(workers) <= 2 and not any(map(psutil.pid_exists, workers))


def test_python_tasks_are_pickled_on_the_thread_that_may_change_them():
    items = [PicklingThread()] * threads.TASKS_WORTH_PROCESSES
    with ThreadEngine(2) as engine:
        assert set(engine.map_python(int, items, len(items))) == {threading.get_ident()}


def test_python_tasks_stay_on_threads_in_a_process_that_may_have_no_children(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with ThreadEngine(2) as engine:
        items = range(threads.TASKS_WORTH_PROCESSES)
        pids = engine.map_python(lambda _: os.getpid(), items, len(items))
        assert set(pids) == {os.getpid()}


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
