"""A bound means the units that the user names, and one that would erase the scene is refused."""

from dataclasses import replace

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.product.sampling import sample_scene
from stac_hsi_ae.scene.metadata import Band
from tests.support.scenes import counts, mixtures, scene_of


def scaled(scales):
    scene = scene_of(counts(len(scales), 20, 24))
    return scene.replace(meta=replace(scene.meta, bands=tuple(Band(scale=scale) for scale in scales)))


def test_a_physical_bound_is_divided_by_each_bands_scale():
    sample = sample_scene(scaled([1e-4, -1e-5, 1e-3, 1]), Request(max_error=3e-4, units="physical"))
    assert sample.error_bounds.bounds.tolist() == [3, 30, 0.3, 3e-4]


def test_a_physical_rmse_holds_for_the_largest_scale():
    assert sample_scene(scaled([1e-4, 1e-5]), Request(rmse=1e-3, units="physical")).request.rmse == 10


@pytest.mark.parametrize("name", ["max_error", "rmse"])
def test_a_bound_for_counts_is_refused_for_reflectance(name):
    cube = (mixtures() / 10_000).astype(np.float32)
    cube[:, :5] = -9999
    cube[-1, 5:] = np.arange(56)
    with pytest.raises(HsiAeError, match=f"`{name}` of 10 in stored units is wider .* span about 0.267"):
        sample_scene(scene_of(cube), Request(**{name: 10}))


def test_the_refusal_points_to_the_other_units():
    with pytest.raises(HsiAeError, match=r"10 in physical units .*`units='stored'`"):
        sample_scene(scaled([1e-4] * 5), Request(max_error=10, units="physical"))


def test_a_constant_scene_takes_any_bound():
    assert not sample_scene(scene_of(np.full((5, 9, 9), 7, np.int16)), Request(max_error=10)).live.any()


@pytest.mark.parametrize(
    ("options", "described"),
    [
        ({}, {"mode": "noise"}),
        ({"noise": 0.5, "units": "physical"}, {"mode": "noise"}),
        ({"noise": 1}, {"mode": "noise", "noise": 1}),
        ({"noise": 0}, {"mode": "lossless"}),
        ({"max_error": 2}, {"mode": "max-error", "max_error": 2}),
        ({"rmse": 2, "units": "physical"}, {"mode": "rmse", "rmse": 2, "units": "physical"}),
    ],
)
def test_requests_that_mean_the_same_are_described_alike(options, described):
    assert Request(**options).to_dict() == described


@pytest.mark.parametrize(
    "options", [{"noise": -1}, {"noise": np.nan}, {"noise": 1, "rmse": 1}, {"units": "nm"}]
)
def test_senseless_multiples_and_units_are_refused(options):
    with pytest.raises(HsiAeError, match=f"`{next(iter(options))}`"):
        Request(**options)
