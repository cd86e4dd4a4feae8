import json

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, classify, encode, evaluate, open_scene, similar, storage
from tests.support import fields

TRUTH = fields.truth()


def test_a_map_is_written_to_a_bucket_and_logged(prefix, put, client):
    import mlflow

    options = {"labels": TRUTH + 1, "max_samples": 200, "probabilities": True}
    put(f"{prefix}/map.tif.ovr", b"of an earlier map")
    with pytest.raises(HsiAeError, match="`overwrite=True`"):
        classify(fields.scene(), f"{prefix}/map.tif", **options)
    with mlflow.start_run() as run:
        result = classify(fields.scene(), f"{prefix}/map.tif", overwrite=True, **options)
    assert (result.path, result.item) == (f"{prefix}/map.tif", f"{prefix}/map.json")
    assert np.array_equal(open_scene(result.item, asset="data").read()[0], TRUTH + 1)
    assert storage.exists(f"{prefix}/map.tif.aux.xml") and not storage.exists(f"{prefix}/map.tif.ovr")
    logged = sorted(each.path for each in client.list_artifacts(run.info.run_id, "classify"))
    assert logged == ["classify/map.json", "classify/map.tif", "classify/map_probabilities.tif"]


def test_hits_and_a_report_are_written_to_a_bucket(prefix, tmp_path):
    encode(fields.scene(), tmp_path / "archive")
    hits = similar(tmp_path / "archive", f"{prefix}/hits.geojson", pixel=("fields", 5, 5))
    assert json.loads(storage.read_bytes(f"{prefix}/hits.geojson")) == hits
    evaluate(tmp_path / "archive", fields.scene(), report=f"{prefix}/report.html")
    assert storage.read_bytes(f"{prefix}/report.html").startswith(b"<!doctype html>")
