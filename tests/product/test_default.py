"""The default keeps every sample within half of its own noise, and keeps exactly what has none."""

import tempfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stac_hsi_ae import decode, open_scene
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.product import sampling
from stac_hsi_ae.scene.metadata import DTYPES, Band
from tests.codec.shot_noise import shot_noise
from tests.support.products import product_of
from tests.support.scenes import counts, mixtures, scene_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def planned_on_top(monkeypatch):
    """Scenes are planned on their first 48 rows, as a large scene is on some patches."""
    monkeypatch.setattr(sampling, "_MAX_VALUES_OF_WHOLE_SCENE", 0)
    monkeypatch.setattr(
        sampling, "_read_patches", lambda scene, border: ([scene.block_of(scene.read()[:, :48].copy())], 0.5)
    )


def rmse_over_noise(errors, noise):
    """In the median band."""
    return np.median(np.sqrt(np.mean(errors**2, axis=(1, 2)) / np.mean(noise**2, axis=(1, 2))))


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_the_error_follows_shot_noise(tmp_path, dtype):
    cube, noise = shot_noise()
    cube = cube.astype(dtype)
    product = open_scene(product_of(cube, tmp_path))
    decoded = product.read()
    errors = decoded - cube.astype(float)
    for part in (np.s_[:, :, :16], np.s_[:, :, 16:]):
        assert 0.2 < rmse_over_noise(errors[part], noise[part]) < 0.36
    assert product.error_bounds(decoded).max(axis=(1, 2)).tolist() == product.fields["max_error"]


def test_any_multiple_of_the_noise_can_be_asked_for():
    scene = scene_of(shot_noise()[0])
    half, double = (sampling.sample_scene(scene, Request(noise=k)).error_bounds.bounds for k in (None, 2))
    assert double == pytest.approx(4 * half, rel=0.02)


def test_a_dark_sample_far_from_its_prediction_meets_its_own_bound(tmp_path):
    cube = shot_noise()[0].astype(np.int16)
    rng = np.random.default_rng(0)
    absorbed = rng.random(cube.shape) < 0.001
    cube[absorbed] = rng.integers(100, 200, absorbed.sum())
    errors = np.abs(decode(product_of(cube, tmp_path)) - cube)
    assert errors[absorbed].max() <= 12
    assert errors.max() > 30


def test_a_lake_that_the_sample_missed_keeps_its_noise(tmp_path, planned_on_top):
    signal = mixtures(60, 96, 80, noise=0)
    signal[:, 48:] /= 20
    cube = np.random.default_rng(0).poisson(signal).astype(np.int16)
    errors = decode(product_of(cube, tmp_path)) - cube.astype(float)
    assert rmse_over_noise(errors[:, 48:], np.sqrt(signal[:, 48:])) < 0.36
    assert errors[:, :48].any()


@pytest.mark.parametrize("pattern", ["columns", "rows", "diagonals"])
def test_the_offsets_of_detectors_are_not_noise(tmp_path, pattern):
    rows, columns = np.mgrid[:96, :96]
    detectors = {"columns": columns, "rows": rows, "diagonals": rows + columns}[pattern]
    offsets = np.random.default_rng(0).normal(0, 100, (48, 192))[:, detectors]
    cube = (mixtures(48, 96, 96, noise=10) + offsets).astype(np.float32)
    errors = decode(product_of(cube, tmp_path)) - cube
    assert 0.2 < np.median(errors.std(axis=(1, 2))) / 10 < 0.36


def _ancillary_bands(cube):
    rng, shape = np.random.default_rng(0), cube.shape[1:]
    rows, columns = np.indices(shape)
    return {
        "flags": rng.choice([0, 1, 2, 4, 8, 16], shape),
        "bits": np.packbits(rng.random((8, *shape)) < 0.2, axis=0)[0],
        "random classes": rng.integers(0, 40, shape),
        "classes of brightness": cube[-1] // 200 * 40,
        "index": 10_000 * (cube[30] - cube[12]) / (cube[30] + cube[12]),
        "angle": 3000 + 500 * np.sin(rows / 20) * np.cos(columns / 30),
        "column": columns * 10,
    }


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("name", [*_ancillary_bands(mixtures()), "all"])
def test_bands_without_sensor_noise_are_exact(name, dtype):
    cube = mixtures(60, 64, 64)
    added = [band for key, band in _ancillary_bands(cube).items() if name in (key, "all")]
    scene = scene_of(np.concatenate([cube, added]).astype(dtype))
    bounds = sampling.sample_scene(scene, Request()).error_bounds.bounds
    assert not bounds[60:].any()
    assert np.count_nonzero(bounds[:60]) > 55


