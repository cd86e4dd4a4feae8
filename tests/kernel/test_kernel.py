"""Kernels are cached, are never stale, and work whatever becomes of the disk or of Numba's private parts."""

import importlib
import os
import pickle
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numba
import numpy as np
import pytest

import stac_hsi_ae
from stac_hsi_ae.kernel import accelerator
from stac_hsi_ae.kernel.spare_cache import caching_in_temporary_folder
from stac_hsi_ae.progress import note_once
from tests.support.commands import run_python

ROOT = Path(stac_hsi_ae.__file__).parents[1]

# A kernel that takes a constant from one module, and an inlined function from another, which takes one from a third.
PACKAGE = {
    "__init__": "",
    "near": "OFFSET = 1\nUNUSED = 0\n",
    "far": "FACTOR = 2\n",
    "unrelated": "",
    "pieces": """
from loops import far
from stac_hsi_ae.kernel import inlined

@inlined
def scaled(values):
    return far.FACTOR * values[0]
""",
    "main": """
import numpy as np

from loops.near import (
    OFFSET,
    UNUSED,
)
from loops.pieces import scaled
from stac_hsi_ae.kernel import kernel

@kernel
def inner(x):
    return scaled(np.full(1, x))

@kernel
def line(x):
    return inner(x) + OFFSET
""",
}
FIRST = """
from stac_hsi_ae.kernel import WarmUp, kernel

@kernel(warm_up=WarmUp("loops.warm", is_awaited={is_awaited}))
def first():
    return 0
"""
RUN = "from loops.main import line\nprint(line(10), len(line.stats.cache_hits))"


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "loops"
    folder.mkdir()
    for name, source in PACKAGE.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield folder
    forget()


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] == "loops"]:
        del sys.modules[name]


def fresh_line():
    """Import the kernel anew, so that its machine code must come from the cache or the compiler."""
    forget()
    return importlib.import_module("loops.main").line


def run(folder, code=RUN, **variables):
    """Run in a new process, and give the words that it prints: by default the result and the cache hits."""
    environment = (
        os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}", "NUMBA_CACHE_DIR": ""} | variables
    )
    return run_python("-B", "-c", code, env=environment).stdout.split()


