"""What Items and the Collection say of a model and of the run that made a product."""

import shutil

import mlflow
import numpy as np
import pytest
from mlflow.artifacts import download_artifacts

from mlflow_project import jobs
from stac_hsi_ae import copy, encode, estimate, load_model, tracking, train
from stac_hsi_ae.catalog.origins import origin_of
from tests.support.scenes import small_cube, write_source
from tests.support.stac import contents, read_json
from tests.support.validation import validate

ENCODE = "import sys, stac_hsi_ae; stac_hsi_ae.encode('scene.tif', 'out'); print('mlflow' in sys.modules)"


@pytest.fixture(scope="module")
def trained():
    return train(small_cube(), components=3, max_iter=2)


def recorded(item):
    """Give an Item's run, its model's URI and that model's run."""
    properties = read_json(item)["properties"]
    return tuple(properties.get(f"hsi_ae:mlflow_{name}") for name in ("run", "model", "model_run"))


def encoder_asset(archive):
    assets = read_json(archive / "collection.json")["assets"]
    (asset,) = (asset for key, asset in assets.items() if key.startswith("encoder"))
    return asset


def test_a_model_from_mlflow_is_named_by_a_lasting_uri_however_it_is_given(client, trained, tmp_path):
    with mlflow.start_run() as run:
        uri = tracking.log_model(trained.model)
    run_id = run.info.run_id
    mlflow.register_model(uri, "my model")
    client.set_registered_model_alias("my model", "best", "1")
    folder = shutil.copytree(download_artifacts(uri), tmp_path / "SECRET")
    cases = [
        (f"runs:/{run_id}/model", f"runs:/{run_id}/model"),
        ("models:/my model/1", "models:/my model/1"),
        ("models:/my model@best", uri),
        (folder, uri),
        (folder.as_uri(), uri),
        (load_model(uri), uri),
    ]
    out = tmp_path / "out"
    for model, expected in cases:
        (item,) = encode(small_cube(), out, model=model, overwrite=True).items
        assert recorded(item) == (None, expected, run_id)
        assert encoder_asset(out)["hsi_ae:mlflow_model"] == expected
        assert not any(b"SECRET" in data or bytes(tmp_path) in data for data in contents(out).values())

    copy(out, tmp_path / "backup")
    (reusing,) = encode(small_cube(1), tmp_path / "backup").items
    assert recorded(reusing) == (None, uri, run_id)
    (item,) = encode(small_cube(), out, components=2, overwrite=True).items
    assert recorded(item) == (None, None, None)


def test_a_run_logs_a_new_model_once_and_another_run_skips_what_is_there(client, tmp_path):
    sources, out = [write_source(tmp_path / f"{n}.tif", small_cube(n)) for n in range(3)], tmp_path / "out"
    with mlflow.start_run() as first:
        estimate(sources[0])
        assert not mlflow.search_logged_models(output_format="list")
        items = encode(sources[:2], out).items
    with mlflow.start_run() as second:
        again = encode(sources, out)
    (logged,) = mlflow.search_logged_models(output_format="list")
    ids = first.info.run_id, second.info.run_id
    assert [scene.status for scene in again.scenes] == ["skipped", "skipped", "encoded"]
    assert list(map(recorded, again.items)) == [(ids[n], logged.model_uri, ids[0]) for n in (0, 0, 1)]
    stored = out / encoder_asset(out)["href"]
    assert load_model(logged.model_uri).model_.to_bytes() == stored.read_bytes()
    assert again.items[:2] == items


def test_a_model_that_the_run_has_logged_is_recognised_by_its_weights(client, trained, tmp_path, shared):
    with mlflow.start_run() as run:
        uri = tracking.log_model(trained.model)
        result = encode(small_cube(), tmp_path / "out", model=trained)
    assert recorded(result.items[0]) == (run.info.run_id, uri, run.info.run_id)
    validate(result.items[0], shared)
    validate(result.collection, shared)


@pytest.mark.parametrize("job", [jobs.main, jobs.encode])
def test_a_job_registers_the_model_of_its_items(job, client, tmp_path):
    source, out = write_source(tmp_path / "scene.tif"), tmp_path / "out"
    with mlflow.start_run() as run:
        job(str(source), "threads", register="scenes", output=str(out))
    run_id, uri, _ = recorded(out / "scene/scene.json")
    assert run_id == run.info.run_id == client.get_model_version("scenes", "1").run_id
    stored = (out / encoder_asset(out)["href"]).read_bytes()
    assert load_model(uri).model_.to_bytes() == load_model("models:/scenes/1").model_.to_bytes() == stored


def test_the_run_of_a_project_is_recorded_without_importing_mlflow(python, tmp_path, monkeypatch):
    write_source(tmp_path / "scene.tif")
    monkeypatch.setenv("MLFLOW_RUN_ID", "0123abcd")
    assert python("-c", ENCODE).split() == ["False"]
    assert recorded(tmp_path / "out/scene/scene.json") == ("0123abcd", None, None)


@pytest.mark.parametrize(
    "name",
    [
        "models://me:SECRET@databricks/name/1",
        "runs:/0123/model?token=SECRET",
        "mlflow-artifacts://me:SECRET@127.0.0.1/1/models/m-1",
        "dbfs:/Users/SECRET/model",
        "models:/name/latest",
    ],
)
def test_a_uri_that_may_hold_a_secret_or_move_gives_way_to_the_models_id(name, tmp_path):
    assert origin_of(name, str(tmp_path)) == {}
    (tmp_path / "MLmodel").write_bytes(b"artifact_path: /home/SECRET\r\nmodel_id: m-1\r\nrun_id: '0123'\r\n")
    expected = {"hsi_ae:mlflow_model": "models:/m-1", "hsi_ae:mlflow_model_run": "0123"}
    assert origin_of(name, str(tmp_path)) == expected


def test_the_collection_states_the_models_shape_also_in_a_copy(trained, tmp_path):
    encode(small_cube(), tmp_path / "out", model=trained)
    copy(tmp_path / "out", tmp_path / "backup")
    asset = encoder_asset(tmp_path / "backup")
    with np.load(tmp_path / "backup" / asset["href"]) as arrays:
        n_weights = sum(arrays[name].size for name in arrays if name.startswith(("encoder_", "decoder_")))
    assert asset["hsi_ae:shape"] == {"bands": 12, "components": 3, "parameters": n_weights}
    assert asset["mlm:total_parameters"] == n_weights
