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


def _switch(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


def _numbers(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [kind(part) for part in text.replace(",", " ").split()]


# Every other parameter stays text.
_TYPES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("max_iter", "hidden", "warmup_steps", "random_state", "max_items"), int),
    **dict.fromkeys(("repeats", "worker_cores"), int),
    **dict.fromkeys(("rmse", "train_share", "weight_decay", "tol"), float),
    **dict.fromkeys(("lossless", "codes_only", "overwrite"), _switch),
    **dict.fromkeys(("max_error", "bbox", "shares"), _numbers(float)),
    "workers": _numbers(int),
    "recipes": _numbers(str),
    "components": count_or_share,
}


def parse(entry: str, arguments: list[str]) -> dict[str, Any]:
    known = (
        jobs.parameters_of(entry) if entry != "scaling" else set(inspect.signature(scaling.run).parameters)
    )
    parameters = {}
    for flag, text in zip(arguments[::2], arguments[1::2], strict=True):
        name = flag.removeprefix("--").replace("-", "_")
        if name not in known:
            raise HsiAeError(f"{entry} has no parameter {name}; it takes {', '.join(sorted(known))}")
        try:
            if text:
                parameters[name] = _TYPES.get(name, str)(text)
        except ValueError:
            raise HsiAeError(f"{text!r} is not a value for {name}") from None
    return parameters


def run(entry: str, *arguments: str) -> None:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    try:
        with mlflow.start_run():
            ENTRIES[entry](**parse(entry, list(arguments)))
    except (HsiAeError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    run(*sys.argv[1:])
