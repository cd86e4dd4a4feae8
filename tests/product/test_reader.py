"""A product gives the same samples to every thread and process."""

import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rasterio.windows import Window

from stac_hsi_ae import decode, open_scene
from stac_hsi_ae.product.sections import Trailer
from stac_hsi_ae.sources.opening import open_product
from tests.support.archives import DEAD

# They overlap all six tiles, which is more than a product keeps.
WINDOWS = [Window(200, top, 100, 100) for top in (0, 200, 500, 450)] * 4
needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")


def run_in_forks(check, count):
    """Run a function in forked processes at once, and give their exit codes."""
    children = [multiprocessing.get_context("fork").Process(target=check) for _ in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
        child.kill()
    return [child.exitcode for child in children]


def assert_reads(whole, parts):
    for window, part in zip(WINDOWS, parts, strict=True):
        np.testing.assert_array_equal(part, whole[:, *window.toslices()])


def test_live_bands_are_all_but_the_dead_one(archive):
    assert open_scene(archive.item).live_bands.tolist() == [band != DEAD for band in range(12)]


def test_threads_share_one_product(archive):
    with ThreadPoolExecutor(4) as pool:
        assert_reads(decode(archive.item), pool.map(open_scene(archive.item).read, WINDOWS))


def test_a_used_product_is_sent_to_a_new_process_without_its_tiles(archive):
    product = open_scene(archive.item)
    whole = product.read()
    assert len(pickle.dumps(product)) < whole.nbytes / 10
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_reads(whole, pool.map(product.read, WINDOWS))


@needs_fork
def test_forked_processes_share_a_used_product(archive):
    product = open_scene(archive.item)
    whole = product.read()
    assert run_in_forks(lambda: assert_reads(whole, map(product.read, WINDOWS)), 3) == [0, 0, 0]


@needs_fork
def test_a_fork_during_another_threads_read_is_not_stuck(archive, monkeypatch):
    product = open_product(archive.item, salvage=True)  # It has not read its trailer yet.
    reading, forked, parse = threading.Event(), threading.Event(), Trailer.from_bytes

    def slow_parse(*arguments):
        if not reading.is_set():
            reading.set()
            forked.wait()
        return parse(*arguments)

    monkeypatch.setattr(Trailer, "from_bytes", slow_parse)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(product.check_assets)
        try:
            assert reading.wait(60)
            assert run_in_forks(product.check_assets, 1) == [0]
        finally:
            forked.set()
