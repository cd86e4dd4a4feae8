"""Gets this package to executors whose Python lacks it, and their errors back.

The package travels inside each job, so the session needs no setting and its other jobs see no change.
Executors unpack it once into a folder named by its content, where Numba's cache outlasts the application.
"""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pyspark import cloudpickle

from stac_hsi_ae.errors import DamagedError, HsiAeError

_PACKAGE = Path(__file__).resolve().parents[1]
_MARK = "stac-hsi-ae-error"
_ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (DamagedError, HsiAeError, FileNotFoundError, OSError)
}


@cache
def _archive() -> tuple[str, bytes]:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(
            path for pattern in ("*.py", "*.pyi", "*.json") for path in _PACKAGE.rglob(pattern)
        ):
            member = zipfile.ZipInfo(path.relative_to(_PACKAGE.parent).as_posix())
            archive.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return hashlib.sha256(buffer.getvalue()).hexdigest()[:20], buffer.getvalue()


def _loader() -> Callable[..., Any]:
    """A nested function is pickled by value, so it runs before the package can be imported."""

    def load(source: Any, payload: bytes) -> Any:
        import io
        import os
        import pickle
        import sys
        import tempfile
        import zipfile
        from pathlib import Path

        if "stac_hsi_ae" not in sys.modules and isinstance(source, str):
            sys.path.append(source)
        elif "stac_hsi_ae" not in sys.modules:
            home = Path(tempfile.gettempdir(), f"stac-hsi-ae-{os.getuid()}")
            home.mkdir(mode=0o700, exist_ok=True)
            if home.lstat().st_uid != os.getuid():
                raise PermissionError(f"{home} belongs to another user; set TMPDIR for the executors")
            folder = home / source[0]
            if not (folder / "stac_hsi_ae" / "__init__.py").exists():
                with tempfile.TemporaryDirectory(dir=home) as scratch:
                    zipfile.ZipFile(io.BytesIO(source[1])).extractall(scratch)
                    # File by file and __init__ last: executors race here, and cleaners of /tmp leave folders.
                    files = sorted(
                        Path(scratch).rglob("*.*"), key=lambda path: path.match("*_ae/__init__.py")
                    )
                    for file in files:
                        os.renames(file, folder / file.relative_to(scratch))
            sys.path.insert(0, str(folder))
        return pickle.loads(payload)

    return load


class Shipped:
    """Wraps a function from the records of a partition to records. Unpickling it installs the package."""

    def __init__(self, stage: Callable[[Iterable[Any]], Iterable[Any]], local: bool) -> None:
        self._payload = cloudpickle.dumps(_Guarded(stage))
        self._source = str(_PACKAGE.parent) if local else _archive()

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _loader(), (self._source, self._payload)

    def function(self) -> Callable[[Any], Any]:
        """What to hand to Spark, which inspects its functions. On an executor, ``self`` is the stage."""
        stage: Any = self
        return lambda records: stage(records)


class _Guarded:
    def __init__(self, stage: Callable[[Iterable[Any]], Iterable[Any]]) -> None:
        self._stage = stage

    def __call__(self, records: Iterable[Any]) -> Iterator[Any]:
        from stac_hsi_ae.engine.cores import single_threaded_blas

        try:
            with single_threaded_blas():
                yield from self._stage(records)
        except (HsiAeError, OSError) as error:
            # Spark hands the driver only the text of a failure.
            name = next(name for name, kind in _ERRORS.items() if isinstance(error, kind))
            coded = json.dumps([name, str(error)]).encode().hex()
            raise RuntimeError(f"{error}\n({_MARK} {coded})") from None


@contextmanager
def task_errors() -> Iterator[None]:
    """Turns the failure of a job into the error that its task raised, if that was one for users."""
    try:
        yield
    except Exception as error:
        text = str(error)
        if marked := re.search(rf"{_MARK} ([0-9a-f]+)", text):
            name, message = json.loads(bytes.fromhex(marked[1]))
            raise _ERRORS[name](message) from None
        if missing := re.search(r"ModuleNotFoundError: No module named '(\w+)", text):
            raise HsiAeError(
                f"the executors' Python lacks {missing[1]}; install it, or set PYSPARK_PYTHON to another"
            ) from error
        if fatal := re.search(
            r"\[PYTHON_VERSION_MISMATCH\].*|Cannot run program .*|All masters are unresp.*", text
        ):
            raise HsiAeError(f"Spark cannot run tasks: {fatal[0]}") from error
        raise
