"""Whatever the shape, type, values and mask, every mode keeps its error bound."""

import tempfile

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError, decode, info, open_scene
from stac_hsi_ae.scene.metadata import DTYPES
from tests.support.products import product_of, same_bits
from tests.support.scenes import mixtures, scene_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def _values(rng, shape, dtype, texture):
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    if texture == "any bits":
        return rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)
    if texture == "constant":
        return np.full(shape, rng.choice([0, 1, 100]), dtype)
    if texture == "limits":
        inward = rng.integers(0, 12, shape).astype(dtype)
        return np.where(
            rng.random(shape) < 0.5, dtype.type(limits.min) + inward, dtype.type(limits.max) - inward
        )
    if texture == "near zero":
        return rng.integers(0 if dtype.kind == "u" else -4, 5, shape).astype(dtype)
    smooth = mixtures(*shape, seed=rng.integers(1000)) / 6000
    if dtype.kind == "f":
        return ((smooth - rng.choice([0, 0.5])) * 10.0 ** rng.choice([-30, -4, 0, 3, 30])).astype(dtype)
    return (smooth * min(limits.max, rng.choice([1e3, 1e6, 1e9, 1e17]))).astype(dtype)


@st.composite
def scenes(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    shape = tuple(
        draw(st.sampled_from(sizes)) for sizes in ([1, 3, 5, 24, 37], [1, 2, 23, 70], [1, 3, 40, 131])
    )
    dtype = np.dtype(draw(st.sampled_from([*DTYPES, "float32", "float64"])))
    texture = draw(st.sampled_from(["smooth", "smooth", "any bits", "constant", "limits", "near zero"]))
    cube = _values(rng, shape, dtype, texture)
    nodata = draw(st.sampled_from([None, 0, 2, np.nan if dtype.kind == "f" else None]))
    specials = [] if nodata is None else [nodata]
    if dtype.kind == "f":
        specials += [np.nan, np.inf, -np.inf, -0.0]
    for value in specials:
        where = draw(st.sampled_from(["nowhere", "samples", "band", "border"]))
        if where == "samples":
            cube[rng.random(shape) < 0.05] = value
        elif where != "nowhere":
            cube[np.s_[-1] if where == "band" else np.s_[:, : shape[1] * 19 // 20, : shape[2] - 2]] = value
    if draw(st.booleans()):
        cube[:, :, 1::3] = cube[:, :, :-1:3]
    scene = scene_of(cube, nodata, rng.random(shape[1:]) < 0.8 if draw(st.booleans()) else None)
    valid = scene.block_of(cube, scene.read_mask()).valid
    assume(valid is None or valid.any())
    return scene, cube, np.ones(shape, bool) if valid is None else valid


def _errors(scene, cube, valid, **options):
    """Measure the errors of the valid samples, and check that all others came back as they were."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            item = product_of(scene, folder, **options)
        except HsiAeError as error:
            assume("wider than the spread" not in str(error))
            raise
        decoded, mask, fields = decode(item), open_scene(item).read_mask(), info(item)
        bounds = open_scene(item).error_bounds(decoded)
    assert same_bits(decoded[~valid], cube[~valid])
    assert np.array_equal(mask, scene.read_mask())
    still_valid = scene.block_of(decoded, mask).valid
    assert valid.all() if still_valid is None else np.array_equal(still_valid, valid)
    low, high = (np.where(valid, pick(decoded, cube), 0) for pick in (np.fmin, np.fmax))
    wide = np.longdouble
    errors = high.astype(wide) - low.astype(wide)
    assert np.all(errors.astype(float) <= bounds)
    return errors, decoded, fields


def _spread(cube, valid):
    return float(np.median(np.abs(cube[valid].astype(np.longdouble)))) or 1.0


@settings(max_examples=60)
@given(scenes())
@np.errstate(invalid="ignore")
def test_lossless_is_bit_exact(case):
    assert same_bits(_errors(*case, lossless=True)[1], case[1])


@settings(max_examples=90)
@given(scenes(), st.sampled_from([1e-15, 1e-7, 1e-4, 0.003, 0.05, 1]), st.booleans())
@np.errstate(invalid="ignore")
def test_no_valid_sample_is_beyond_its_bound(case, share, by_band):
    bounds = np.full(len(case[1]), share * _spread(*case[1:]) / 4)
    if by_band:
        bounds *= np.arange(len(bounds)) % 3
    errors, _, fields = _errors(*case, max_error=bounds.tolist())
    assert np.all(errors.astype(float) <= bounds[:, None, None])
    assert fields["measured_max_error"] == pytest.approx(float(errors.max()))


@given(scenes(), st.sampled_from([1e-9, 1e-4, 0.003, 0.05]))
@np.errstate(invalid="ignore")
def test_rmse_is_never_above_the_target(case, share):
    target = share * _spread(*case[1:])
    assume(target > 0)
    errors, _, fields = _errors(*case, rmse=target)
    rmse = float(np.sqrt(np.mean(errors[case[2]] ** 2)))
    assert rmse <= target
    assert fields["measured_rmse"] == pytest.approx(rmse, rel=1e-9, abs=1e-150)


@given(scenes(), st.sampled_from([{}, {"codes_only": True}]))
@np.errstate(invalid="ignore")
def test_the_recorded_errors_are_the_real_ones(case, options):
    errors, _, fields = _errors(*case, **options)
    assert np.all(errors <= np.reshape(fields.get("max_error", np.inf), (-1, 1, 1)))
    assert fields["measured_max_error"] == pytest.approx(float(errors.max()))
