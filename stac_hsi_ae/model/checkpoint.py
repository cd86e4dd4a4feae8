"""Saves a run between iterations, so that a killed driver resumes. The file is an .npz without pickles."""

import dataclasses
import hashlib
import time
import typing
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stac_hsi_ae import __version__
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.descent import OptimizerState
from stac_hsi_ae.model.lbfgs import Iterate
from stac_hsi_ae.model.sampling import Sample
from stac_hsi_ae.model.settings import Options
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.storage import staged

INTERVAL_SECONDS = 2.0


class Checkpoint:
    """The file at ``path``, for the run with these options and pixels and for no other."""

    def __init__(self, path: Path, options: Options, survey: BandStatistics, sample: Sample) -> None:
        self.path = path
        digest = hashlib.sha256(repr((__version__, options, survey.n_pixels)).encode())
        for array in (survey.counts, survey.low, survey.high, sample.train.values):
            digest.update(np.ascontiguousarray(array).data)
        self._run = digest.hexdigest()
        self._saved = time.monotonic()

    def save(self, course: OptimizerState) -> None:
        """Unless the last save, or the start, was only a moment ago."""
        if time.monotonic() - self._saved < INTERVAL_SECONDS:
            return
        self._saved = time.monotonic()
        with staged(self.path, overwrite=True) as temporary, open(temporary, "wb") as file:
            np.savez(file, allow_pickle=False, run=self._run, **dict(_flatten("course", course)))

    def load(self) -> OptimizerState | None:
        if not self.path.exists():
            return None
        try:
            with np.lib.npyio.NpzFile(self.path.open("rb"), own_fid=True) as arrays:
                if arrays["run"] == self._run:
                    return _rebuild("course", OptimizerState, arrays)
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            raise HsiAeError(f"{self.path} is not a training checkpoint; name another file") from error
        raise HsiAeError(
            f"{self.path} is the checkpoint of a run with other pixels or options; "
            "repeat that run to finish it, or delete the file"
        )


def _flatten(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _flatten(f"{name}.{field.name}", getattr(value, field.name))
    elif value is not None:
        yield name, np.asarray(value)


def _rebuild(name: str, kind: Any, arrays: Any) -> Any:
    if kind == Iterate | None:
        return _rebuild(name, Iterate, arrays) if f"{name}.value" in arrays else None
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        return kind(**{field.name: _rebuild(f"{name}.{field.name}", field.type, arrays) for field in fields})
    if typing.get_origin(kind) is tuple:
        return tuple(arrays[name])
    return arrays[name] if kind is np.ndarray else arrays[name].tolist()
