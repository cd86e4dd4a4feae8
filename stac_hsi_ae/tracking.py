"""Logging to the active MLflow run. Without one, nothing is logged and MLflow is not imported."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def is_tracking() -> bool:
    # A run can only be active in a process that has imported MLflow.
    return "mlflow" in sys.modules and sys.modules["mlflow"].active_run() is not None


def log_result(
    name: str,
    params: Mapping[str, Any] | None = None,
    metrics: Mapping[str, float] | None = None,
    artifacts: Iterable[str | Path] = (),
) -> None:
    """Log one step's results under keys ``name.key``, and its files or folders under ``name/``.

    A parameter cannot change within a run, so a step's second result is logged as ``name-2``.
    """
    if not is_tracking():
        return
    import re
    import time

    import mlflow
    from mlflow.entities import Metric, Param

    from stac_hsi_ae.storage import redact

    client = mlflow.MlflowClient()
    run_id = mlflow.active_run().info.run_id  # type: ignore[union-attr]
    counter = f"stac_hsi_ae.{name}.count"
    count = int(client.get_run(run_id).data.tags.get(counter, 0)) + 1
    client.set_tag(run_id, counter, count)
    name = name if count == 1 else f"{name}-{count}"

    def key(text: str) -> str:
        return re.sub(r"[^\w.\- ]", "_", f"{name}.{text}")

    now = int(time.time() * 1000)
    client.log_batch(
        run_id,
        params=[Param(key(text), redact(str(value))) for text, value in (params or {}).items()],
        metrics=[Metric(key(text), float(value), now, 0) for text, value in (metrics or {}).items()],
    )
    for path in artifacts:
        client.log_artifact(run_id, str(path), name)