def test_a_terminal_is_told_of_compiling_once_and_not_on_a_later_run(package, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for notes in (1, 0):
        note_once.cache_clear()
        line = fresh_line()
        assert (line(2), line(1.5)) == (5, 4.0)
        assert capsys.readouterr().err.count("Compiling") == notes
    note_once.cache_clear()
    assert numba.njit(lambda: 1)() == 1
    assert capsys.readouterr().err == ""


def test_a_change_in_any_module_that_a_kernel_draws_on_compiles_it_again(package):
    assert run(package.parent) == ["21", "0"]
    (package / "unrelated.py").write_text("CHANGED = True\n")
    assert run(package.parent, "import loops.unrelated\n" + RUN) == ["21", "1"]
    (package / "near.py").write_text("OFFSET = 5\nUNUSED = 0\n")
    assert run(package.parent) == ["25", "0"]
    (package / "far.py").write_text("FACTOR = 3\n")
    assert run(package.parent) == ["35", "0"]


def test_kernels_run_from_a_zip_archive(package, tmp_path):
    with zipfile.ZipFile(tmp_path / "loops.zip", "w") as archive:
        for path in package.iterdir():
            archive.write(path, f"loops/{path.name}")
    shutil.rmtree(package)
    assert run(tmp_path / "loops.zip", XDG_CACHE_HOME=str(tmp_path / "cache"))[0] == "21"


def test_kernels_pickle(package):
    assert pickle.loads(pickle.dumps(fresh_line()))(10) == 21


def test_kernels_import_where_numba_is_told_not_to_compile(package):
    assert run(package.parent, "from loops.main import line\nprint(line(10))", NUMBA_DISABLE_JIT="1") == [
        "21"
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folders are those of Linux")
def test_an_install_that_cannot_be_written_is_cached_at_home_or_in_a_private_folder(package, tmp_path):
    # A file in the folder's place stops root too, as permissions would not.
    blocked = package / "__pycache__"
    blocked.touch()
    private = tmp_path / f"stac-hsi-ae-kernels-{os.geteuid()}"

    def run_at(home):
        return run(package.parent, HOME=str(home), XDG_CACHE_HOME=str(home), TMPDIR=str(tmp_path))

    assert [run_at(tmp_path / "home") for _ in range(2)] == [["21", "0"], ["21", "1"]]
    assert not private.exists()
    assert [run_at(blocked) for _ in range(2)] == [["21", "0"], ["21", "1"]]
    private.chmod(0o777)
    assert run_at(blocked) == ["21", "0"]


@pytest.mark.skipif(os.name == "nt", reason="the temporary folder is private there")
def test_a_temporary_cache_is_not_reached_through_a_link_and_leaves_no_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    usual = numba.config.CACHE_DIR
    with caching_in_temporary_folder():
        folder = Path(numba.config.CACHE_DIR)
    assert (folder.parent, numba.config.CACHE_DIR) == (tmp_path, usual)
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    with pytest.raises(PermissionError), caching_in_temporary_folder():
        pass


def test_a_warm_up_runs_while_its_kernel_compiles_and_not_when_that_is_cached(package):
    (package / "first.py").write_text(FIRST.format(is_awaited=False))
    (package / "warm.py").write_text("from loops.main import line\nline(10)")
    wait = "import threading\nfrom loops.first import first\nfirst()\nothers = threading.enumerate()[1:]\n"
    wait += "[thread.join() for thread in others]\nprint(len(others))\n"
    assert run(package.parent, wait + RUN) == ["1", "21", "1"]
    assert run(package.parent, wait + RUN) == ["0", "21", "1"]


def test_what_an_awaited_warm_up_compiles_is_cached_once_its_kernel_returns(package):
    (package / "first.py").write_text(FIRST.format(is_awaited=True))
    (package / "warm.py").write_text("from loops.main import line\nline(10)")
    assert run(package.parent, "from loops.first import first\nfirst()\n" + RUN) == ["21", "1"]


def test_a_warm_up_starts_no_further_one(package):
    (package / "first.py").write_text(FIRST.format(is_awaited=True))
    count_runs = "open(__file__ + '.runs', 'a').write('x')\n"
    (package / "warm.py").write_text(count_runs + "from loops.first import first\nfirst()")
    run(package.parent, "from loops.first import first\nfirst()")
    assert (package / "warm.py.runs").read_text() == "x"


@pytest.mark.skipif(sys.platform != "linux", reason="the size of files is limited the Linux way")
def test_a_full_disk_does_not_stop_a_kernel(package):
    no_room = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    assert run(package.parent, no_room + RUN) == ["21", "0"]
    assert not list(package.rglob("*.nbc"))


@pytest.mark.skipif(not accelerator.is_checked(), reason="this Numba is newer than the accelerator knows")
def test_cached_kernels_load_without_the_compiler_only_in_a_numba_that_was_checked(package):
    report = RUN + "\nimport sys\nprint('numba.np.linalg' in sys.modules)"
    newer = "import numba\nnumba.version_info = numba.version_info._replace(short=(99, 0))\n"
    assert run(package.parent, report) == ["21", "0", "True"]
    assert run(package.parent, report) == ["21", "1", "False"]
    assert run(package.parent, newer + report) == ["21", "1", "True"]
    assert set(accelerator.inlining_options()) == {
        "_nrt",
        "no_cfunc_wrapper",
        "no_cpython_wrapper",
        "pipeline_class",
    }


def test_inlined_functions_are_inlined_without_optimisation_too(package):
    assert run(package.parent, NUMBA_OPT="0") == ["21", "0"]


def remove_runtime(monkeypatch):
    # Numba's own modules have bound the name by the time that they have compiled anything.
    assert numba.njit(lambda: np.zeros(1))() == 0
    monkeypatch.delattr("numba.core.runtime.rtsys")


def rename_loader(monkeypatch):
    cache = importlib.import_module("numba.core.caching").Cache
    loader = cache._load_overload
    monkeypatch.delattr(cache, "_load_overload")
    monkeypatch.setattr(cache, "load_overload", loader)


def change_loader_arguments(monkeypatch):
    cache = importlib.import_module("numba.core.caching").Cache
    loader = cache._load_overload
    monkeypatch.setattr(cache, "_load_overload", lambda self, key: loader(self, *key))
    monkeypatch.setattr(cache, "load_overload", lambda self, *key: self._load_overload(key))


def remove_option(monkeypatch):
    options = importlib.import_module("numba.core.cpu").CPUTargetOptions
    monkeypatch.delattr(next(base for base in options.__mro__ if "_nrt" in vars(base)), "_nrt")


@pytest.mark.skipif(not accelerator.is_checked(), reason="this Numba is newer than the accelerator knows")
@pytest.mark.parametrize("change", [remove_runtime, rename_loader, change_loader_arguments, remove_option])
def test_kernels_are_still_cached_when_a_private_part_of_numba_changes(package, monkeypatch, change):
    change(monkeypatch)
    for hits in (0, 1):
        line = fresh_line()
        assert (line(10), len(line.stats.cache_hits)) == (21, hits)


def test_a_compiled_function_without_the_private_cache_is_left_alone():
    class Dispatcher:
        pass

    dispatcher = Dispatcher()
    accelerator.speed_up_loading(dispatcher)
    assert vars(dispatcher) == {}
