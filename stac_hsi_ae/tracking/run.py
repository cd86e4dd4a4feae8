"""Finding the active MLflow run, and logging parameters, metrics and files to it."""

import os
import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_LOGGED_AS_EMPTY = "''"  # how `mlflow run` records an empty parameter


def is_tracking() -> bool:
    """Tell whether an MLflow run is active, without importing MLflow.

    Returns
    -------
    bool
        True inside ``with mlflow.start_run():``.
    """
    # A run can only be active in a process that has imported MLflow.
    return "mlflow" in sys.modules and sys.modules["mlflow"].active_run() is not None


def active_run() -> "tuple[MlflowClient, Run]":
    """Give a client and the present state of the active run, or refuse if there is none."""
    if not is_tracking():
        raise HsiAeError("there is no active MLflow run; call this inside `with mlflow.start_run():`")
    import mlflow

    client = mlflow.MlflowClient()
    return client, client.get_run(mlflow.active_run().info.run_id)  # type: ignore[union-attr]


def log_values(params: Mapping[str, object], metrics: Mapping[str, float | Sequence[float]]) -> None:
    """Log parameters and metrics to the active run, in one batch.

    Characters that MLflow refuses in a name become underscores.

    Parameters
    ----------
    params : mapping of str to object
        They are logged as text, without the credentials of URLs. One that the run has already is left
        alone, since ``mlflow run`` logs its parameters first and MLflow refuses other text for the same
        value. One that it logged as empty gets its value under ``NAME_used``.
    metrics : mapping of str to float or sequence of float
        A sequence is logged as one value for each step.

    Raises
    ------
    HsiAeError
        If no run is active.
    """
    client, run = active_run()
    from mlflow.entities import Metric, Param

    logged = run.data.params
    new_params = {}
    for name, value in params.items():
        key = _valid_key(name)
        if logged.get(key) == _LOGGED_AS_EMPTY:
            key = f"{key}_used"
        if key not in logged:
            new_params[key] = Param(key, storage.redact(value))

    now_ms = int(time.time() * 1000)
    points = []
    for name, values in metrics.items():
        series = values if isinstance(values, Sequence) else [values]
        points += [Metric(_valid_key(name), float(value), now_ms, step) for step, value in enumerate(series)]
    client.log_batch(run.info.run_id, params=list(new_params.values()), metrics=points)


def log_result(
    name: str,
    params: Mapping[str, object] | None = None,
    metrics: Mapping[str, float] | None = None,
    artifacts: Iterable[str | os.PathLike[str]] = (),
) -> None:
    """Log the results of one step of an analysis. Without an active run this does nothing.

    Parameters
    ----------
    name : str
        The step's name. Its second result in a run is logged as ``NAME-2``, and so on.
    params : mapping of str to object, optional
        Its settings, logged under the keys ``NAME.KEY``.
    metrics : mapping of str to float, optional
        Its scores, logged likewise.
    artifacts : iterable of str or path-like, optional
        Its files or folders, logged under ``NAME/``. Those at a URL stay where they are.
    """
    if not is_tracking():
        return
    client, run = active_run()
    counter = f"stac_hsi_ae.{name}.count"
    count = int(run.data.tags.get(counter, 0)) + 1
    client.set_tag(run.info.run_id, counter, count)
    prefix = name if count == 1 else f"{name}-{count}"
    log_values(
        {f"{prefix}.{key}": value for key, value in (params or {}).items()},
        {f"{prefix}.{key}": value for key, value in (metrics or {}).items()},
    )
    for path in artifacts:
        if not storage.is_remote(path):
            client.log_artifact(run.info.run_id, os.fspath(path), prefix)


def _valid_key(name: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", name)
