"""Recording in new Items the MLflow run that encodes them, and their model's URI."""

import os
from functools import cache
from typing import TYPE_CHECKING

from stac_hsi_ae.catalog.collection import MODEL_ID
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.origins import ID, RUN, model_origin, stated_origin
from stac_hsi_ae.tracking.models import DIGEST_TAG, digest_of, log_model
from stac_hsi_ae.tracking.run import active_run, is_tracking

if TYPE_CHECKING:
    from stac_hsi_ae.model.portable import Model


class Lineage:
    """What one call of ``encode`` knows of MLflow. It imports MLflow only if a run is active.

    Parameters
    ----------
    given : Model or None
        The user's model, which may have come from MLflow.
    collection : dict
        The archive's Collection, which states the origins of the models that may be reused.
    """

    def __init__(self, given: "Model | None", collection: Json) -> None:
        self._collection = collection
        self._digest_of = cache(digest_of)
        # `mlflow run` names its run to a program that starts none itself.
        self._run_id = active_run()[1].info.run_id if is_tracking() else os.environ.get("MLFLOW_RUN_ID", "")
        self._origins_by_digest = {digest_of(given): given.origin} if given and given.origin else {}

    def record(self, item: Json, model: "Model") -> None:
        """Add the run and the origin of its model to an Item's properties, as far as they exist."""
        properties, digest = item["properties"], self._digest_of(model)
        if digest not in self._origins_by_digest:
            self._origins_by_digest[digest] = self._find_origin(model, properties[MODEL_ID])
        if ID.fullmatch(self._run_id):
            properties[RUN] = self._run_id
        properties |= self._origins_by_digest[digest]

    def _find_origin(self, model: "Model", model_id: str) -> Json:
        """Find a model among those of the run's experiment, or log it. Without a run, ask the Collection."""
        if not is_tracking():
            return stated_origin(self._collection.get("assets", {}).get(f"encoder-{model_id}", {}))
        client, run = active_run()
        has_weights = f"tags.`{DIGEST_TAG}` = '{digest_of(model)}'"
        # The latest comes first. MLflow 3.9 finds nothing if the status is part of the filter.
        for found in client.search_logged_models([run.info.experiment_id], has_weights):
            if found.status == "READY":
                return model_origin(found.model_uri, found.source_run_id)
        return model_origin(log_model(model, f"model-{model_id}"), run.info.run_id)
