"""The pyfunc of a logged model. MLflow copies this file into the model and runs it on loading."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Prediction:
    """Turns pixels as stored into codes or, with ``params={"mode": "decode"}``, codes into pixels.

    MLflow takes the signature from the annotations of ``predict``, since one that is written out would refuse
    every data type but one. A ``predict`` that a ``PythonModel`` defines itself is then given only lists. One
    that it inherits is given arrays and DataFrames too, and so this is a class of its own.
    """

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
        self, context: Any, model_input: list[list[float]], params: dict[str, Any] | None = None
    ) -> list[list[float]]:
        """Encode or decode the rows of ``model_input``. A list gives a list, and anything else an array."""
        mode = (params or {}).get("mode", "encode")
        if mode not in ("encode", "decode"):
            raise ValueError(f"mode is 'encode' or 'decode', not {mode!r}")
        rows = np.asarray(model_input)
        if rows.dtype == object:  # JSON with a null, or a DataFrame whose one column holds the rows
            rows = np.array(rows.tolist(), float).reshape(len(rows), -1)
        result = self._model.transform(rows) if mode == "encode" else self._model.inverse_transform(rows)
        return result.tolist() if isinstance(model_input, list) else result


class Autoencoder(Prediction, PythonModel):
    """The model that MLflow loads."""


set_model(Autoencoder())
