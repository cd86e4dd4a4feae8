import re

from tests.support import PROJECT

EXAMPLES = PROJECT / "examples"


def test_the_pipeline_beats_pca_alone(python):
    pca, autoencoder = map(
        float, re.findall(r"8 codes, held-out MSE (\d+)", python(EXAMPLES / "pca_pipeline.py"))
    )
    assert autoencoder < pca


def test_the_tracked_run_logs_a_model_that_encodes_and_decodes(python, client):
    assert "(145, 200) -> (145, 8) -> (145, 200)" in python(EXAMPLES / "tracked_run.py")


def test_the_catalogue_keeps_its_bound(python, tmp_path):
    assert int(python(EXAMPLES / "catalogue.py").split("largest error")[1]) <= 20
    assert len(list(tmp_path.glob("archive/*/*.json"))) == 2


def test_the_search_gives_a_map_and_spectra(python, tmp_path):
    printed = python(EXAMPLES / "field_plots.py")
    assert re.search(r"D +woods +south +9 ", printed) and "on 145 x 145 pixels" in printed
    assert len(list(tmp_path.glob("field-plots-*.png"))) == 2
