"""Getting a Model from whatever a user names as one."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.origins import origin_of
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.portable import MAX_MODEL_BYTES, Model
from stac_hsi_ae.model.training import TrainResult

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from stac_hsi_ae.model.autoencoder import SparkAutoencoder

# A fitted estimator, Pipeline or search, a result of `train`, a saved model, or an MLflow model's URI or folder.
ModelSource: TypeAlias = "Model | TrainResult | BaseEstimator | str | os.PathLike[str]"

_MLFLOW_SCHEMES = ("runs:/", "models:/", "mlflow-artifacts:/", "file:/", "dbfs:/")


def load_model(model: str | os.PathLike[str]) -> "SparkAutoencoder":
    """Load a saved model or an MLflow model as a fitted transformer.

    Only arrays and JSON are read, so no code of the model is run.

    Parameters
    ----------
    model : str or path-like
        The path or URL of a file that ``train`` or ``save`` wrote, the folder of an MLflow model that
        ``tracking.log_model`` logged, or its URI, such as ``"runs:/RUN_ID/model"``.

    Returns
    -------
    SparkAutoencoder
        A transformer of pixels as stored, dead bands included. It has no record of its training, so it
        lacks attributes such as ``test_mse_`` and cannot be warm-started.

    Raises
    ------
    HsiAeError
        If there is no such model, or it is too large or of a later format.
    DamagedError
        If the file is damaged or is not a model.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import SparkAutoencoder, load_model
    >>> pixels = np.random.default_rng(0).random((500, 12))
    >>> SparkAutoencoder(3, max_iter=2).fit(pixels).save("model.npz")
    >>> load_model("model.npz").transform(pixels).shape
    (500, 3)
    """
    from stac_hsi_ae.model.autoencoder import SparkAutoencoder

    return SparkAutoencoder.from_model(as_model(model))


def as_model(model: ModelSource) -> Model:
    """Get the Model out of a fitted estimator or Pipeline, a result of ``train``, a file or an MLflow model."""
    if isinstance(model, Model):
        return model
    if isinstance(model, TrainResult):
        return model.model
    if not isinstance(model, str | os.PathLike):
        from stac_hsi_ae.model.pipelines import fold_estimator

        return fold_estimator(model)
    href = os.fspath(model)
    if href.startswith(_MLFLOW_SCHEMES):
        return _from_mlflow(href)
    return _from_href(href, name=href)


def _from_href(href: str, name: str) -> Model:
    """Read a model's file or the folder of an MLflow model, which messages call ``name``."""
    origin = origin_of(name, href)
    name = storage.redact(name)
    if os.path.isdir(href):
        href = _weights_in(Path(href), name)
    try:
        if storage.stat(href).size > MAX_MODEL_BYTES:
            raise HsiAeError(f"{name} is larger than the limit for a model, {MAX_MODEL_BYTES:,} bytes")
        model = Model.from_bytes(storage.read_bytes(href))
    except FileNotFoundError:
        raise HsiAeError(f"there is no model at {name}") from None
    except DamagedError as error:
        raise DamagedError(f"{name}: {error}") from None
    model.origin.update(origin)
    return model


def _weights_in(folder: Path, name: str) -> str:
    files = list(folder.rglob("*.npz")) if (folder / "MLmodel").is_file() else []
    if len(files) != 1:
        raise HsiAeError(f"{name} is not an MLflow model logged by stac-hsi-ae; name one, or a model's file")
    return str(files[0])


def _from_mlflow(uri: str) -> Model:
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
        try:
            path = download_artifacts(uri, dst_path=folder)
        except MlflowException as error:
            raise HsiAeError(storage.redact(f"MLflow cannot fetch {uri}: {error.message}")) from None
        return _from_href(path, name=uri)
