"""Error-bounded compression of hyperspectral imagery into STAC Items."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that decoding never pays for scikit-learn, Spark or MLflow.
_HOMES = {
    "HsiAeError": "errors",
    "DamagedError": "errors",
    "SparkAutoencoder": "model.autoencoder",
    "SparkPCA": "model.pca",
    "open_scene": "workflows.sources",
    "load_model": "workflows.models",
    "pixel_dataframe": "workflows.pixels",
    "train": "workflows.train",
    "encode": "workflows.encode",
    "decode": "workflows.decode",
    "info": "workflows.info",
    "verify": "workflows.verify",
    "evaluate": "workflows.evaluate",
    "publish": "workflows.publish",
    "apply": "workflows.apply",
    "classify": "workflows.classify",
    "cluster": "workflows.cluster",
    "unmix": "workflows.unmix",
    "similar": "workflows.similar",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
