import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError, decode, encode, evaluate, info, storage
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.quality.metrics import compare
from stac_hsi_ae.quality.pictures import ComparisonPictures
from stac_hsi_ae.quality.results import ArchiveEvaluation, Evaluation
from stac_hsi_ae.scene.base import ArrayScene
from tests.support.archives import BOUND, DEAD, NODATA
from tests.support.commands import command
from tests.support.products import asset, product_of
from tests.support.scenes import GRID, counts, numbered_cube, small_cube, write_tif
from tests.support.servers import serve


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_the_figures_follow_their_definitions(archive):
    result = evaluate(archive.item)
    before, after = (
        np.ma.masked_equal(a, NODATA).astype(float) for a in (archive.samples, decode(archive.item))
    )
    error = after - before
    rmse = np.sqrt((error**2).mean())
    cosines = (before * after).sum(0) / np.sqrt((before**2).sum(0) * (after**2).sum(0))
    expected = {
        "samples": before.count(),
        "rmse": rmse,
        "max_error": BOUND,
        "snr": 10 * np.log10((before**2).mean() / rmse**2),
        "peak": before.max(),
        "psnr": 20 * np.log10(before.max() / rmse),
        "mean_angle": np.degrees(np.arccos(cosines)).mean(),
        "max_angle": np.degrees(np.arccos(cosines)).max(),
        "bits_per_sample": 8 * result["size"] / before.size,
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert (error**2).mean(0)[tuple(result["worst_pixel"])] == (error**2).mean(0).max()
    assert (result["band_rmse"][DEAD], result["within_bound"]) == (None, True)
    assert set(result) == Evaluation.__required_keys__


def test_the_command_prints_text_or_json(archive):
    assert "PSNR" in command("evaluate", archive.item).stdout
    assert json.loads(command("evaluate", archive.item, "--json").stdout) == evaluate(archive.item)


@pytest.mark.parametrize("value", [30_000, NODATA])
def test_one_sample_out_of_bounds_fails_the_command(archive, tmp_path, value):
    changed = archive.samples.copy()
    changed[0, 149, 299] = value
    result = command(
        "evaluate", archive.item, "--source", write_tif(tmp_path / "x.tif", changed, nodata=NODATA)
    )
    assert result.exit_code == 1
    assert "NOT met" in result.stdout


def test_a_source_of_another_shape_or_none_at_all_is_refused(archive, tmp_path):
    with pytest.raises(HsiAeError, match="is not the source of field"):
        evaluate(archive.item, numbered_cube())
    encode(write_tif(tmp_path / "x.tif", numbered_cube()), tmp_path / "out")
    (tmp_path / "x.tif").unlink()
    with pytest.raises(HsiAeError, match=r"no longer at .*`source`"):
        evaluate(tmp_path / "out")


def test_the_source_is_opened_as_it_was_for_encoding(tmp_path):
    np.save(tmp_path / "x.npy", numbered_cube())
    encode(tmp_path / "x.npy", tmp_path / "out", axes="bsq", bands="2-4", lossless=True)
    result = evaluate(tmp_path / "out")
    assert (result["samples"], result["rmse"], result["snr"], result["max_angle"]) == (3 * 7 * 9, 0, None, 0)
    assert "Maximum error   0\n" in command("evaluate", tmp_path / "out").stdout


def test_large_integers_are_compared_exactly():
    before = np.full((1, 1, 2), 2**63 + 1, np.uint64)
    assert compare(ArrayScene(before), ArrayScene(before - 1)).max_error == 1


@given(rows=st.integers(1, 200), columns=st.integers(1, 300), side=st.integers(10, 300))
def test_pictures_are_every_nth_pixel_whatever_the_chunks(rows, columns, side):
    samples = numbered_cube(2, rows, columns, "int32")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stac_hsi_ae.quality.pictures._MAX_SIDE", side)
        pictures = ComparisonPictures([1], (rows, columns))
    product = ArrayScene(2 * samples)
    product.block_shape = (16, 32)
    compare(ArrayScene(samples), product, pictures)
    np.testing.assert_array_equal(
        pictures.product.planes, 2 * samples[1:, :: pictures.step, :: pictures.step]
    )
    # The errors rise along rows and columns, so the worst pixel of each cell is its last.
    last_rows, last_columns = (
        np.minimum(np.arange(0, length, pictures.step) + pictures.step, length) - 1
        for length in (rows, columns)
    )
    rmse = np.sqrt(np.mean(samples.astype(float) ** 2, axis=0))
    np.testing.assert_allclose(pictures.errors[0], rmse[np.ix_(last_rows, last_columns)])
    np.testing.assert_allclose(pictures.errors[1], 1)


def test_the_report_is_one_page_in_which_text_stays_text(archive, tmp_path):
    name = '<img src=x onerror="alert(1)">.tif'
    (tmp_path / name).symlink_to(archive.source)
    evaluate(archive.item, tmp_path / name, report=tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert name in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a", "iframe"}
    images = [attributes for tag, attributes in page.tags if tag == "img"]
    assert all(image["src"].startswith("data:image/") for image in images)
    described = " ".join(image["alt"] for image in images)
    for part in ("source", "decoded product", "Error map", "noise by band", "Typical", "Worst", "Code 4"):
        assert part in described
    for part in ("Error map: Relative error", "bias and noise by brightness", "Darkest pixel"):
        assert part in described


def test_the_report_replaces_no_source_and_other_files_only_on_request(archive, tmp_path):
    with pytest.raises(HsiAeError, match="never replaced"):
        evaluate(archive.item, report=archive.source, overwrite=True)
    (tmp_path / "r.html").write_text("mine")
    with pytest.raises(HsiAeError, match="`overwrite=True`"):
        evaluate(archive.item, report=tmp_path / "r.html")


@pytest.mark.parametrize(
    "samples", [np.zeros((1, 1, 1), "uint8"), np.array([[[np.nan, 1e30]], [[2, np.inf]]])]
)
def test_the_report_copes_with_next_to_nothing(tmp_path, samples):
    encode(samples, tmp_path / "out", lossless=True)
    evaluate(tmp_path / "out", samples, report=tmp_path / "r.html")
    assert "exact" in Page(tmp_path / "r.html").text


def test_labels_add_the_same_classification_on_both(tmp_path):
    samples = counts(8, 20, 20)
    labels = write_tif(
        tmp_path / "labels.tif", 1 + (samples[:1] > np.median(samples[0])).astype("u1"), **GRID
    )
    encode(write_tif(tmp_path / "x.tif", samples, **GRID), tmp_path / "out", lossless=True)
    (first, *_) = evaluate(tmp_path / "out", labels=labels, report=tmp_path / "r.html")["tasks"]
    assert first["source"] == first["product"] > 0.8
    assert first["measure"] in Page(tmp_path / "r.html").text


def test_each_sample_is_held_to_its_own_bound(archive, monkeypatch):
    def tighter_in_the_dark(self, decoded):
        return np.where(decoded < 3000, BOUND - 1, BOUND)

    monkeypatch.setattr(Product, "error_bounds", tighter_in_the_dark)
    assert evaluate(archive.item)["within_bound"] is False


BOUNDS = {"a/s.tif": 2, "b/s.tif": 7, "t.tif": 4}


@pytest.fixture
def several(tmp_path):
    """A folder with ``in``, whose three sources have the ``BOUNDS``, and their archive ``out``."""
    for seed, (name, bound) in enumerate(BOUNDS.items()):
        encode(write_tif(tmp_path / "in" / name, small_cube(seed)), tmp_path / "out", max_error=bound)
    return tmp_path


def statuses(result):
    return [(item["max_error"], item["status"]) for item in result["items"]]


def test_an_archive_has_its_totals_and_the_worst_scene_first(several):
    result = evaluate(several / "out")
    assert set(result) == ArchiveEvaluation.__required_keys__
    assert info(several / "out").items() <= result.items()
    assert statuses(result) == [(7, "measured"), (4, "measured"), (2, "measured")]
    assert (result["measured"], result["within_bound"]) == (3, True)
    assert result["items"][1]["snr"] == evaluate(several / "out/t")["snr"]
    assert json.loads(command("evaluate", several / "out", "--json", status=0).stdout) == result
    with pytest.raises(HsiAeError, match="are for one"):
        evaluate(several / "out", labels="labels.tif")


def test_moved_and_renamed_sources_are_found_and_no_file_is_hashed_twice(several, monkeypatch):
    moved = (several / "in").rename(several / "moved")
    (moved / "t.tif").rename(moved / "u.tif")
    (moved / "b").rename(moved / "c")
    hashed, sha256 = [], storage.sha256
    monkeypatch.setattr(storage, "sha256", lambda path: hashed.append(str(path)) or sha256(path))
    result = evaluate(several / "out", moved)
    names = ("c/s.tif", "u.tif", "a/s.tif")
    assert [item["source"] for item in result["items"]] == [str(moved / name) for name in names]
    assert (result["measured"], result["within_bound"]) == (3, True)
    assert len(hashed) == len(set(hashed))
    assert evaluate(several / "out/t", moved)["max_error"] == 4


@pytest.mark.parametrize("names_folder", [False, True])
def test_a_source_that_is_gone_is_no_failure(several, names_folder):
    arguments = ["evaluate", several / "out", *(["--source", several / "in"] if names_folder else [])]
    (several / "in/b/s.tif").unlink()
    result = json.loads(command(*arguments, "--json", status=0).stdout)
    assert statuses(result) == [(7, "recorded"), (4, "measured"), (2, "measured")]
    (several / "in/a/s.tif").unlink()
    (several / "in/t.tif").unlink()
    assert command(*arguments, status=0).stdout.count("no source, errors as recorded") == 3


def test_the_lossy_layer_is_measured_and_the_exact_one_stands_in_for_a_source_that_is_gone(several):
    source = write_tif(several / "in/x.tif", small_cube(5))
    item = product_of(source, several / "out", max_error=9, keep_exact=True)
    layer = asset(item, "exact")
    expected = evaluate(item)
    assert (expected["max_error"], expected["source"]) == (9, str(source))
    cold = layer.rename(several / "cold")
    assert evaluate(item) == expected
    source.unlink()
    with pytest.raises(HsiAeError, match="no longer at"):
        evaluate(item)
    assert statuses(evaluate(several / "out"))[0] == (9, "recorded")

    cold.rename(layer)
    assert evaluate(item, report=several / "r.html") == expected | {"source": str(layer)}
    first = evaluate(several / "out")["items"][0]
    assert (first["status"], first["source"], first["rmse"]) == ("measured", str(layer), expected["rmse"])
    assert statuses(evaluate(several / "out", several / "in"))[0] == (9, "recorded")


def test_remote_sources_and_band_files_that_are_gone_are_no_failure(tmp_path):
    cube = small_cube()
    files = [write_tif(tmp_path / f"bands/x_B{number}.tif", cube[number]) for number in range(1, 6)]
    files.append(write_tif(tmp_path / "far.tif", cube))
    with serve(tmp_path) as server:
        encode([tmp_path / "bands", f"{server.url}/far.tif"], tmp_path / "out", max_error=1)
        assert evaluate(tmp_path / "out")["measured"] == 2
        for file in files:
            file.unlink()
        assert evaluate(tmp_path / "out")["recorded"] == 2


def test_a_broken_bound_comes_first_and_fails_until_the_changed_source_is_encoded(several):
    changed = small_cube(0)
    changed[0, 0, 0] += 5
    write_tif(several / "in/a/s.tif", changed)
    result = json.loads(command("evaluate", several / "out", "--json", status=1).stdout)
    assert (result["broken"], result["within_bound"], result["items"][0]["id"]) == (["s"], False, "s")
    encode(several / "in/a/s.tif", several / "out", max_error=1)
    result = json.loads(command("evaluate", several / "out", "--json", status=0).stdout)
    assert statuses(result)[2:] == [(2, "recorded"), (1, "measured")]


def test_a_damaged_product_fails_and_the_others_are_measured(several):
    next((several / "out/t").glob("residual*")).write_bytes(b"")
    outcome = command("evaluate", several / "out", status=1)
    assert "1 could not be compared" in outcome.stderr
    assert statuses(evaluate(several / "out")) == [(4, "failed"), (7, "measured"), (2, "measured")]


def test_the_report_of_thousands_is_small_and_keeps_text_as_text(several):
    note = '<script>alert("x")</script>'
    item = json.loads((several / "out/t/t.json").read_text())
    item["links"] = []
    item["properties"] |= {"bands": [], "hsi_ae:not_kept": [note]}
    for number in range(2000):
        (several / f"out/n{number}").mkdir()
        (several / f"out/n{number}/n{number}.json").write_text(json.dumps(item | {"id": f"<b>{number}"}))
    assert evaluate(several / "out", report=several / "r.html")["scenes"] == 2003
    page = Page(several / "r.html")
    assert (several / "r.html").stat().st_size < 150_000
    assert f"<b>0: {note}" in page.text and "the first 200 of 2,003" in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "b", "link", "a", "iframe", "img"}


def test_the_report_of_an_archive_replaces_no_source(several):
    moved = shutil.copytree(several / "in", several / "moved")
    for target in (moved / "t.tif", several / "in/t.tif", several / "out/collection.json"):
        with pytest.raises(HsiAeError, match="never replaced"):
            evaluate(several / "out", moved, report=target, overwrite=True)
