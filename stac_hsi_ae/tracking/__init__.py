"""Logging to the active MLflow run. Importing this package imports neither MLflow nor matplotlib."""

from stac_hsi_ae.tracking.inputs import log_inputs
from stac_hsi_ae.tracking.models import log_model
from stac_hsi_ae.tracking.products import log_product
from stac_hsi_ae.tracking.run import is_tracking, log_result, log_values
from stac_hsi_ae.tracking.training import log_fit, log_plots

__all__ = [
    "is_tracking",
    "log_fit",
    "log_inputs",
    "log_model",
    "log_plots",
    "log_product",
    "log_result",
    "log_values",
]
