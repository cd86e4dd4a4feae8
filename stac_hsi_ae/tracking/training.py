"""Logging the record of a training run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stac_hsi_ae.tracking.run import active_run, log_values

if TYPE_CHECKING:
    from stac_hsi_ae.model.training import TrainResult
    from stac_hsi_ae.scene.base import Scene

# Each attribute NAME_curve of a TrainResult is logged by iteration, as NAME unless it is renamed here.
_CURVE_SUFFIX = "_curve"
_RENAMED_CURVES = {"test": "test_loss"}


def log_fit(result: "TrainResult") -> None:
    """Log a training's options, errors and times to the active run.

    The metrics are ``train_mse``, ``test_mse``, ``pca_mse`` and ``iterations``, ``loss`` and ``test_loss``
    by iteration, like any further curve of the result, and ``PHASE_seconds`` for each phase.

    Parameters
    ----------
    result : TrainResult
        What ``train`` returned, or the ``result_`` of a fitted ``SparkAutoencoder``.

    Raises
    ------
    HsiAeError
        If no run is active.

    Examples
    --------
    With an MLflow store to log to::

        with mlflow.start_run():
            result = train("scene.tif", components=8)
            tracking.log_fit(result)
    """
    metrics: dict[str, float | Sequence[float]] = {
        "train_mse": result.train_mse,
        "test_mse": result.test_mse,
        "pca_mse": result.pca_mse,
        "iterations": result.n_iter,
    }
    for attribute, curve in vars(result).items():
        if attribute.endswith(_CURVE_SUFFIX) and curve is not None:
            name = attribute.removesuffix(_CURVE_SUFFIX)
            metrics[_RENAMED_CURVES.get(name, name)] = list(curve)
    metrics |= {f"{phase}_seconds": seconds for phase, seconds in result.timings.items()}
    log_values(result.parameters | {"pixels": result.n_pixels, "bands": result.model.n_bands}, metrics)


def log_plots(result: "TrainResult", scene: "Scene") -> None:
    """Log ``plots/loss.png`` and ``plots/spectra.png`` to the active run.

    Parameters
    ----------
    result : TrainResult
        The training whose loss curves and model to show.
    scene : Scene
        A scene with the model's bands. Some of its pixels are drawn with their reconstructions.

    Raises
    ------
    HsiAeError
        If no run is active.
    """
    client, run = active_run()
    from stac_hsi_ae.tracking.plots import loss_figure, spectra_figure

    client.log_figure(run.info.run_id, loss_figure(result), "plots/loss.png")
    client.log_figure(run.info.run_id, spectra_figure(result.model, scene), "plots/spectra.png")
