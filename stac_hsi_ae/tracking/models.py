"""Logging a model that MLflow can load without this package."""

import hashlib
import tempfile
import warnings
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stac_hsi_ae.tracking.run import active_run

if TYPE_CHECKING:
    from stac_hsi_ae.model.portable import Model

_PACKAGE = Path(__file__).parents[1]
# The module that defines Model, and all that it imports. They need only NumPy.
_MODULES = ("model/portable.py", "model/imputation.py", "pixels/validity.py", "errors.py")
# The tag by which a logged model is found from its weights.
DIGEST_TAG = "stac_hsi_ae.sha256"


def log_model(model: "Model", name: str = "model") -> str:
    """Log a model to the active run, as a pyfunc that needs only NumPy and MLflow.

    The pyfunc turns pixels as stored, of shape (n_pixels, n_bands) and any numeric type, into codes. With
    ``params={"mode": "decode"}`` it turns codes into pixels. Its signature has rows of numbers as inputs and as
    outputs, and its metadata gives their widths as ``bands`` and ``components``.

    Parameters
    ----------
    model : Model
        The ``model`` of a ``TrainResult``, or the ``model_`` of a fitted estimator.
    name : str, default="model"
        The model's name in the run.

    Returns
    -------
    str
        Its URI, for ``mlflow.pyfunc.load_model``, ``mlflow.register_model``, ``load_model`` and ``encode``.

    Raises
    ------
    HsiAeError
        If no run is active.

    Examples
    --------
    With an MLflow store to log to::

        with mlflow.start_run():
            uri = tracking.log_model(train("scene.tif", components=8).model)
        codes = mlflow.pyfunc.load_model(uri).predict(pixels)
    """
    active_run()  # MLflow would start a run of its own
    import mlflow.pyfunc

    # MLflow advises a decorator that would refuse arrays, in a warning that no filter hides.
    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder, warnings.catch_warnings(record=True):
        weights, package = Path(folder, "weights.npz"), Path(folder, "package.zip")
        weights.write_bytes(model.to_bytes())
        _zip_modules(package)
        logged = mlflow.pyfunc.log_model(
            name=name,
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            # MLflow's own code_paths would come first on sys.path, and so hide an installed package.
            artifacts={"weights": str(weights), "package": str(package)},
            input_example=([np.nan_to_num(model.fill).tolist()], {"mode": "encode"}),
            metadata=shape_of(model),
            tags={DIGEST_TAG: digest_of(model)},
            pip_requirements=[f"{library}=={version(library)}" for library in ("mlflow", "numpy")],
        )
    return logged.model_uri


def shape_of(model: "Model") -> dict[str, int]:
    """Count a model's bands, codes and weights."""
    fields = [*vars(model.encoder).values(), *vars(model.decoder).values()]
    n_weights = sum(field.size for field in fields if isinstance(field, np.ndarray))
    return {"bands": model.n_bands, "components": model.n_components, "parameters": n_weights}


def digest_of(model: "Model") -> str:
    """Give the SHA-256 of a model's file, in hexadecimal."""
    return hashlib.sha256(model.to_bytes()).hexdigest()


def _zip_modules(path: Path) -> None:
    """Write the modules in packages whose ``__init__.py`` is empty, since the real ones import more."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for folder in sorted({Path(module).parent for module in _MODULES}):
            archive.writestr(Path(_PACKAGE.name, folder, "__init__.py").as_posix(), "")
        for module in _MODULES:
            archive.writestr(f"{_PACKAGE.name}/{module}", (_PACKAGE / module).read_bytes())
