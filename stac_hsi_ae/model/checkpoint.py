"""Saving a run between iterations, so that a killed driver can resume. The file is an .npz without pickles."""

import dataclasses
import hashlib
import time
import typing
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from stac_hsi_ae import __version__, storage
from stac_hsi_ae.errors import HsiAeError, RemoteError
from stac_hsi_ae.model.descent import OptimizerState
from stac_hsi_ae.model.lbfgs import Iterate
from stac_hsi_ae.model.options import TrainingOptions
from stac_hsi_ae.model.sampling import DriverSample
from stac_hsi_ae.pixels.bands import BandStatistics

INTERVAL_SECONDS = 2.0  # the least time between two saves, so that quick iterations do not wait for the disk


class Checkpoint:
    """The checkpoint file of one run, at a path or URL. A file that belongs to anything else is refused."""

    def __init__(self, href: storage.Href) -> None:
        self._href = href
        self._run_id = ""
        self._last_saved = time.monotonic()
        self._holds_this_run = False

    def resume(
        self, options: TrainingOptions, statistics: BandStatistics, sample: DriverSample
    ) -> OptimizerState | None:
        """Begin the run with these options and pixels, and give its saved state if there is one."""
        self._run_id = _run_id(options, statistics, sample)
        self._last_saved = time.monotonic()
        if not storage.exists(self._href):
            return None
        name = storage.redact(self._href)
        try:
            with storage.open_binary(self._href) as file, np.lib.npyio.NpzFile(file) as arrays:
                if arrays["run"] == self._run_id:
                    state = _rebuild("state", OptimizerState, arrays)
                    self._holds_this_run = True
                    return state
        except RemoteError:
            raise
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            raise HsiAeError(f"{name} is not a training checkpoint; name another file") from error
        raise HsiAeError(
            f"{name} is the checkpoint of a run with other pixels or options; "
            "repeat that run to finish it, or delete the file"
        )

    def save(self, state: OptimizerState) -> None:
        """Write the checkpoint, at most once every ``INTERVAL_SECONDS``."""
        if time.monotonic() - self._last_saved < INTERVAL_SECONDS:
            return
        with storage.staged(self._href, overwrite=self._holds_this_run) as path, open(path, "wb") as file:
            np.savez(file, run=self._run_id, **dict(_flatten("state", state)))  # type: ignore[arg-type]
        self._holds_this_run = True
        self._last_saved = time.monotonic()

    def remove(self) -> None:
        """Delete the file, if this run has read or written it."""
        if self._holds_this_run:
            storage.remove(self._href)


@contextmanager
def checkpointing(href: storage.Href | None) -> Iterator[Checkpoint | None]:
    """Yield the checkpoint at ``href``, if there is an href, and remove its file once the block has succeeded."""
    if not href:
        yield None
        return
    checkpoint = Checkpoint(href)
    yield checkpoint
    checkpoint.remove()


def _run_id(options: TrainingOptions, statistics: BandStatistics, sample: DriverSample) -> str:
    """Hash what must be the same for a run to go on from another's state."""
    digest = hashlib.sha256(repr((__version__, options, statistics.n_pixels)).encode())
    for array in (statistics.counts, statistics.low, statistics.high, sample.train.values):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _flatten(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Turn nested dataclasses into arrays with dotted names. None is left out."""
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _flatten(f"{name}.{field.name}", getattr(value, field.name))
    elif value is not None:
        yield name, np.asarray(value)


def _rebuild(name: str, annotation: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undo ``_flatten`` for a value of the annotated type."""
    if annotation == Iterate | None:
        return _rebuild(name, Iterate, arrays) if f"{name}.value" in arrays else None
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        fields = dataclasses.fields(annotation)
        values = {field.name: _rebuild(f"{name}.{field.name}", field.type, arrays) for field in fields}
        return annotation(**values)
    if typing.get_origin(annotation) is tuple:
        return tuple(arrays[name])
    return arrays[name] if annotation is np.ndarray else arrays[name].tolist()
