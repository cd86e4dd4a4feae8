import mlflow
import numpy as np
import pandas
import pytest

from stac_hsi_ae import HsiAeError, open_scene, tracking, train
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

sys.meta_path.insert(0, OnlyTheModelsCopy())
np.save("codes.npy", mlflow.pyfunc.load_model(sys.argv[1]).predict(np.load("pixels.npy")))
"""


def test_without_a_run_nothing_is_logged_or_imported(python):
    script = "import sys, stac_hsi_ae.tracking as t; t.log_result('a', {'b': 1}); print(list(sys.modules))"
    assert "'mlflow'" not in python("-c", script)
    with pytest.raises(HsiAeError, match="no active MLflow run"):
        tracking.log_values({}, {})


def test_two_results_of_one_step_are_both_kept_without_credentials(client, tmp_path):
    (tmp_path / "map.txt").write_text("map")
    with mlflow.start_run() as run:
        for k in (2, 3):
            source = "https://me:SECRET@example.org/a.tif?sig=SECRET"
            tracking.log_result(
                "cluster", {"k": k, "source": source}, {"f1 (soil)": k / 4}, [tmp_path / "map.txt"]
            )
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
    fit = train(samples, components=3, max_iter=2)
    with mlflow.start_run():
        tracking.log_plots(fit, open_scene(samples))
        uri = tracking.log_model(fit.model)
    pixels = small_cube().reshape(12, -1).T
    expected, model = fit.model.transform(pixels), mlflow.pyfunc.load_model(uri)
    for dtype in (np.int16, np.float32, np.float64):
        np.testing.assert_allclose(model.predict(pixels.astype(dtype)), expected, rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(model.predict(pandas.DataFrame(pixels)), expected, rtol=1e-3, atol=1e-2)
    with pytest.raises(ValueError, match="mode is 'encode' or 'decode'"):
        model.predict(pixels, params={"mode": "guess"})
    np.save("pixels.npy", pixels)
    python("-c", WITHOUT_THE_PACKAGE, uri)
    np.testing.assert_allclose(np.load("codes.npy"), expected, rtol=1e-3, atol=1e-2)
