"""An exact layer gives back every bit, in the package and in a second decoder, and survives forged sections."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stac_hsi_ae import HsiAeError, decode
from stac_hsi_ae.codec import container
from stac_hsi_ae.codec.exact_layer import LayerPlan
from stac_hsi_ae.codec.fit.exact_layer import fit_layer
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.stages.intervals import Intervals
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.sources.opening import open_product
from tests.codec import reference_exact
from tests.codec.fuzz import mutate, sections_of
from tests.codec.shot_noise import shot_noise
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import counts, mixtures, scene_of

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SHAPE = (16, 18, 20)


def awkward_floats(dtype="float32"):
    cube = (mixtures(*SHAPE) / 1e4 - 0.3).astype(dtype)
    bits = cube.view(f"u{cube.itemsize}")
    cube[1, 2, :6] = -0.0, 0.0, np.inf, -np.inf, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    cube[3, 4, :3] = np.inf
    bits[3, 4, :3] += np.array([1, 12345, 1 << 22], bits.dtype)  # NaNs with payloads, some of them signalling
    cube[:, 9, 5:9] = cube[:, 9, 4:5]
    return cube


def masked_counts():
    cube, mask = counts(*SHAPE), np.ones(SHAPE[1:], bool)
    cube[2, 3:6], cube[5], mask[:4, :4] = -9999, 7, False
    return scene_of(cube, nodata=-9999, mask=mask)


# Each scene has the options to encode it with, and whether its layer is expected to use the intervals.
CASES = {
    "counts": (masked_counts, {"max_error": 4}, True),
    "counts by RMSE": (masked_counts, {"rmse": 30}, False),
    "gaps": (lambda: scene_of(counts(8, 60, 60, noise=40) // 40 * 3), {"max_error": 2}, True),
    "local bounds": (lambda: scene_of(shot_noise(26, 24, 24)[0]), {"noise": 1}, True),
    "scaled counts": (lambda: scene_of((counts(8, 60, 60) / 1e4).astype("f4")), {"max_error": 4.3e-4}, True),
    "floats": (lambda: scene_of(awkward_floats()), {"max_error": 4e-4}, True),
    "floats from codes": (lambda: scene_of(awkward_floats()), {"codes_only": True}, False),
    "doubles": (lambda: scene_of(awkward_floats("float64")), {"max_error": 4e-4}, True),
    "wide integers": (lambda: scene_of((mixtures(*SHAPE) * 1e11).astype("int64")), {"max_error": 4e11}, True),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    make, options, has_intervals = CASES[request.param]
    scene = make()
    item = product_of(scene, tmp_path_factory.mktemp("layer"), keep_exact=True, **options)
    return scene.read(), item, has_intervals


def test_both_decoders_give_back_every_bit(case):
    source, item, has_intervals = case
    assert not same_bits(open_product(item, exact=False).read(), source)
    assert same_bits(decode(item), source)
    samples, layer = reference_exact.decode(
        *(asset(item, key) for key in ("codes", "model", "residual", "exact"))
    )
    assert same_bits(samples, source)
    assert (layer.intervals is not None) == has_intervals


def test_forged_sections_are_refused_or_change_nothing(case, tmp_path):
    source, item, _ = case
    hrefs = open_product(item).hrefs
    sections, rng, n_refused = sections_of(hrefs["exact"], container.EXACT), np.random.default_rng(0), 0
    for number in range(30):
        name = rng.choice(list(sections))
        path = tmp_path / f"{number}.hsx"
        path.write_bytes(container.to_bytes(container.EXACT, sections | {name: mutate(sections[name], rng)}))
        try:
            assert same_bits(Product(hrefs | {"exact": str(path)}, "forged", exact=True).read(), source)
        except HsiAeError:
            n_refused += 1
    assert n_refused > 15


@pytest.mark.parametrize("noise", [0.5, 1])
def test_both_layers_take_little_more_than_a_lossless_product(tmp_path, noise):
    # Every third level is absent, as after a calibration that stretches counts.
    cube = (shot_noise(26, 64, 64)[0].astype("int32") // 2 * 3 // 2).astype("int32")
    lossless = open_product(product_of(cube, tmp_path / "lossless", lossless=True)).fields
    fields = open_product(product_of(cube, tmp_path / "both", noise=noise, keep_exact=True)).fields
    assert fields["size"] < 0.7 * lossless["size"]
    assert fields["size"] + fields["exact_size"] < 1.06 * lossless["size"]


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    """The plan of a residual of three bands, for each type."""
    folder = tmp_path_factory.mktemp("plans")
    cubes = {
        dtype: (counts(3, 8, 8) // 40).astype(dtype) for dtype in ("uint8", "int32", "float32", "float64")
    }
    return {
        dtype: open_product(product_of(cube, folder / dtype, max_error=1)).plan
        for dtype, cube in cubes.items()
    }


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from(["uint8", "int32", "float32", "float64"]), st.sampled_from([0, 2.5, 1e30]))
def test_any_samples_come_back_from_any_others_under_either_stage(plans: dict[str, Plan], data, dtype, bound):
    fitted, near, samples, decoded = data.draw(st.tuples(*[arrays(dtype, (3, 4, 5))] * 4))
    bounds, lossy = np.full(3, float(bound)), plans[dtype]
    corrected = fit_layer(fitted, near, lossy, bounds + np.inf, 1)
    gaps, parameters = (
        corrected.stage.predictor.gaps,
        data.draw(arrays("int64", (3, 9), elements=st.integers(-127, 127))),
    )
    tilted = LayerPlan(
        corrected.lattice, Intervals(corrected.lattice, lossy.local_bounds, bounds, gaps, parameters)
    )
    for plan in (corrected, tilted, fit_layer(fitted, near, lossy, bounds, 1)):
        stored = LayerPlan.from_bytes(plan.to_bytes(), lossy)
        assert same_bits(stored.decode(plan.encode(samples, decoded), decoded), samples)
