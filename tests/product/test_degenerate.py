"""Any valid cube encodes in every mode, without a warning of NumPy's.

For a longer search, set DEGENERATE_CUBES to a number of cubes. A thousand take about three minutes.
"""

import os

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, open_scene
from stac_hsi_ae.scene.metadata import DTYPES
from tests.support.products import product_of, same_bits
from tests.support.scenes import mixtures, scene_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SHAPES = [
    (1, 1, 1),
    (26, 1, 1),
    (26, 1, 70),
    (1, 30, 30),
    (3, 20, 20),
    (26, 2, 2),
    (26, 24, 40),
    (26, 66, 130),
]
PLACES = ["near zero", "lowest", "highest", "far", "whole range", "tiny", "each band its own"]
MODES = ["default", "lossless", "max_error", "rmse", "codes_only", "keep_exact"]


def texture(rng, shape):
    """Give values from 0 to 1."""
    smooth = (mixtures(*shape, seed=rng.integers(1000)) / 6000).clip(0, 1)
    is_first = rng.random(shape[1:]) < rng.choice([0.01, 0.5])
    textures = {
        "mixtures": smooth,
        "noise": rng.random(shape),
        "clipped": np.minimum(smooth, np.quantile(smooth, rng.choice([0.1, 0.6]))),
        "dead bands": smooth * (rng.random((shape[0], 1, 1)) < rng.choice([0.1, 0.9])),
        "constant": np.ones(shape) * rng.choice([0, 0.5]),
        "two values": 1.0 * (rng.random(shape) < rng.choice([0.01, 0.5])),
        "two spectra": np.where(is_first, smooth[:, :1, :1], smooth[:, -1:, -1:]),
        "rank one": smooth[:, :1, :1] * smooth[:1],
        "copied bands": smooth[rng.integers(min(shape[0], 3), size=shape[0])],
        "one spike": 1.0 * (np.arange(smooth.size) == rng.integers(smooth.size)).reshape(shape),
        "ramp": np.linspace(0, 1, smooth.size).reshape(shape),
    }
    return textures[rng.choice(list(textures))]


def placed(rng, shares, dtype, place):
    """Put values from 0 to 1 somewhere in a type's range."""
    if place == "each band its own":
        return np.array([placed(rng, band, dtype, rng.choice(PLACES[:-1])) for band in shares])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        top, steps = float(limits.max), np.rint(shares * 100)
        return {
            "near zero": shares - 0.5,
            "lowest": -top * (1 - steps * float(limits.eps)),
            "highest": top * shares,
            "far": 10.0 ** rng.choice([6, 15, 25]) * (1 + steps * float(limits.eps)),
            "whole range": top * (2 * shares - 1),
            "tiny": steps * float(rng.choice([limits.smallest_subnormal, limits.tiny, 1e-25])),
        }[place].astype(dtype)
    limits = np.iinfo(dtype)
    span = 2 if place == "tiny" else min(limits.max // 2, rng.choice([100, 5000]))
    steps = (shares * span).astype(dtype)
    if place == "whole range":
        return (0.999 * (shares * (limits.max - limits.min) + limits.min)).astype(dtype)
    if place == "highest":
        return limits.max - steps
    return steps + {"lowest": limits.min, "far": limits.max // 3}.get(place, 0)


def random_case(seed):
    """Give a valid scene, and the options to encode it with."""
    rng = np.random.default_rng(seed)
    shape = SHAPES[rng.choice(len(SHAPES), p=[0.03, 0.05, 0.07, 0.1, 0.1, 0.05, 0.4, 0.2])]
    dtype = np.dtype(rng.choice([*DTYPES, "int32", "float32", "float64"]))
    cube = placed(rng, texture(rng, shape), dtype, rng.choice(PLACES))
    spread = min(float(np.median(cube.max(axis=(1, 2)) / 4 - cube.min(axis=(1, 2)) / 4)), 1e300) or 1.0
    nodata = None
    if rng.random() < 0.5:
        is_gap = rng.random(shape[rng.integers(2) :]) < rng.choice([0.5, 0.9, 0.99, 1])
        cube[np.broadcast_to(is_gap, shape)] = 0
        cube[:, 0, 0] += cube[:, 0, 0] == 0
        nodata = [0, 0, None][rng.integers(3)]
    bound = max(spread * rng.choice([1e-6, 0.01, 0.5]), 5e-324)
    mode = MODES[seed % len(MODES)]
    options = {"default": {}, "max_error": {mode: bound}, "rmse": {mode: bound}}.get(mode, {mode: True})
    return scene_of(cube, nodata), options


def assert_encodes(scene, options, folder):
    """Hold a scene's product to what was asked."""
    item = product_of(scene, folder, **options)
    source, decoded = scene.read_block(), decode(item)
    valid = np.ones(decoded.shape, bool) if source.valid is None else source.valid
    assert same_bits(decoded[~valid], source.samples[~valid])
    errors = np.abs(decoded.astype(np.longdouble) - source.samples)
    bounds = np.minimum(open_scene(item).error_bounds(decoded), options.get("max_error", np.inf))
    assert (errors.astype(float) <= bounds)[valid].all()
    assert np.sqrt(np.mean(errors[valid] ** 2)) <= options.get("rmse", np.inf)
    if options.keys() & {"lossless", "keep_exact"}:
        assert same_bits(decoded, source.samples)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DEGENERATE_CUBES", 12))))
def test_a_random_degenerate_cube_encodes(seed, tmp_path):
    try:
        assert_encodes(*random_case(seed), tmp_path)
    except HsiAeError as error:
        assert "wider than the spread" in str(error)


def huge_with_a_corner_of_one_spectrum():
    cube = (mixtures(26, 24, 40) / 6000).clip(0.6, 1) * np.finfo("f8").max
    cube[:, :8, :8] = cube[:, :1, :1]
    return scene_of(cube), {"lossless": True}


def subnormal():
    return scene_of(mixtures(26, 24, 40).astype("f8") * 1e-320), {}


def subnormal_with_a_target():
    return scene_of(mixtures(26, 66, 130).astype("f8") * 1e-320), {"rmse": 1e-319}


def errors_whose_squares_vanish():
    return scene_of(mixtures(26, 24, 40).astype("f8") * 1e-200), {"rmse": 1e-199}


def zeros_beside_huge_values():
    is_huge = np.random.default_rng(0).random((3, 20, 20)) < 0.5
    return scene_of(is_huge * np.finfo("f4").max), {"rmse": 1e37}


@pytest.mark.parametrize(
    "make_case",
    [
        huge_with_a_corner_of_one_spectrum,
        subnormal,
        subnormal_with_a_target,
        errors_whose_squares_vanish,
        zeros_beside_huge_values,
    ],
)
def test_a_cube_at_the_limits_of_its_type_encodes(make_case, tmp_path):
    assert_encodes(*make_case(), tmp_path)


def test_a_long_and_narrow_cube_of_bytes_encodes_and_decodes_to_geotiff(tmp_path):
    cube = (mixtures(4, 2001, 2) / 30).astype("u1")
    item = product_of(scene_of(cube), tmp_path / "archive", lossless=True)
    assert same_bits(open_scene(decode(item, tmp_path / "back.tif")).read(), cube)
