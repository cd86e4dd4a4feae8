"""The fields that say which MLflow run and model made a product.

They hold only ids, and URIs that are made of ids and names. Where the tracking store lies is never recorded,
since its address may hold a password or be a path on the user's machine.
"""

import os
import re
from pathlib import Path

from stac_hsi_ae.catalog.documents import PREFIX, Json

RUN = f"{PREFIX}mlflow_run"
MODEL_URI = f"{PREFIX}mlflow_model"
MODEL_RUN = f"{PREFIX}mlflow_model_run"
# What MLflow takes as the id of a run or a model.
ID = re.compile(r"[A-Za-z0-9][\w-]{0,255}", re.ASCII)
# The name of a registered model, without the characters that mean something else in a URI.
REGISTERED_NAME = re.compile(r"[^/:@?#%]+")

# The URIs that always mean the same model, unlike an alias or a stage, and that name no server or folder.
_LASTING_URI = re.compile(rf"runs:/{ID.pattern}/[\w./ -]+|models:/{REGISTERED_NAME.pattern}/\d+")
# A line of an MLmodel file. YAML quotes an id that would read as a number.
_ID_LINE = re.compile(rf"^(model_id|run_id): '?(?!null$)({ID.pattern})'?$", re.MULTILINE)


def origin_of(name: str, path: str) -> Json:
    """Give the fields for a model that the user called ``name`` and that was read from ``path``.

    There are none unless the name is an MLflow URI or the path is the folder of an MLflow model.
    """
    file = Path(path, "MLmodel")
    ids = (
        dict(_ID_LINE.findall(file.read_text("utf-8", "replace")))
        if os.path.isdir(path) and file.is_file()
        else {}
    )
    if _LASTING_URI.fullmatch(name):
        return model_origin(name, ids.get("run_id"))
    return model_origin(f"models:/{ids['model_id']}", ids.get("run_id")) if "model_id" in ids else {}


def model_origin(uri: str, run_id: str | None) -> Json:
    """Give the fields for a model's URI and for the run that logged it, if that is known."""
    return {MODEL_URI: uri, MODEL_RUN: run_id} if run_id else {MODEL_URI: uri}


def stated_origin(fields: Json) -> Json:
    """Pick the fields of the model's origin from an Item's properties or a Collection's asset."""
    return {key: fields[key] for key in (MODEL_URI, MODEL_RUN) if key in fields}
