import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError, SparkAutoencoder, encode, load_model, open_scene, train
from stac_hsi_ae.engine import NO_JAVA, ThreadEngine
from stac_hsi_ae.model import checkpoint
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.training import fit_pixels
from stac_hsi_ae.scene.bands import compare_bands
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.training import partitions
from tests.support.commands import command, run_python
from tests.support.scenes import write_source
from tests.support.spectra import QUICK, curved_cube, mse, pixels_of

NANOMETRES = 400 + 10 * np.arange(20)


def test_the_command_saves_a_model_of_pixels_as_stored(tmp_path):
    data = curved_cube()
    data[5], data[:, :3] = -9999, -9999
    source = write_source(tmp_path / "scene.tif", data, NANOMETRES, nodata=-9999)
    result = command("train", source, "-o", tmp_path / "model.npz", "--components", 2, "--max-iter", 10)
    assert result.exit_code == 0 and "20 bands to 2 codes" in result.output and "PCA" in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.npz", "scene.tif"]
    model = load_model(tmp_path / "model.npz")
    assert mse(model, pixels_of(data[:, 3:])) < 500
    assert model.model_.wavelengths == pytest.approx(NANOMETRES / 1000)


def test_the_command_scales_by_noise(tmp_path):
    data = curved_cube()
    source = write_source(tmp_path / "scene.tif", data)
    options = ("--components", 2, "--hidden", 0, "--scaling", "noise")
    assert command("train", source, "-o", tmp_path / "model.npz", *options).exit_code == 0
    expected = fit_pixels(pixels_of(data), n_components=2, hidden=0, scaling="noise")
    assert (expected.scale != 1).all() and expected.parameters["scaling"] == "noise"
    codes = load_model(tmp_path / "model.npz").transform(pixels_of(data))
    np.testing.assert_allclose(codes, expected.model.transform(pixels_of(data)), atol=0.01)


def test_scenes_read_by_window_train_like_their_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "_CHUNK_BYTES", 1)
    first, second = curved_cube(70, 140), curved_cube(seed=1)
    np.save(tmp_path / "second.npy", second)
    sources = [
        write_source(tmp_path / "first.tif", first),
        open_scene(tmp_path / "second.npy", axes="band,row,column"),
    ]
    result = train(sources, components=2, **QUICK)
    expected = fit_pixels(np.vstack([pixels_of(first), pixels_of(second)]), n_components=2, **QUICK)
    assert (result.n_pixels, result.n_train) == (11_800, expected.n_train)
    assert result.loss_curve == pytest.approx(expected.loss_curve, rel=1e-3)


@given(st.integers(1, 7), st.integers(0, 999), st.integers(1, 3))
def test_partitions_are_a_multiple_of_the_cores_and_equal_in_valid_pixels(cores, seed, n_scenes):
    rng = np.random.default_rng(seed)
    masks = [rng.random(rng.integers(30, 200, 2)) < rng.uniform(0.2, 1) for _ in range(n_scenes)]
    masks[0][:-5] = False
    scenes = [ArrayScene(np.ones((2, *mask.shape), np.uint8), mask=mask) for mask in masks]
    with pytest.MonkeyPatch.context() as patch, ThreadEngine(cores) as engine:
        patch.setattr(partitions, "_CHUNK_BYTES", 1)
        patch.setattr(partitions, "PARTITION_PIXELS", 3000)
        _, parts = partitions.partition_scenes(engine, scenes)
    numbers = [
        np.concatenate([block.numbers for chunk in part for block in chunk.read()])
        for part in pickle.loads(pickle.dumps(parts))
    ]
    sizes = list(map(len, numbers))
    assert len(sizes) % cores == 0 and max(sizes) - min(sizes) <= 1 and max(sizes) <= 3000
    np.testing.assert_array_equal(
        np.sort(np.concatenate(numbers)), np.flatnonzero(np.concatenate(masks, axis=None))
    )


def test_bad_bands_are_left_out():
    data = curved_cube()
    bands = [Band(good=index != 2) for index in range(20)]
    scene = ArrayScene(data, replace(Metadata.plain(data.shape, data.dtype), bands=bands))
    assert 2 not in train(scene, components=2, **QUICK).model.live


