"""Logging to the active MLflow run. Importing this module imports neither MLflow nor matplotlib."""

import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import read_document
from stac_hsi_ae.errors import HsiAeError

if TYPE_CHECKING:
    from stac_hsi_ae.model.portable import Model
    from stac_hsi_ae.model.training import TrainResult
    from stac_hsi_ae.scene.base import Scene

_PACKAGE = Path(__file__).parents[1]
MOST_INPUTS = 100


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

    Without an active run this does nothing. A step's second result in a run is logged as ``name-2``.
    """
    if not is_tracking():
        return
    client, run = _active()
    counter = f"stac_hsi_ae.{name}.count"
    count = int(run.data.tags.get(counter, 0)) + 1
    client.set_tag(run.info.run_id, counter, count)
    name = name if count == 1 else f"{name}-{count}"
    log_values(
        {f"{name}.{key}": value for key, value in (params or {}).items()},
        {f"{name}.{key}": value for key, value in (metrics or {}).items()},
    )
    for path in artifacts:
        client.log_artifact(run.info.run_id, str(path), name)


def log_values(params: Mapping[str, Any], metrics: Mapping[str, float | Sequence[float]]) -> None:
    """In one batch, with a list as one value a step. Parameters that the run has already are left alone.

    ``mlflow run`` logs its parameters first, as text, and other text for the same value would be refused.
    One that it logged as empty gets its value under ``NAME_used``.
    """
    from mlflow.entities import Metric, Param

    client, run = _active()
    now = int(time.time() * 1000)
    named = {_key(name): storage.redact(value) for name, value in params.items()}
    named = {
        f"{name}_used" if run.data.params.get(name) == "''" else name: text for name, text in named.items()
    }
    client.log_batch(
        run.info.run_id,
        params=[Param(name, text) for name, text in named.items() if name not in run.data.params],
        metrics=[
            Metric(_key(name), float(value), now, step)
            for name, values in metrics.items()
            for step, value in enumerate(values if isinstance(values, Sequence) else [values])
        ],
    )


def log_fit(fit: "TrainResult") -> None:
    """The settings, the errors, the loss by iteration and the time of each phase."""
    metrics: dict[str, Any] = {f"{phase}_seconds": seconds for phase, seconds in fit.timings.items()}
    metrics |= {"train_mse": fit.train_mse, "test_mse": fit.test_mse, "pca_mse": fit.pca_mse}
    metrics |= {"loss": fit.loss_curve, "test_loss": fit.test_curve, "iterations": fit.n_iter}
    log_values(fit.parameters | {"pixels": fit.n_pixels, "bands": fit.model.n_bands}, metrics)


def log_plots(fit: "TrainResult", scene: "Scene") -> None:
    """``loss.png``, and ``spectra.png`` with some of the scene's pixels beside their reconstructions."""
    from stac_hsi_ae.tracking.plots import loss_figure, spectra_figure

    client, run = _active()
    client.log_figure(run.info.run_id, loss_figure(fit), "plots/loss.png")
    client.log_figure(run.info.run_id, spectra_figure(fit.model, scene), "plots/spectra.png")


def log_inputs(scenes: Sequence["Scene"], context: str) -> None:
    """The first hundred scenes, as the run's datasets."""
    from mlflow.entities import Dataset, DatasetInput, InputTag

    client, run = _active()
    inputs = []
    for scene in scenes[:MOST_INPUTS]:
        href = storage.redact(scene.href or scene.name)
        kind = "s3" if href.startswith("s3:") else "http" if storage.is_remote(href) else "local"
        dataset = Dataset(
            name=scene.name,
            digest=scene.fingerprint()[:16],
            source_type=kind,
            source=json.dumps({"url" if kind == "http" else "uri": href}),
            profile=json.dumps({"shape": scene.shape, "data_type": scene.meta.dtype.name}),
        )
        inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", context)]))
    client.log_inputs(run.info.run_id, inputs)


def log_model(model: "Model", name: str = "model") -> str:
    """Log the weights as a pyfunc model that needs only NumPy and MLflow, and give its URI."""
    import mlflow.pyfunc
    import numpy as np
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec

    _active()
    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
        weights = Path(folder, "weights.npz")
        weights.write_bytes(model.to_bytes())
        shutil.copytree(_PACKAGE, Path(folder, _PACKAGE.name), ignore=shutil.ignore_patterns("__pycache__"))
        package = shutil.make_archive(os.path.join(folder, "package"), "zip", folder, _PACKAGE.name)
        logged = mlflow.pyfunc.log_model(
            name=name,
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"weights": str(weights), "package": package},
            # A schema of the input would refuse every data type but one.
            signature=ModelSignature(params=ParamSchema([ParamSpec("mode", "string", "encode")])),
            input_example=np.nan_to_num(model.fill)[None],
            pip_requirements=[f"{library}=={version(library)}" for library in ("mlflow", "numpy")],
        )
    return logged.model_uri


def log_product(result: Any) -> None:
    """The size and error of what ``encode`` returned, and its files, if local, under ``product/``."""
    client, run = _active()
    scenes = [scene.fields for scene in result.scenes if scene.item]
    if not scenes:
        return
    files = {result.collection}
    sizes: dict[str, int] = {}
    for item in map(read_document, result.items):
        files |= {item.href, *map(item.asset_href, item.assets)}
        sizes |= {
            item.asset_href(key): item.assets[key]["file:size"] for key in ("codes", "residual", "model")
        }
    raw, stored = sum(scene["source_size"] for scene in scenes), sum(sizes.values())
    metrics = {"source_bytes": raw, "product_bytes": stored, "ratio": raw / stored, "scenes": len(scenes)}
    metrics |= {
        name: max(scene[name] for scene in scenes) for name in ("measured_max_error", "measured_rmse")
    }
    log_values({"mode": scenes[0]["mode"]}, metrics)
    if not storage.is_remote(result.collection):
        for file in sorted(files):
            folder = Path(file).parent.relative_to(Path(result.collection).parent)
            client.log_artifact(run.info.run_id, file, ("product" / folder).as_posix())


def _active() -> tuple[Any, Any]:
    if not is_tracking():
        raise HsiAeError("there is no active MLflow run; call this inside `with mlflow.start_run():`")
    import mlflow

    client = mlflow.MlflowClient()
    return client, client.get_run(mlflow.active_run().info.run_id)  # type: ignore[union-attr]


def _key(name: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", name)
