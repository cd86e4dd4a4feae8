"""Getting this package to executors whose Python lacks it.

The package travels inside each job, and executors unpack it once into a folder named after its content.
Spark's own ``addPyFile`` and ``addArtifacts`` do not serve, for three reasons:

- They put the file in a new folder for each application. Numba finds its cache by a kernel's path, so every
  application would compile the codec again on every executor.
- What they add cannot be taken back, and comes first on ``sys.path`` in all the other jobs of a user's session.
- They import from a zip file, from which lazy_loader cannot read the package's stub.
"""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from pyspark import cloudpickle

from stac_hsi_ae.engine.blas import single_threaded_blas
from stac_hsi_ae.engine.task_errors import sending_errors

# A function from the records of one partition to other records.
Stage = Callable[[Iterable[Any]], Iterable[Any]]
ShippedStage = Callable[[Iterable[Any]], Iterator[Any]]

_PACKAGE = Path(__file__).resolve().parents[1]
_SHIPPED_SUFFIXES = (".py", ".pyi", ".json")
_DIGEST_LENGTH = 20  # hexadecimal digits, enough to tell all versions apart


def shipped(stage: Stage, *, local: bool) -> ShippedStage:
    """Wrap a stage so that an executor without this package can unpickle and run it.

    Parameters
    ----------
    stage : callable
        The function to run on each partition. It runs with BLAS on one thread, and the errors that it
        raises for users reach ``receiving_errors`` on the driver.
    local : bool
        Whether the executors run on this machine, and so can import the package from where it lies.
    """
    # The stage is pickled apart, so that it is unpickled only after the package can be imported.
    payload = cloudpickle.dumps(partial(_run, stage))
    folder = str(_PACKAGE.parent)
    digest, archive = ("", b"") if local else _zipped_package()

    # Nested functions are pickled by value. So these two may use nothing of this package.
    def unpack() -> str:
        import os
        import tempfile

        # On Windows each user has a temporary folder, and the owner of every file is 0.
        user = os.getuid() if hasattr(os, "getuid") else 0
        home = Path(tempfile.gettempdir(), f"stac-hsi-ae-{user}")
        home.mkdir(mode=0o700, exist_ok=True)
        if home.lstat().st_uid != user:
            raise PermissionError(f"{home} belongs to another user; set TMPDIR for the executors")
        # Executors race here, and cleaners of the temporary folder remove single files. So each file that is
        # missing is written under another name and then renamed.
        with zipfile.ZipFile(io.BytesIO(archive)) as members:
            for name in members.namelist():
                target = home / digest / name
                if not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with tempfile.NamedTemporaryFile(dir=target.parent, delete=False) as file:
                        file.write(members.read(name))
                    os.replace(file.name, target)
        return str(home / digest)

    def run_on_executor(records: Iterable[Any]) -> Iterator[Any]:
        import pickle
        import sys

        if "stac_hsi_ae" not in sys.modules:
            if local:
                sys.path.append(folder)
            else:
                sys.path.insert(0, unpack())
        return pickle.loads(payload)(records)

    return run_on_executor


def _run(stage: Stage, records: Iterable[Any]) -> Iterator[Any]:
    with sending_errors(), single_threaded_blas():
        yield from stage(records)


@cache
def _zipped_package() -> tuple[str, bytes]:
    """Give the digest and the bytes of a zip file of the package, which depend only on its content."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(_PACKAGE.rglob("*")):
            if path.suffix in _SHIPPED_SUFFIXES:
                member = zipfile.ZipInfo(path.relative_to(_PACKAGE.parent).as_posix())
                archive.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return hashlib.sha256(buffer.getvalue()).hexdigest()[:_DIGEST_LENGTH], buffer.getvalue()
