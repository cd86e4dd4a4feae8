"""From whatever a user names as a model to a Model, and whether it suits a scene."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stac_hsi_ae import storage
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.portable import MAX_MODEL_BYTES, Model

if TYPE_CHECKING:
    from stac_hsi_ae.model.autoencoder import SparkAutoencoder

_MLFLOW_SCHEMES = ("runs:/", "models:/", "mlflow-artifacts:/", "file:/", "dbfs:/")


def load_model(model: str | os.PathLike[str]) -> "SparkAutoencoder":
    """A transformer of pixels as stored, dead bands included, from a saved model or an MLflow model URI.

    Only arrays and JSON are read: no code of the model is run.
    """
    from stac_hsi_ae.model.autoencoder import SparkAutoencoder

    return SparkAutoencoder.from_model(as_model(model))


def as_model(model: Any) -> Model:
    """The Model in a fitted estimator or Pipeline, a result of ``train``, a file or an MLflow model."""
    if isinstance(held := getattr(model, "model", model), Model):
        return held
    if not isinstance(model, str | os.PathLike):
        from stac_hsi_ae.model.pipelines import fold

        return fold(model)
    href = os.fspath(model)
    if href.startswith(_MLFLOW_SCHEMES):
        return _from_mlflow(href)
    return _from_folder(Path(href), href) if os.path.isdir(href) else _from_file(href, href)


def _from_file(href: str, name: str) -> Model:
    name = storage.redact(name)
    try:
        if storage.size(href) > MAX_MODEL_BYTES:
            raise HsiAeError(f"{name} is larger than the limit for a model, {MAX_MODEL_BYTES:,} bytes")
        return Model.from_bytes(storage.read_bytes(href))
    except FileNotFoundError:
        raise HsiAeError(f"there is no model at {name}") from None
    except DamagedError as error:
        raise DamagedError(f"{name}: {error}") from None


def _from_folder(folder: Path, name: str) -> Model:
    files = sorted(folder.rglob("*.npz")) if (folder / "MLmodel").is_file() else []
    if len(files) != 1:
        raise HsiAeError(f"{name} is not an MLflow model logged by stac-hsi-ae; name one, or a model's file")
    return _from_file(str(files[0]), name)


def _from_mlflow(uri: str) -> Model:
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
        try:
            path = download_artifacts(uri, dst_path=folder)
        except MlflowException as error:
            raise HsiAeError(storage.redact(f"MLflow cannot fetch {uri}: {error.message}")) from None
        return _from_folder(Path(path), uri) if os.path.isdir(path) else _from_file(path, uri)