def test_other_bands_are_refused_naming_the_difference(tmp_path):
    source = write_source(tmp_path / "first.tif", curved_cube(), NANOMETRES)
    model = train(source, hidden=0).model
    compare = partial(compare_bands, "the model", model.n_bands, model.wavelengths)
    compare(open_scene(write_source(tmp_path / "drifted.tif", curved_cube(), NANOMETRES + 1)))
    compare(open_scene(curved_cube()))
    shifted = write_source(tmp_path / "shifted.tif", curved_cube(), NANOMETRES + 10 * (NANOMETRES >= 500))
    with pytest.raises(HsiAeError, match=r"band 11 is at 500\.0 nm in the model but 510\.0 nm in shifted"):
        compare(open_scene(shifted))
    with pytest.raises(HsiAeError, match="first has 20 bands but short has 19"):
        train([source, write_source(tmp_path / "short.tif", curved_cube(bands=19))])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["empty.tif", "-o", "m.npz"], "no valid sample"),
        (["missing.tif", "-o", "m.npz"], "missing.tif"),
        (["scene.tif", "-o", "empty.tif"], "--overwrite"),
        (["scene.tif", "-o", "scene.tif", "--overwrite"], "is a file of a source"),
        (["scene.tif", "-o", "m.npz", "--checkpoint", "scene.tif"], "is a file of a source"),
        (["scene.tif", "-o", "m.npz", "--checkpoint", "empty.tif"], "not a training checkpoint"),
        (["scene.tif", "-o", "m.npz", "--checkpoint", "./m.npz"], "must be another file"),
        (["scene.tif", "-o", "empty.tif/m.npz"], "not a writable folder"),
        (["scene.tif", "-o", "m.npz", "--components", "21"], "more than the 20 bands"),
        (["scene.tif", "-o", "m.npz", "--master", "locale"], "local[*]"),
        (["scene.tif", "-o", "m.npz", "--master", "local[2]"], NO_JAVA),
    ],
    ids=range(11),
)
def test_bad_requests_get_one_line_and_change_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    write_source("scene.tif", curved_cube())
    write_source("empty.tif", 0 * curved_cube(), nodata=0)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = command("train", *arguments)
    assert (result.exit_code, result.output.count("\n")) == (1, 1) and message in result.output
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match="variabel"):
        train(curved_cube(), variabel="cube")


def test_neither_the_model_nor_the_checkpoint_replaces_a_file_of_an_archive_or_its_source(tmp_path):
    source = write_source(tmp_path / "scene.tif", curved_cube())
    (item,) = encode(source, tmp_path / "archive", max_error=5).items
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    protected = [path for path in before if not path.name.startswith(".")]
    assert {Path(source), Path(item)} < set(protected)
    for target in protected:
        with pytest.raises(HsiAeError, match="never replaced"):
            train(item, target, hidden=0, overwrite=True)
        with pytest.raises(HsiAeError, match="never replaced"):
            train(item, hidden=0, checkpoint=target)
    estimator = SparkAutoencoder(2, hidden=0).fit(pixels_of(curved_cube()))
    for target in set(protected) - {Path(source)}:
        with pytest.raises(HsiAeError, match="file of an archive"):
            estimator.save(target, overwrite=True)
    with pytest.raises(HsiAeError, match="file of an archive"):
        train(source, next(tmp_path.glob("archive/models/*.hsm")), hidden=0, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_the_checkpoint_outlasts_a_failure_to_save_the_model(tmp_path, monkeypatch):
    def full_disk(model):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Model, "to_bytes", full_disk)
        train(curved_cube(), tmp_path / "model.npz", components=2, **QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["model.npz.checkpoint"]

    monkeypatch.delattr("stac_hsi_ae.model.training.warm_up")  # only a resumed run can do without
    train(curved_cube(), tmp_path / "model.npz", components=2, **QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["model.npz"]


def test_training_on_threads_imports_neither_spark_nor_scikit_learn(tmp_path):
    code = (
        "import sys, stac_hsi_ae; stac_hsi_ae.train(sys.argv[1], max_iter=1);"
        "print({'pyspark', 'sklearn', 'scipy', 'mlflow', 'pandas'} & set(sys.modules))"
    )
    source = write_source(tmp_path / "scene.tif", curved_cube())
    assert run_python("-c", code, source).stdout == "set()\n"


def test_enmap_tiles_with_dead_bands_train_as_one(shared):
    tiles = sorted((shared / "data/enmap-potsdam").glob("enmap_potsdam_tile_*.tif"))
    result = train(tiles, components=8, hidden=32, max_iter=10)
    assert (result.model.n_bands, len(result.model.live)) == (
        224,
        218,
    ) and result.test_mse < 0.8 * result.pca_mse
