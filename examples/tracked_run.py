"""Train inside an MLflow run, register the logged model, then use it."""

import mlflow
import numpy as np
from tensorly.datasets import load_indian_pines

from stac_hsi_ae import open_scene, tracking, train

cube = load_indian_pines().tensor.astype(np.uint16)
scene = open_scene(cube.transpose(2, 0, 1))  # or a file's path

with mlflow.start_run():
    tracking.log_inputs([scene], "training")
    result = train(scene, components=8, max_iter=20)
    tracking.log_fit(result)
    tracking.log_plots(result, scene)
    uri = tracking.log_model(result.model)

version = mlflow.register_model(uri, "indian-pines")
uri = f"models:/{version.name}/{version.version}"
model = mlflow.pyfunc.load_model(uri)
codes = model.predict(cube[0])
pixels = model.predict(codes, params={"mode": "decode"})
print(f"{uri}: {cube[0].shape} -> {codes.shape} -> {pixels.shape}; run `mlflow ui` to see the run")
