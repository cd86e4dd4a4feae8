"""``verify`` and ``restore`` give on a cluster what they give on threads, or refuse it."""

import copy
import io
import itertools
import os
import shutil
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

from stac_hsi_ae import HsiAeError, VerifyError, encode, open_scene, restore, storage, verify
from stac_hsi_ae.archive.restoring.results import RestoreError
from stac_hsi_ae.product import reader
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from tests.support.clusters import Cluster
from tests.support.scenes import small_cube, write_envi, write_tif

MASTER = "spark://cluster:7077"
LINE = "ang20200101t120000_rdn"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """An archive with lossy and lossless products, two scenes of one name, and a shared companion."""
    root = tmp_path_factory.mktemp("template")
    for seed, name in enumerate(
        ["a.img", "x/a.img", f"{LINE}_img", f"{LINE}_obs", "ang20200101t120000_rfl_img"]
    ):
        (path := root / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        write_envi(path, small_cube(seed))
    write_tif(root / "source/b.tif", small_cube(7), compress="deflate")
    encode(root / "source/b.tif", root / "archive", lossless=True)
    scenes = [root / "source/a.img", root / "source/x/a.img", *sorted(root.glob("source/*_img"))]
    encode(scenes, root / "archive", max_error=3)
    return root


@pytest.fixture(autouse=True)
def cluster(template, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    engine = Cluster()
    monkeypatch.setattr("stac_hsi_ae.engine.workers.open_engine", lambda master: nullcontext(engine))
    return engine


def verdicts_of(**options):
    try:
        return verify("archive", **options)
    except VerifyError as error:
        return error.verdicts


def restored(output, **options):
    try:
        return restore("archive", output, **options).items
    except RestoreError as error:
        return error.result.items


def held(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def flip(path):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2] ^= 1
    Path(path).write_bytes(data)


def damage_archive():
    flip(next(Path("archive/b").glob("residual*")))
    Path("archive/a/a.json").write_text("{")


def swap_cubes():
    for old, new in [("a.img", "t"), ("x/a.img", "a.img"), ("t", "x/a.img")]:
        os.rename(f"source/{old}", f"source/{new}")


@contextmanager
def copy_in_place_of(folder):
    """Show, under a folder's path, a copy with the same names, bytes and times."""
    os.rename(folder, "aside")
    shutil.copytree("aside", folder)
    try:
        yield
    finally:
        shutil.rmtree(folder)
        os.rename("aside", folder)


CHANGES = {
    "none": lambda: None,
    "edited": lambda: flip(f"source/{LINE}_img"),
    "renamed": lambda: os.rename("source/b.tif", "source/c.tif"),
    "swapped": swap_cubes,
    "damaged": damage_archive,
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_verdicts_are_those_of_threads(change):
    CHANGES[change]()
    expected = verdicts_of(source="source")
    assert any(verdict.removable for verdict in expected)
    assert verdicts_of(source="source", master=MASTER) == expected


def test_a_source_that_only_the_driver_holds_is_sent_along():
    options = [{"source": io.BytesIO(Path("source/b.tif").read_bytes())} for _ in range(2)]
    threads, shared = verdicts_of(**options[0]), verdicts_of(**options[1], master=MASTER)
    assert [(each.problems, bool(each.source)) for each in shared] == [
        (each.problems, bool(each.source)) for each in threads
    ]
    assert any(each.source for each in shared)


@pytest.mark.parametrize("folder", ["source", "archive"])
def test_nothing_is_cleared_on_the_word_of_an_executor_that_sees_a_copy(cluster, folder):
    def attempt(function, item):
        with copy_in_place_of(folder):
            return function(item)

    cluster.attempt = attempt
    with pytest.raises(HsiAeError, match=f"does not see the driver's .*{folder}") as caught:
        verify("archive", source="source", master=MASTER)
    assert not isinstance(caught.value, VerifyError)


def test_a_file_that_changes_on_the_way_to_an_executor_is_not_cleared(cluster):
    def attempt(function, item):
        os.utime("source/b.tif", ns=(0, next(times)))
        return function(item)

    times = itertools.count()
    cluster.attempt = attempt
    (refused,) = [verdict for verdict in verdicts_of(source="source", master=MASTER) if verdict.problems]
    assert refused.item.endswith("b.tif") and refused.problems == ["it changed while it was being verified"]


def test_the_driver_decodes_and_hashes_nothing(cluster, monkeypatch):
    places = []
    for module, name in [(reader, "decode_tile"), (storage, "sha256"), (storage, "open_binary")]:
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *given, real=real: places.append(cluster.is_in_task) or real(*given)
        )
    verify("archive", source="source", master=MASTER)
    for _ in range(2):
        restore("archive", "out", overwrite=True, master=MASTER)
    assert set(places) == {True}


@pytest.mark.parametrize("change", ["none", "damaged"])
def test_the_files_records_and_results_are_those_of_threads(cluster, tmp_path, change):
    CHANGES[change]()
    # Spark runs a task again if its executor is lost.
    cluster.attempt = lambda function, item: (function(copy.deepcopy(item)), function(item))[1]
    runs = []
    for master in (None, MASTER):
        results = [restored(tmp_path / "out", master=master)]
        first = held("out")
        flip(f"out/{LINE}_img")
        results += [restored(tmp_path / "out", overwrite=each, master=master) for each in (False, True)]
        assert held("out") == first
        runs.append((results, first, sorted(os.listdir("out"))))
        shutil.rmtree("out")
    assert runs[0] == runs[1]
    paths = [file.path for item in runs[0][0][0] for file in item.files]
    assert paths.count(f"{LINE}_obs") == 2 and RESTORE_RECORD in runs[0][2]


def test_no_source_is_replaced():
    swap_cubes()
    before = held("source")
    errors = [error for item in restored("source", overwrite=True, master=MASTER) for error in item.errors]
    assert any("a.img is a file of a source" in error for error in errors)
    assert before.items() <= held("source").items()


@pytest.mark.parametrize("master", [None, MASTER])
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_lossy_file_has_its_bound_when_the_driver_dies_and_a_rerun_finishes(cluster, master, is_edited):
    def attempt(function, item):
        result = function(item)
        if os.path.exists("own/s.img"):
            raise KeyboardInterrupt
        return result

    os.mkdir("own")
    write_envi(Path("own/s.img"), small_cube())
    shutil.rmtree("archive")
    encode("own", "archive", max_error=3)
    shutil.rmtree("own")
    cluster.attempt = attempt
    with pytest.raises(KeyboardInterrupt):
        restore("archive", "own", master=MASTER)
    assert set(open_scene("own/s.img").inherited_error()) == {3}

    del cluster.attempt
    if is_edited:
        flip("own/s.img")
    before = Path("own/s.img").read_bytes()
    (item,) = restored("own", overwrite=True, master=master)
    assert Path("own/s.img").read_bytes() == before
    if is_edited:
        assert "is a file of a source" in item.errors[0]
    else:
        restore("archive", "expected")
        assert not item.errors and held("own") == held("expected")


def test_an_executor_with_its_own_output_folder_writes_nothing(cluster):
    def attempt(function, item):
        os.rename("out", "aside")
        try:
            return function(item)
        finally:
            os.rename("aside", "out")

    cluster.attempt = attempt
    with pytest.raises(HsiAeError, match=r"does not see the driver's .*out"):
        restore("archive", "out", master=MASTER)
    assert not os.path.exists("out")
