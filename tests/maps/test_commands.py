import inspect
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import rasterio

import stac_hsi_ae
from benchmarks import labelled, scenes
from stac_hsi_ae import HsiAeError, apply, classify, cluster, encode, open_scene, unmix
from stac_hsi_ae.analysis import external_measures
from stac_hsi_ae.cli import main
from stac_hsi_ae.maps.unmix import METHODS
from stac_hsi_ae.scene.writers import write_scene
from tests.support import fields, validation
from tests.support.commands import command

TRUTH = fields.truth()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    cube = fields.cube()
    cube[:, 0, :3] = fields.NODATA
    write_scene(fields.scene(cube), folder / "scene.tif")
    sparse = np.where(np.random.default_rng(7).random(TRUTH.shape) < 0.1, TRUTH, 255).astype(np.uint8)
    fields.write_raster(folder / "labels.tif", sparse, nodata=255)
    fields.write_library(folder / "library.csv")
    encode(folder / "scene.tif", folder / "archive")
    return folder


def run(*arguments, status=0):
    return command(*arguments, status=status).output


@pytest.fixture(params=["scene.tif", "archive", "archive --on codes"])
def source(files, request):
    name, *options = request.param.split()
    return files / name, *options


def test_classify_maps_and_reports_both_scores(files, source, tmp_path):
    report = run(
        "classify", *source, "--labels", files / "labels.tif", "-o", tmp_path / "map.tif", "--probabilities"
    )
    (found,) = fields.read(tmp_path / "map.tif")
    assert np.array_equal(found[1:], TRUTH[1:]) and list(found[0, :4]) == [255, 255, 255, 0]
    assert "random folds" in report and "spatial blocks" in report and "100.0%" in report
    assert fields.read(tmp_path / "map_probabilities.tif")[:, 1:].sum(axis=0) == pytest.approx(1, abs=1e-5)


def test_cluster_finds_the_fields(files, source, tmp_path):
    report = run(
        "cluster", *source, "--clusters", 4, "--labels", files / "labels.tif", "-o", tmp_path / "map.tif"
    )
    assert (
        external_measures(TRUTH[1:].ravel(), fields.read(tmp_path / "map.tif")[0, 1:].ravel())["kappa"] == 1
    )
    assert "kappa 1.000" in report


