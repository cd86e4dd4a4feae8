"""The MLflow project, run as users run it."""

import configparser
import json
import os
from pathlib import Path

import mlflow
import numpy as np
import pytest
import yaml

from mlflow_project import jobs
from mlflow_project.__main__ import parse
from mlflow_project.indian_pines import indian_pines
from mlflow_project.scaling_report import Trial, cost_model, report
from stac_hsi_ae import HsiAeError, decode, encode
from stac_hsi_ae.engine import NO_JAVA
from tests.support import PROJECT
from tests.support.scenes import counts, small_cube, write_source


@pytest.fixture
def mlflow_run(client, python):
    def run(entry="main", status=0, **parameters):
        given = [text for name, value in parameters.items() for text in ("-P", f"{name}={value}")]
        output = python(
            "-m", "mlflow", "run", PROJECT, "-e", entry, "--env-manager", "local", *given, status=status
        )
        return client.search_runs([os.environ["MLFLOW_EXPERIMENT_ID"]]), output

    return run


def artifacts(run):
    return Path(run.info.artifact_uri.removeprefix("file://"))


@pytest.mark.spark
def test_main_trains_on_spark_and_logs_the_run_the_model_and_the_product(mlflow_run, client, tmp_path):
    (run,), _ = mlflow_run(
        components=8, max_iter=4, warmup_steps=400, max_error=20, tol="1e-6", register="pines"
    )
    params, metrics = run.data.params, run.data.metrics
    assert (params["engine"], params["max_iter"], params["bands"]) == ("spark", "4", "200")
    assert params["scaling_used"] == "noise"
    assert run.inputs.dataset_inputs[0].dataset.name == "indian-pines"
    assert 0 < metrics["test_mse"] < metrics["pca_mse"]
    assert all(
        metrics[name] > 0 for name in ("train_mse", "fit_seconds", "moments_seconds", "encode_seconds")
    )
    losses = client.get_metric_history(run.info.run_id, "loss")
    assert sorted(point.step for point in losses) == [0, 1, 2, 3, 4]
    assert sorted(path.name for path in (artifacts(run) / "plots").iterdir()) == ["loss.png", "spectra.png"]

    samples = indian_pines().read()
    errors = decode(artifacts(run) / "product").astype(int) - samples
    assert np.abs(errors).max() == metrics["measured_max_error"] <= 20

    uri = f"runs:/{run.info.run_id}/model"
    assert client.get_model_version("pines", "1").run_id == run.info.run_id
    model, pixels = mlflow.pyfunc.load_model(uri), samples.reshape(200, -1).T
    restored = model.predict(model.predict(pixels), params={"mode": "decode"})
    assert np.mean((restored - pixels) ** 2) == pytest.approx(metrics["train_mse"], rel=0.1)
    assert encode(samples[:, :20, :20], tmp_path / "again", model=uri).scenes[0].fields["components"] == 8


def test_train_and_then_encode_with_its_model(mlflow_run, tmp_path):
    source = write_source(tmp_path / "it's a $scene.tif")
    (trained,), _ = mlflow_run("train", source=source, master="threads", components=3, register="scenes")
    assert trained.data.params["max_iter_used"].isdigit()
    mlflow_run(
        "encode",
        source=source,
        model="models:/scenes/1",
        output=tmp_path / "out",
        max_error=9,
        keep_exact="true",
    )
    (item,) = (tmp_path / "out").glob("*/*.json")
    properties = json.loads(item.read_text())["properties"]
    assert properties["hsi_ae:components"] == 3
    assert properties["hsi_ae:measured_max_error"] > 0
    np.testing.assert_array_equal(decode(item), small_cube())


@pytest.mark.parametrize("job", [jobs.main, jobs.train, jobs.encode])
def test_a_name_that_no_uri_could_hold_is_refused_before_any_work(job):
    with pytest.raises(HsiAeError, match="`register` takes a name without"):
        job(source="/nowhere.tif", register="team/model")


@pytest.mark.parametrize("options", [{"rmse": 9}, {"scaling": None}, {"recipe": "paper", "components": 3}])
def test_main_scales_by_noise_only_for_a_bound_and_unless_told_otherwise(client, tmp_path, options):
    with mlflow.start_run() as run:
        jobs.main(str(write_source(tmp_path / "scene.tif")), "threads", max_iter=1, **options)
    assert client.get_run(run.info.run_id).data.params["scaling"] == "none"


