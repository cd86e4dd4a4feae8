"""Carrying the errors that are meant for users from an executor to the driver.

Spark hands the driver only the text of a failure, so the error's class and message are coded into that text.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from stac_hsi_ae.errors import DamagedError, HsiAeError, RemoteError

_MARK = "stac-hsi-ae-error"
# Subclasses come before their bases, since an error travels as the first class that it belongs to.
_CLASSES = (DamagedError, RemoteError, HsiAeError, FileNotFoundError, OSError)
_UNUSABLE_CLUSTER = re.compile(
    r"\[PYTHON_VERSION_MISMATCH\].*|Cannot run program .*|All masters are unresp.*"
)


@contextmanager
def sending_errors() -> Iterator[None]:
    """On an executor, code an error that is meant for users into the text of the task's failure."""
    try:
        yield
    except _CLASSES as error:
        index = next(index for index, kind in enumerate(_CLASSES) if isinstance(error, kind))
        coded = json.dumps([index, str(error)]).encode().hex()
        raise RuntimeError(f"{error}\n({_MARK} {coded})") from None


@contextmanager
def receiving_errors() -> Iterator[None]:
    """On the driver, turn the failure of a job into its task's error, or into advice on the cluster."""
    try:
        yield
    except Exception as error:
        text = str(error)
        if coded := re.search(rf"{_MARK} ([0-9a-f]+)", text):
            index, message = json.loads(bytes.fromhex(coded[1]))
            raise _CLASSES[index](message) from None
        if missing := re.search(r"ModuleNotFoundError: No module named '(\w+)", text):
            raise HsiAeError(
                f"the executors' Python lacks {missing[1]}; install it, or set PYSPARK_PYTHON to another"
            ) from error
        if cause := _UNUSABLE_CLUSTER.search(text):
            raise HsiAeError(f"Spark cannot run tasks: {cause[0]}") from error
        raise
