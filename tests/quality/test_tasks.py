import numpy as np
import pytest
from scipy.io import savemat

from stac_hsi_ae import HsiAeError, encode, evaluate
from stac_hsi_ae.quality.tasks import compare_tasks, read_references
from stac_hsi_ae.scene.writers import write_scene
from tests.support import fields

TRUTH = fields.truth()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """An archive and its labels. The library's column "level" and the .mat file's "halves" have two classes."""
    folder = tmp_path_factory.mktemp("tasks")
    cube = fields.cube()
    cube[:, 0, :3] = fields.NODATA
    write_scene(fields.scene(cube), folder / "scene.tif")
    encode(folder / "scene.tif", folder / "archive")
    is_labelled = np.random.default_rng(7).random(TRUTH.shape) < 0.1
    fields.write_raster(folder / "labels.tif", np.where(is_labelled, TRUTH, 255).astype(np.uint8), nodata=255)
    savemat(
        folder / "labels.mat", {"quarters": TRUTH + 1, "halves": np.where(is_labelled, TRUTH // 2 + 1, 0)}
    )
    header, *rows = fields.write_library(folder / "library.csv").read_text().splitlines()
    rows = [f"{'wet' if row.startswith('water') else 'dry'},{row}" for row in rows]
    (folder / "levels.csv").write_text("\n".join([f"level,{header}", *rows]))
    return folder


def unmixed_classes(result):
    prefix = "mean fraction of "
    return [row["measure"].removeprefix(prefix) for row in result["tasks"] if prefix in row["measure"]]


def test_evaluate_shows_each_task_on_the_source_and_on_the_product(files):
    rows = evaluate(files / "archive", labels=files / "labels.tif", library=files / "library.csv")["tasks"]
    assert [row["task"] for row in rows] == ["classification"] * 3 + ["unmixing"] * 5
    assert [row["product"] for row in rows] == pytest.approx([row["source"] for row in rows], abs=0.01)


def test_a_product_that_changes_the_answer_shows(files):
    source, blurred = fields.scene(), fields.scene(fields.cube(np.where(TRUTH == 1, 0, TRUTH)))
    rows = compare_tasks(
        source, blurred, read_references(source, files / "labels.tif", files / "library.csv")
    )
    found = {row["measure"]: row["product"] - row["source"] for row in rows}
    assert found["accuracy on random folds"] < -0.1 and found["share of pixels in the source's class"] < -0.1
    assert found["mean fraction of roof"] == pytest.approx(-0.25, abs=0.02)


def test_the_labels_and_the_library_each_have_their_own_field(files):
    both = {"labels": files / "labels.mat", "library": files / "levels.csv", "field": "halves"}
    assert unmixed_classes(evaluate(files / "archive", **both, library_field="level")) == ["dry", "wet"]
    with pytest.raises(HsiAeError, match="`library_field`"):
        evaluate(files / "archive", **both, library_field="halves")


def test_without_labels_field_names_the_librarys_column(files):
    assert unmixed_classes(evaluate(files / "archive", library=files / "levels.csv", field="level")) == [
        "dry",
        "wet",
    ]


@pytest.mark.parametrize("name", ["labels.tif", "library.csv"])
def test_the_report_replaces_neither_the_labels_nor_the_library(files, name):
    references = {"labels": files / "labels.tif", "library": files / "library.csv"}
    with pytest.raises(HsiAeError, match="never replaced"):
        evaluate(files / "archive", **references, report=files / name, overwrite=True)
