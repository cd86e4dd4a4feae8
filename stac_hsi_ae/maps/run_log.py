"""Logging what an analysis wrote to the active MLflow run."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from stac_hsi_ae import storage, tracking


def log_to_run(
    command: str, settings: Mapping[str, object], metrics: Mapping[str, float], files: Iterable[storage.Href]
) -> None:
    """Log a command's settings, scores and output files, if a run is active.

    MLflow takes local files only, so those that were written to a URL are fetched for it.
    """
    if not tracking.is_tracking():
        return
    with ExitStack() as stack:
        paths = [stack.enter_context(storage.local_copy(file)) for file in files]
        tracking.log_result(command, settings, metrics, paths)
