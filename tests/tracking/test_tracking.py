import json
import sys

import mlflow
import numpy as np
import pandas
import pytest
from mlflow.pyfunc import scoring_server
from mlflow.types.schema import Array, ColSpec, Schema

from stac_hsi_ae import HsiAeError, load_model, open_scene, tracking, train
from stac_hsi_ae.tracking.plots import spectra_figure
from tests.support.scenes import small_cube

WITHOUT_THE_PACKAGE = """
import sys
from importlib.machinery import PathFinder
import mlflow, numpy as np

class OnlyTheModelsCopy:
    def find_spec(self, name, path=None, target=None):
        if name == "stac_hsi_ae":
            (archive,) = (entry for entry in sys.path if entry.endswith("package.zip"))
            return PathFinder.find_spec(name, [archive])
        if name in ("lazy_loader", "numba", "rasterio", "pystac", "xxhash", "fsspec", "obstore"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyTheModelsCopy())
np.save("codes.npy", mlflow.pyfunc.load_model(sys.argv[1]).predict(np.load("pixels.npy")))
"""


def in_every_form(rows):
    """List the ways in which users, MLflow's server and Spark pass rows of whole numbers to a pyfunc."""
    arrays = [rows.astype(dtype) for dtype in (np.uint16, np.int16, np.int64, np.float32, np.float64)]
    return [*arrays, rows.tolist(), pandas.DataFrame(rows), pandas.DataFrame({"pixel": list(rows)})]


def test_without_a_run_nothing_is_logged_or_imported(python):
    script = "import sys, stac_hsi_ae.tracking as t; t.log_result('a', {'b': 1}); print(list(sys.modules))"
    assert "'mlflow'" not in python("-c", script)
    with pytest.raises(HsiAeError, match="no active MLflow run"):
        tracking.log_values({}, {})


def test_two_results_of_one_step_are_both_kept_without_credentials(client, tmp_path):
    (tmp_path / "map.txt").write_text("map")
    files = [tmp_path / "map.txt", "s3://bucket/stays-there.tif"]
    with mlflow.start_run() as run:
        for k in (2, 3):
            source = "https://me:SECRET@example.org/a.tif?sig=SECRET"
            tracking.log_result("cluster", {"k": k, "source": source}, {"f1 (soil)": k / 4}, files)
    data = client.get_run(run.info.run_id).data
    assert (data.params["cluster.k"], data.params["cluster-2.k"]) == ("2", "3")
    assert data.params["cluster.source"] == "https://example.org/a.tif"
    assert data.metrics == {"cluster.f1 _soil_": 0.5, "cluster-2.f1 _soil_": 0.75}
    assert [file.path for file in client.list_artifacts(run.info.run_id, "cluster-2")] == [
        "cluster-2/map.txt"
    ]


def test_the_logged_model_takes_any_type_and_dead_bands_and_needs_no_installed_package(
    client, python, tmp_path
):
    samples = small_cube().astype(np.float32)
    samples[4] = samples[:, :3] = np.nan
    result = train(samples, components=3, max_iter=2)
    with mlflow.start_run():
        tracking.log_plots(result, open_scene(samples))
        uri = tracking.log_model(result.model)
    pixels = small_cube().reshape(12, -1).T
    path_before = list(sys.path)
    expected, model = result.model.transform(pixels), mlflow.pyfunc.load_model(uri)
    assert not [entry for entry in sys.path if entry not in path_before or entry.endswith("package.zip")]
    assert load_model(uri).model_.to_bytes() == result.model.to_bytes()
    rows = Schema([ColSpec(Array("double"))])
    assert (model.metadata.signature.inputs, model.metadata.signature.outputs) == (rows, rows)
    assert (model.metadata.metadata["bands"], model.metadata.metadata["components"]) == (12, 3)
    for given in in_every_form(pixels):
        np.testing.assert_allclose(model.predict(given), expected, rtol=1e-3, atol=1e-2)
    codes = np.array([[0, 1, 2], [3, 0, 1]])
    for given in in_every_form(codes):
        decoded = model.predict(given, params={"mode": "decode"})
        np.testing.assert_allclose(decoded, result.model.inverse_transform(codes), rtol=1e-5)
    request = json.dumps({"inputs": [[None, *pixels[0, 1:].tolist()]]})
    served = scoring_server.invocations(request, "application/json", model, model.metadata.get_input_schema())
    with_gap = result.model.transform(np.array([[np.nan, *pixels[0, 1:]]]))
    np.testing.assert_allclose(json.loads(served.response)["predictions"], with_gap)
    with pytest.raises(HsiAeError, match="rows of 12 bands"):
        model.predict(np.hstack([pixels, pixels]))
    with pytest.raises(ValueError, match="mode is 'encode' or 'decode'"):
        model.predict(pixels, params={"mode": "guess"})
    np.save("pixels.npy", pixels)
    python("-c", WITHOUT_THE_PACKAGE, uri)
    np.testing.assert_allclose(np.load("codes.npy"), expected, rtol=1e-3, atol=1e-2)


def test_each_curve_of_a_result_is_logged_by_iteration(client):
    result = train(small_cube(), components=3, max_iter=2)
    vars(result)["further_curve"] = [3.0, 2.0, 1.5]
    with mlflow.start_run() as run:
        tracking.log_fit(result)
    curves = {"loss": result.loss_curve, "test_loss": result.test_curve, "further": [3.0, 2.0, 1.5]}
    for name, curve in curves.items():
        points = client.get_metric_history(run.info.run_id, name)
        assert sorted((point.step, point.value) for point in points) == list(enumerate(curve))


def test_the_plotted_spectra_are_valid_pixels_from_dark_to_bright(monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.tracking.plots._CHUNK_BYTES", 1)
    samples = np.full((12, 640, 40), np.nan, np.float32)
    samples[:, -20:] = small_cube(height=20, width=40)
    model = train(samples, components=3, hidden=0).model
    originals = spectra_figure(model, open_scene(samples)).axes[0].lines[::2]
    brightness = [line.get_ydata().mean() for line in originals]
    means = samples[:, -20:].mean(axis=0, dtype=float)
    assert brightness == pytest.approx(np.quantile(means, [0.1, 0.5, 0.9, 1], method="lower"))
