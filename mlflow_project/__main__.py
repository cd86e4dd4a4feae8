"""``python -m mlflow_project ENTRY --name value ...``, the form in which MLflow passes parameters."""

import inspect
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

import mlflow

from mlflow_project import jobs, scaling
from stac_hsi_ae.cli.options import count_or_share
from stac_hsi_ae.errors import HsiAeError

ENTRIES: dict[str, Callable[..., None]] = {
    "main": jobs.main,
    "train": jobs.train,
    "encode": jobs.encode,
    "scaling": scaling.run,
}


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(text)
    return text.lower() == "true"


def _list_of(convert: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    """Make a parser of values that are separated by commas or spaces."""
    return lambda text: [convert(part) for part in text.replace(",", " ").split()]


def _scaling(text: str) -> str | list[float] | None:
    """Parse "noise", "none", or each band's noise."""
    if text.lower() == "none":
        return None
    return "noise" if text.lower() == "noise" else _list_of(float)(text)


# Every other parameter stays text.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "bbox": _list_of(float),
    "codes_only": _boolean,
    "components": count_or_share,
    "hidden": int,
    "keep_exact": _boolean,
    "lossless": _boolean,
    "max_error": _list_of(float),
    "max_items": int,
    "max_iter": int,
    "noise": float,
    "overwrite": _boolean,
    "random_state": int,
    "recipes": _list_of(str),
    "repeats": int,
    "rmse": float,
    "scaling": _scaling,
    "shares": _list_of(float),
    "tol": float,
    "train_share": float,
    "warmup_steps": int,
    "weight_decay": float,
    "worker_cores": int,
    "workers": _list_of(int),
}


def _parameters_of(entry: str) -> set[str]:
    if entry == "scaling":
        return set(inspect.signature(scaling.run).parameters)
    return jobs.parameters_of(entry)


def parse(entry: str, arguments: list[str]) -> dict[str, Any]:
    """Turn pairs of a flag and its text into an entry point's keyword arguments. Empty text means not set."""
    known = _parameters_of(entry)
    parameters = {}
    for flag, text in zip(arguments[::2], arguments[1::2], strict=True):
        name = flag.removeprefix("--").replace("-", "_")
        if name not in known:
            raise HsiAeError(f"{entry} has no parameter {name}; it takes {', '.join(sorted(known))}")
        if not text:
            continue
        try:
            parameters[name] = _PARSERS.get(name, str)(text)
        except ValueError:
            raise HsiAeError(f"{text!r} is not a value for {name}") from None
    return parameters


def run(entry: str, *arguments: str) -> None:
    """Run an entry point inside the run that MLflow made for it, and exit with one line on a refusal."""
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    try:
        with mlflow.start_run():
            ENTRIES[entry](**parse(entry, list(arguments)))
    except (HsiAeError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    run(*sys.argv[1:])
