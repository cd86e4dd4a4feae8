"""The entry points main, train and encode. Their parameters are those of the package's functions."""

import inspect
import os
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

import stac_hsi_ae
from mlflow_project.indian_pines import indian_pines
from stac_hsi_ae import storage, tracking
from stac_hsi_ae.archive.outcomes import EncodeError, EncodeResult
from stac_hsi_ae.catalog.origins import REGISTERED_NAME
from stac_hsi_ae.catalog.search import SearchOptions
from stac_hsi_ae.cli.encode import print_result
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.model_preparation import LEAST_COMPONENTS
from stac_hsi_ae.product.units import band_scales
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.finding import FoundSource, find_sources
from stac_hsi_ae.sources.opening import open_scene
from stac_hsi_ae.sources.options import SourceOptions
from stac_hsi_ae.tracking.inputs import MAX_INPUTS

THREADS = "threads"  # the value of `master` that runs a job without Spark


def _named_parameters(function: Callable[..., Any]) -> set[str]:
    """List the parameters that a function names itself, which leaves out ``**options``."""
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD}


_SOURCE_OPTIONS = set(SourceOptions.__annotations__)
_SEARCH_OPTIONS = set(SearchOptions.__annotations__)
# A job keeps its model in the run, so `output` and `overwrite` always refer to the archive.
_TRAIN_OPTIONS = (_named_parameters(stac_hsi_ae.train) | _SOURCE_OPTIONS) - {"output", "overwrite"}
_ENCODE_OPTIONS = _named_parameters(stac_hsi_ae.encode) | _SOURCE_OPTIONS


def parameters_of(entry: str) -> set[str]:
    """List the parameters of the entry point main, train or encode."""
    options = {
        "main": _TRAIN_OPTIONS | (_ENCODE_OPTIONS - {"model"}),
        "train": _TRAIN_OPTIONS,
        "encode": _ENCODE_OPTIONS,
    }[entry]
    return (options | _SEARCH_OPTIONS | {"source", "register"}) - {"sources", "progress"}


def main(
    source: str | None = None, master: str | None = None, register: str | None = None, **options: Any
) -> None:
    """Train a model on the scenes, encode them with it, and log both."""
    request = Request(**_select(options, _named_parameters(Request)))  # refuses a bad bound before training
    _check_name(register)
    sources = _find_and_log_sources(source, options, "training")
    scene = _open(sources[0], options)
    rmse = None
    if request.rmse and options.get("recipe") != "paper" and not {"train_share", "scaling"} & set(options):
        # Training takes its target in stored units.
        rmse = request.in_stored_units(band_scales(scene)).rmse
    elif "components" not in options and "recipe" not in options:
        # Further codes cost more bytes than they save in the residual.
        options["components"] = min(LEAST_COMPONENTS, scene.shape[0])
    if request.mode not in ("rmse", "codes-only") and options.get("recipe") != "paper":
        # Under a bound the residual mends the error, so the codes are free to be good features.
        options.setdefault("scaling", "noise")
    with _engine(master):
        uri = _train(sources, options | {"rmse": rmse})
        if register:
            uri = _register(uri, register)
        _encode(sources, options | {"model": uri, "components": None})


def train(
    source: str | None = None, master: str | None = None, register: str | None = None, **options: Any
) -> None:
    """Train a model on the scenes and log it."""
    _check_name(register)
    sources = _find_and_log_sources(source, options, "training")
    with _engine(master):
        uri = _train(sources, options)
    if register:
        _register(uri, register)


def encode(
    source: str | None = None, master: str | None = None, register: str | None = None, **options: Any
) -> None:
    """Encode the scenes and log the products. Each of their models is registered as one version."""
    _check_name(register)
    sources = _find_and_log_sources(source, options, "encoding")
    with _engine(master):
        result = _encode(sources, options)
    if register:
        uris = dict.fromkeys(filter(None, (scene.fields.get("mlflow_model") for scene in result.scenes)))
        if not uris:
            raise HsiAeError("no product names an MLflow model to register; `overwrite` encodes them again")
        for uri in uris:
            _register(uri, register)


def source_or_demo(source: str | None) -> str | Scene:
    """Give the source that the user named, or else the demo scene."""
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
    """Start one Spark session for the whole job. Training and encoding then find it active."""
    began = time.perf_counter()
    with open_engine(None if master == THREADS else master):
        tracking.log_values({}, {"engine_seconds": time.perf_counter() - began})
        yield


def _select(options: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in names}


def _open(source: FoundSource, options: dict[str, Any]) -> Scene:
    return open_scene(source, **_select(options, _SOURCE_OPTIONS))


def _find_and_log_sources(source: str | None, options: dict[str, Any], context: str) -> list[FoundSource]:
    """Search once for the whole job, and log the scenes as the run's inputs."""
    sources = find_sources(source_or_demo(source), **_select(options, _SEARCH_OPTIONS))
    scenes = []
    for found in sources[:MAX_INPUTS]:
        # The job itself reports a scene that cannot be opened.
        with suppress(HsiAeError, OSError):
            scenes.append(_open(found, options))
    tracking.log_inputs(scenes, context)
    return sources


def _train(sources: list[FoundSource], options: dict[str, Any]) -> str:
    """Train and log a model, and give its URI."""
    result = stac_hsi_ae.train(sources, **_select(options, _TRAIN_OPTIONS))
    tracking.log_fit(result)
    tracking.log_plots(result, _open(sources[0], options))
    uri = tracking.log_model(result.model)
    engine, seconds = result.parameters["engine"], result.timings["fit"]
    print(f"Trained {result.model.n_components} codes on {engine} in {seconds:.1f} s")
    print(f"  {result.summary}")
    print(f"  model: {uri}")
    return uri


def _check_name(register: str | None) -> None:
    if register and not REGISTERED_NAME.fullmatch(register):
        raise HsiAeError(f"`register` takes a name without any of / : @ ? # %, not {register!r}")


def _register(uri: str, name: str) -> str:
    """Register a logged model as the next version of a name, and give that version's URI."""
    try:
        version = mlflow.register_model(uri, name)
    except MlflowException as error:
        raise HsiAeError(storage.redact(f"MLflow cannot register {uri}: {error.message}")) from None
    registered = f"models:/{version.name}/{version.version}"
    print(f"Registered {registered}")
    return registered


def _encode(sources: list[FoundSource], options: dict[str, Any]) -> EncodeResult:
    options = _select(options, _ENCODE_OPTIONS - _SEARCH_OPTIONS)
    output = options.pop("output", None)
    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
        began = time.perf_counter()
        try:
            result = stac_hsi_ae.encode(sources, os.path.expanduser(output or f"{folder}/product"), **options)
        except EncodeError as error:
            result = error.result
        tracking.log_values({}, {"encode_seconds": time.perf_counter() - began})
        tracking.log_product(result)
    if output is None:
        # The temporary folder is gone, so the summary names the run's copy.
        logged = mlflow.get_artifact_uri("product")
        if storage.scheme_of(logged) == "file":
            logged = storage.path_of_file_url(logged)
        result.collection = f"{logged}/collection.json"
        for outcome in result.scenes:
            if outcome.item:
                outcome.item = f"{logged}/{outcome.id}/{outcome.id}.json"
    print_result(result, False, options.get("datetime"))
    return result.checked()
