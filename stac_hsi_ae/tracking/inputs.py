"""Logging scenes as a run's datasets."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from stac_hsi_ae import storage
from stac_hsi_ae.tracking.run import active_run

if TYPE_CHECKING:
    from stac_hsi_ae.scene.base import Scene

MAX_INPUTS = 100  # each costs a fingerprint of its scene
_DIGEST_LENGTH = 16  # hexadecimal digits; MLflow allows 36


def log_inputs(scenes: "Sequence[Scene]", context: str) -> None:
    """Log scenes as the datasets of the active run, each with its shape and a digest.

    Parameters
    ----------
    scenes : sequence of Scene
        Only the first 100 are logged. Their URLs are logged without credentials.
    context : str
        What they are used for, such as ``"training"``.

    Raises
    ------
    HsiAeError
        If no run is active.
    """
    client, run = active_run()
    from mlflow.entities import Dataset, DatasetInput, InputTag

    inputs = []
    for scene in scenes[:MAX_INPUTS]:
        source_type, source = _dataset_source(storage.redact(scene.href or scene.name))
        dataset = Dataset(
            name=scene.name,
            digest=scene.fingerprint()[:_DIGEST_LENGTH],
            source_type=source_type,
            source=json.dumps(source),
            profile=json.dumps({"shape": scene.shape, "data_type": scene.meta.dtype.name}),
        )
        inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", context)]))
    client.log_inputs(run.info.run_id, inputs)


def _dataset_source(href: str) -> tuple[str, dict[str, str]]:
    """Describe a place as MLflow's dataset sources do, which name their type after the URL's scheme."""
    source_type = urlsplit(href).scheme if storage.is_remote(href) else "local"
    if source_type in ("http", "https"):
        return "http", {"url": href}
    return source_type, {"uri": href}