def test_an_index_in_the_middle_of_the_spectrum_is_exact_and_a_jagged_stretch_is_not():
    cube = mixtures(120, 64, 64)
    cube[60:76] = cube[60 + np.arange(16) * 7 % 16]
    cube[20] = _ancillary_bands(cube)["index"]
    bounds = sampling.sample_scene(scene_of(cube.astype(np.int16)), Request()).error_bounds.bounds
    assert np.flatnonzero(bounds == 0).tolist() == [20]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_simulation_without_noise_is_exact(dtype):
    rows, columns = np.indices((64, 64))
    cube = np.exp(np.sin(np.linspace(1, 9, 40)[:, None, None] * np.sin(rows / 15) + columns / 20)).astype(
        dtype
    )
    assert not sampling.sample_scene(scene_of(cube), Request()).error_bounds.bounds.any()


def test_a_band_without_a_wavelength_among_bands_with_one_is_exact():
    scene = scene_of(counts())
    bands = (*(Band(wavelength=0.4 + band / 100) for band in range(39)), Band("quality"))
    sample = sampling.sample_scene(scene.replace(meta=replace(scene.meta, bands=bands)), Request())
    assert np.flatnonzero(sample.error_bounds.bounds == 0).tolist() == [39]


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("faulty", [False, True])
def test_saturated_samples_and_no_others_come_back_saturated(tmp_path, dtype, faulty):
    limit = np.array(4500.3).astype(dtype)
    cube = np.minimum(mixtures(60, 64, 64).astype(dtype), limit)
    if faulty:
        cube[:, 5, 5] = 30_000
    decoded = decode(product_of(cube, tmp_path))
    piled = (cube == limit).sum(axis=(1, 2)) >= 20
    assert np.array_equal(decoded[piled] >= limit, cube[piled] >= limit)
    assert np.array_equal(decoded[piled] == limit, cube[piled] == limit)
    assert np.all(decoded.max(axis=(1, 2)) == cube.max(axis=(1, 2)))
    assert piled.sum() > 10
    assert (decoded != cube)[piled].mean() > 0.5


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_samples_that_were_clipped_at_zero_are_exact(tmp_path, dtype):
    cube = np.maximum(shot_noise()[0] - 130, 0).astype(dtype)
    decoded = decode(product_of(cube, tmp_path))
    clipped = (cube == 0).sum(axis=(1, 2)) >= 3
    assert not decoded[clipped][cube[clipped] == 0].any()
    assert decoded[clipped].min() == 0
    assert (decoded != cube)[clipped].mean() > 0.5


def test_a_few_negative_samples_do_not_undo_the_clipping_at_zero(tmp_path):
    cube = np.maximum(shot_noise()[0] - 130, 0).astype("int16")
    clipped = (cube == 0).sum(axis=(1, 2)) >= 30
    cube[clipped, 5, 5], cube[clipped, 7, 9] = -1, -40
    decoded = decode(product_of(cube, tmp_path))
    at_most_zero = cube[clipped] <= 0
    assert clipped.any() and np.array_equal(decoded[clipped][at_most_zero], cube[clipped][at_most_zero])


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_saturation_that_the_sample_missed_is_exact(tmp_path, planned_on_top, dtype):
    cube = mixtures(60, 96, 80)
    cube[:, 90, :9] *= 2
    limit = np.array(6000.3).astype(dtype)
    cube = np.minimum(cube.astype(dtype), limit)
    decoded = decode(product_of(cube, tmp_path))
    assert np.all(decoded[cube == limit] == limit)
    assert decoded.max() == limit


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([1e-6, 1, 1e5]), st.booleans())
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_local_bound_holds_after_the_cast_to_every_type(dtype, seed, gain, has_nodata):
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    cube = shot_noise(30, 40, 40, seed)[0]
    if dtype.itemsize == 1:
        cube = cube / 45 + rng.normal(0, 1, cube.shape) * np.sqrt(np.abs(cube)) / 12
    elif dtype.itemsize > 2:
        cube *= gain if dtype.kind == "f" else max(gain, 1)
    wild = rng.random(cube.shape) < 0.002
    cube[wild] *= rng.uniform(-1, 3, wild.sum())
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    cube = np.clip(cube, limits.min, limits.max).astype(dtype)
    with tempfile.TemporaryDirectory() as folder:
        product = open_scene(product_of(scene_of(cube, cube[3, 3, 3].item() if has_nodata else None), folder))
        decoded = product.read()
        bounds = np.minimum(product.error_bounds(decoded), product.error_bounds(cube))
    errors = np.abs(decoded.astype(float) - cube)
    assert np.all(errors <= bounds)
    assume(errors.any())
    assert np.all(decoded.max(axis=(1, 2)) <= cube.max(axis=(1, 2)))
