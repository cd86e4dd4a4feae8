"""The pyfunc of a logged model. MLflow copies this file into the model and runs it on loading."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Autoencoder(PythonModel):
    """Turns pixels as stored into codes or, with ``params={"mode": "decode"}``, codes into pixels."""

    def load_context(self, context: Any) -> None:
        """Read the weights, with the installed package or, where there is none, the model's own modules."""
        package = context.artifacts["package"]
        sys.path.append(package)
        try:
            from stac_hsi_ae.model.portable import Model
        finally:
            sys.path.remove(package)
        self._model = Model.from_bytes(Path(context.artifacts["weights"]).read_bytes())

    def predict(
        self, context: Any, model_input: np.ndarray, params: dict[str, Any] | None = None
    ) -> np.ndarray:
        """Encode or decode the rows of ``model_input``."""
        mode = (params or {}).get("mode", "encode")
        if mode not in ("encode", "decode"):
            raise ValueError(f"mode is 'encode' or 'decode', not {mode!r}")
        rows = np.asarray(model_input)
        return self._model.transform(rows) if mode == "encode" else self._model.inverse_transform(rows)


set_model(Autoencoder())