def test_unmix_writes_a_named_band_for_each_class(files, source, tmp_path):
    run("unmix", *source, "--library", files / "library.csv", "-o", tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.descriptions == tuple(fields.NAMES)
        found = file.read()
    assert np.isnan(found[:, 0, :3]).all()
    assert np.abs(found[:, 1:] - np.eye(4)[TRUTH[1:]].transpose(2, 0, 1)).mean() < 0.02


@pytest.mark.parametrize("method", [name for name in METHODS if name != "regression"])
def test_every_method_finds_the_main_class(files, tmp_path, method):
    result = unmix(files / "scene.tif", tmp_path / "map.tif", library=files / "library.csv", method=method)
    found = fields.read(result.path)[:, 1:]
    solved = np.isfinite(found[0])
    assert solved.mean() > 0.4 and np.array_equal(found.argmax(axis=0)[solved], TRUTH[1:][solved])
    assets = json.loads(result.item.read_text())["assets"]
    assert set(assets) == ({"data", "models", "shade", "rmse"} if method == "mesma" else {"data"})


def test_results_are_valid_stac_items_that_open_as_scenes(files, tmp_path, shared):
    result = classify(files / "archive", tmp_path / "map.tif", labels=files / "labels.tif")
    item = json.loads(result.item.read_text())
    validation.validate(result.item, shared, product=False)
    assert item["links"][0]["href"].endswith("scene.json") and item["bbox"][0] == pytest.approx(
        13.23, abs=0.01
    )
    assert np.array_equal(open_scene(result.item).read(), fields.read(result.path))


def test_codes_of_another_model_and_files_of_the_product_are_refused(files, tmp_path):
    fitted = cluster(files / "archive", tmp_path / "a.tif", clusters=4, on="codes").estimator
    encode(fields.scene(fields.cube(seed=9)), tmp_path / "other")
    with pytest.raises(HsiAeError, match="codes of another model"):
        apply(fitted, tmp_path / "other", tmp_path / "b.tif")
    with pytest.raises(HsiAeError, match="never replaced"):
        apply(fitted, files / "archive", files / "archive/scene/scene.tif", overwrite=True)


def test_compare_ranks_the_reductions(files, tmp_path):
    labels = np.where(np.indices(TRUTH.shape).sum(axis=0) % 4, 0, TRUTH + 1)
    result = cluster(
        files / "scene.tif", tmp_path / "a.tif", clusters=4, components=3, labels=labels, compare=True
    )
    assert "Friedman's p" in result.report and "over 8 blocks" in result.report and "isomap" in result.report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cluster scene.tif --clusters 0", "--clusters must be"),
        ("cluster scene.tif --clusters 3 --components 1.5", "--components is a count"),
        ("cluster scene.tif --clusters 3 --compare", "needs --labels"),
        ("cluster scene.tif --clusters 3 --on codes", "has no codes"),
        ("cluster labels.tif --clusters 9", "4 different pixels"),
        ("classify scene.tif --labels library.csv", "cannot read labels"),
        ("unmix scene.tif --library library.csv --max-rmse 0.1", "belong to --method mesma"),
        ("unmix scene.tif --library library.csv --field level", "--field with one of: class"),
        ("unmix scene.tif --library library.csv --library-scale 0", "must be a positive number"),
    ],
)
def test_a_bad_request_gets_a_message_and_writes_nothing(files, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(files)
    assert message in run(*arguments.split(), "-o", tmp_path / "map.tif", status=1)
    assert not list(tmp_path.iterdir())


def test_a_library_on_another_scale_is_refused_until_the_scale_is_given(files, tmp_path):
    library = fields.write_library(tmp_path / "unit.csv", 1e-4)
    arguments = (
        "unmix",
        files / "scene.tif",
        "--library",
        library,
        "-o",
        tmp_path / "map.tif",
        "--method",
        "sparse",
    )
    assert "probably 10000" in run(*arguments, status=1)
    assert "grass 2" in run(*arguments, "--library-scale", 10000)


@pytest.mark.parametrize("name", ["cluster", "classify", "unmix", "similar"])
def test_commands_and_functions_have_the_same_defaults(name):
    parameters = inspect.signature(getattr(stac_hsi_ae, name)).parameters
    given = main.get_command(None, name).make_context(name, [], resilient_parsing=True).params
    shared = [
        key for key in given if key in parameters and parameters[key].default is not inspect.Parameter.empty
    ]
    assert len(shared) > 5 and {key: given[key] for key in shared} == {
        key: parameters[key].default for key in shared
    }


@pytest.mark.parametrize("name", ["apply", "cluster", "classify", "unmix", "similar", "evaluate"])
def test_an_unknown_keyword_is_refused_before_anything_is_opened(name):
    function = getattr(stac_hsi_ae, name)
    parameters = inspect.signature(function).parameters.values()
    required = [each for each in parameters if each.default is each.empty and each.kind != each.VAR_KEYWORD]
    with pytest.raises(TypeError, match="unexpected keyword argument 'band'"):
        function(**{each.name: "missing" for each in required}, band=1)


def test_a_maps_item_replaces_neither_the_collection_nor_the_labels(files, tmp_path):
    archive = shutil.copytree(files / "archive", tmp_path / "archive")
    with pytest.raises(HsiAeError, match=r"collection\.json is a file of an archive"):
        cluster(archive / "scene", archive / "collection.tif", clusters=3, overwrite=True)
    labels = shutil.copy(files / "labels.tif", tmp_path / "map_probabilities.tif")
    with pytest.raises(HsiAeError, match=r"map_probabilities\.tif is a file of a source"):
        classify(archive, tmp_path / "map.tif", labels=labels, probabilities=True, overwrite=True)


def test_salinas_a_is_clustered_with_a_kappa_of_085(shared, tmp_path):
    truth = labelled.labels("salinas-a")
    cube = np.where(truth > 0, scenes.load("salinas-a"), np.nan)
    assert cluster(cube, tmp_path / "map.tif", clusters=6, labels=truth).metrics["kappa"] >= 0.85


def test_berlin_is_unmixed_within_0105(shared, tmp_path):
    folder = shared / "data/berlin-unmixing"
    result = unmix(folder / "cube.tif", tmp_path / "map.tif", library=folder / "library.csv")
    assert np.nanmean(np.abs(fields.read(result.path)[0] - fields.read(folder / "fractions.tif")[0])) <= 0.105


def script(text, files, tmp_path):
    """In a process of its own, so that no session or run outlives the test."""
    (tmp_path / "script.py").write_text(
        f"from stac_hsi_ae import *\nfiles = {str(files)!r}\n{inspect.cleandoc(text)}"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_active_mlflow_run_gets_the_scores_and_the_map(files, tmp_path):
    text = """
        import mlflow
        mlflow.set_tracking_uri("sqlite:///runs.db")
        with mlflow.start_run() as run:
            classify(files + "/scene.tif", "map.tif", labels=files + "/labels.tif")
        print(mlflow.get_run(run.info.run_id).data.metrics["classify.spatial_accuracy"])
        logged = mlflow.MlflowClient().list_artifacts(run.info.run_id, "classify")
        print(*sorted(each.path for each in logged))
    """
    assert script(text, files, tmp_path).split() == ["1.0", "classify/map.json", "classify/map.tif"]


@pytest.mark.spark
def test_spark_and_threads_give_one_answer(files, tmp_path):
    text = """
        from pyspark.sql import SparkSession
        def analyse(name):
            classify(files + "/archive", f"{name}.tif", labels=files + "/labels.tif")
            library = files + "/library.csv"
            unmix(files + "/archive", f"{name}-mesma.tif", library=library, method="mesma", on="codes")
            return similar(files + "/archive", pixel=("scene", 5, 5))
        found = analyse("threads")
        spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
        assert analyse("spark") == found
        print(len(spark.sparkContext.statusTracker().getJobIdsForGroup()) > 0)
    """
    assert script(text, files, tmp_path).split() == ["True"]
    for name in ("", "-mesma"):
        np.testing.assert_allclose(
            *(fields.read(tmp_path / f"{each}{name}.tif") for each in ("spark", "threads")), atol=1e-6
        )
