"""The entry points main, train and encode. Their parameters are those of the package's functions."""

import inspect
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import mlflow

import stac_hsi_ae
from mlflow_project.indian_pines import indian_pines
from stac_hsi_ae import storage, tracking
from stac_hsi_ae.archive.outcomes import EncodeError
from stac_hsi_ae.cli.encode import print_result
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.shared_model import LEAST_COMPONENTS
from stac_hsi_ae.sources.opening import find_sources, open_scene

THREADS = "threads"


def parameters_of(entry: str) -> set[str]:
    training = set(inspect.signature(stac_hsi_ae.train).parameters) - {"output", "overwrite"}
    encoding = set(inspect.signature(stac_hsi_ae.encode).parameters)
    names = {"train": training, "encode": encoding, "main": training | encoding - {"model"}}[entry]
    return names - {"sources", "progress"} | {"source"}


def main(source: str | None = None, master: str | None = None, **options: Any) -> None:
    Request(**_taken_by(Request, options))  # refused now, and not after the training
    sources = _find(source, options, "training")
    if "components" not in options and "recipe" not in options:
        # Further codes cost more bytes than they save in the residual.
        bands = open_scene(sources[0], **_taken_by(open_scene, options)).shape[0]
        options["components"] = min(LEAST_COMPONENTS, bands)
    with _engine(master):
        model = _train(sources, options)
        _encode(sources, options | {"model": model, "components": None})


def train(source: str | None = None, master: str | None = None, **options: Any) -> None:
    sources = _find(source, options, "training")
    with _engine(master):
        _train(sources, options)


def encode(source: str | None = None, master: str | None = None, **options: Any) -> None:
    sources = _find(source, options, "encoding")
    with _engine(master):
        _encode(sources, options)


def source_or_demo(source: str | None) -> Any:
    if source is None:
        return indian_pines()
    source = os.path.expanduser(source)
    if not (storage.is_remote(source) or os.path.isabs(source) or os.path.exists(source)):
        raise HsiAeError(
            f"there is no {source} in {os.getcwd()}, where MLflow runs this; give an absolute path"
        )
    return source


@contextmanager
def _engine(master: str | None) -> Iterator[None]:
    """One Spark session for the whole job, which training and encoding find active."""
    began = time.perf_counter()
    with open_engine(None if master == THREADS else master):
        tracking.log_values({}, {"engine_seconds": time.perf_counter() - began})
        yield


def _taken_by(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in inspect.signature(function).parameters}


def _find(source: str | None, options: dict[str, Any], context: str) -> list[Any]:
    """Search once, and take the search's options out of ``options``."""
    search = {name: options.pop(name) for name in _taken_by(find_sources, options)}
    sources = find_sources(source_or_demo(source), **search)
    scenes = []
    for found in sources[: tracking.MOST_INPUTS]:
        # The job itself reports a scene that cannot be opened.
        with suppress(HsiAeError, OSError):
            scenes.append(open_scene(found, **_taken_by(open_scene, options)))
    tracking.log_inputs(scenes, context)
    return sources


def _train(sources: list[Any], options: dict[str, Any]) -> Model:
    fit = stac_hsi_ae.train(sources, **_taken_by(stac_hsi_ae.train, options) | {"output": None})
    tracking.log_fit(fit)
    tracking.log_plots(fit, open_scene(sources[0], **_taken_by(open_scene, options)))
    uri = tracking.log_model(fit.model)
    print(
        f"Trained {fit.model.n_components} codes on {fit.parameters['engine']} in {fit.timings['fit']:.1f} s"
        f"\n  held-out MSE {fit.test_mse:.6g}, against {fit.pca_mse:.6g} for PCA\n  model: {uri}"
    )
    return fit.model


def _encode(sources: list[Any], options: dict[str, Any]) -> None:
    options = _taken_by(stac_hsi_ae.encode, options)
    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
        output = options.pop("output", None)
        began = time.perf_counter()
        try:
            result = stac_hsi_ae.encode(sources, os.path.expanduser(output or f"{folder}/product"), **options)
        except EncodeError as error:
            result = error.result
        tracking.log_values({}, {"encode_seconds": time.perf_counter() - began})
        tracking.log_product(result)
    if output is None:
        logged = mlflow.get_artifact_uri("product").removeprefix("file://")
        result.collection = f"{logged}/collection.json"
        for scene in result.scenes:
            scene.item = scene.item and f"{logged}/{scene.id}/{scene.id}.json"
    print_result(result, False, options.get("datetime"))
    result.checked()