def test_a_target_rmse_logs_the_bits_and_the_mse_of_each_iteration(client, tmp_path):
    source = write_source(tmp_path / "scene.tif", counts())
    options = parse("main", ["--rmse", "40", "--max_iter", "2", "--warmup_steps", "20"])
    with mlflow.start_run() as run:
        jobs.main(str(source), "threads", **options)
    for name in ("bits", "mse"):
        assert sorted(point.step for point in client.get_metric_history(run.info.run_id, name)) == [0, 1, 2]
    metrics = client.get_run(run.info.run_id).data.metrics
    assert metrics["bits"] > 0 and metrics["mse"] == pytest.approx(40**2, rel=0.5)
    assert 0.98 * 40 <= metrics["measured_rmse"] <= 40


def test_each_parameter_of_the_project_reaches_its_entry_point():
    for entry, declared in yaml.safe_load((PROJECT / "MLproject").read_text())["entry_points"].items():
        names = declared["parameters"]
        arguments = declared["command"].split()[4:]
        assert dict(zip(arguments[::2], arguments[1::2], strict=True)) == {
            f"--{n}": f"{{{n}}}" for n in names
        }
        assert parse(entry, [text for name in names for text in (f"--{name}", "")]) == {}


def test_without_java_spark_is_refused_in_one_line(mlflow_run, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    (run,), output = mlflow_run(status=1)
    assert (run.info.status, NO_JAVA in output, "Traceback" in output) == ("FAILED", True, False)


def test_without_java_the_demo_trains_on_threads(python, empty_store, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    (tmp_path / "mlflow.db").write_bytes(empty_store.read_bytes())
    output = python("-m", "mlflow_project.demo", tmp_path, cwd=PROJECT)
    assert all(
        text in output for text in (NO_JAVA, "on threads in", "bytes on disk", "error: at most", "mlflow ui")
    )
    assert decode(tmp_path / "archive").shape == (200, 145, 145)


@pytest.mark.spark
def test_scaling_logs_nested_runs_a_table_and_a_plot(mlflow_run, tmp_path):
    source = write_source(tmp_path / "scene.tif")
    sizes = {"shares": "0.8", "repeats": 1, "components": 3, "max_iter": 2}
    runs, _ = mlflow_run("scaling", source=source, master="local", **sizes)
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    trials = {
        (run.data.params["recipe"], run.data.params["parallelism"]) for run in runs if run is not parent
    }
    assert trials == {(recipe, workers) for recipe in ("default", "paper") for workers in "12"}
    assert "| paper | 80% | 2 |" in (artifacts(parent) / "scaling.md").read_text()
    assert (artifacts(parent) / "speed-up.png").read_bytes().startswith(b"\x89PNG")


def test_the_report_recovers_a_known_cost_and_speed_up():
    trials = [
        Trial("default", share, workers, int(share * 1e6), 7.0, 12 / workers, 0.25 + 2 * share / workers)
        for share in (0.25, 0.75)
        for workers in (1, 2, 2)
    ]
    assert cost_model(trials) == pytest.approx((0.25, 2))
    assert (
        "| default | 75% | 2 | 7 ± 0 | 6.00 ± 0.00 | 2.00 ± 0.00 | 1.000 ± 0.000 | 1.75 ± 0.00 |"
        in report(trials)
    )


def test_parameters_are_typed_and_mistakes_are_named():
    given = ["--source", "", "--max_error", "1,2", "--components", "0.99", "--overwrite", "False"]
    assert parse("encode", ["--noise", "0.5", "--units", "physical"]) == {"noise": 0.5, "units": "physical"}
    for text, scaling in {"Noise": "noise", "none": None, "1,2.5": [1, 2.5]}.items():
        assert parse("train", ["--scaling", text]) == {"scaling": scaling}
    assert parse("main", given) == {"max_error": [1, 2], "components": 0.99, "overwrite": False}
    for entry in ("main", "train", "encode"):
        given = ["--bands", "1-5", "--bbox", "1,2,3,4"]
        assert parse(entry, given) == {"bands": "1-5", "bbox": [1, 2, 3, 4]}
        with pytest.raises(HsiAeError, match="no parameter options"):
            parse(entry, ["--options", "x"])
    with pytest.raises(HsiAeError, match="no parameter colour"):
        parse("train", ["--colour", "red"])
    with pytest.raises(HsiAeError, match="'many' is not a value for max_iter"):
        parse("train", ["--max_iter", "many"])


def test_the_conda_environment_has_java_and_every_dependency():
    setup = configparser.ConfigParser()
    setup.read(PROJECT / "setup.cfg")
    *programs, libraries = yaml.safe_load((PROJECT / "conda.yaml").read_text())["dependencies"]
    assert "openjdk=17" in programs
    assert set(setup["options"]["install_requires"].split()) <= set(libraries["pip"])
