"""A real MLflow store for each test."""

import os
import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making MLflow's tables takes seconds, so each test starts from a copy."""
    import mlflow

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        mlflow.MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def client(empty_store, tmp_path, monkeypatch):
    """A store in the test's folder, for this process and those that it starts."""
    import mlflow

    uri = f"sqlite:///{shutil.copy(empty_store, tmp_path)}"
    client = mlflow.MlflowClient(uri)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv(
        "MLFLOW_EXPERIMENT_ID", client.create_experiment("test", (tmp_path / "mlruns").as_uri())
    )
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    mlflow.set_tracking_uri(uri)
    yield client
    mlflow.set_tracking_uri(None)
