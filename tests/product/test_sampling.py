"""The sample on which the encoder trains and plans, and its codes."""

from dataclasses import replace

import numpy as np
import pytest

from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.engine import ThreadEngine
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.chunks import tile_codes
from stac_hsi_ae.product.format import as_perceptron
from stac_hsi_ae.product.model_preparation import prepare_model
from stac_hsi_ae.product.sampling import EncodedSample, pool_scenes, sample_scene
from stac_hsi_ae.product.writer import write_product
from tests.support.scenes import counts, scene_of, small_cube


def test_the_noise_of_a_scene_is_what_was_added():
    assert np.median(sample_scene(scene_of(counts(120, 64, 64, noise=20)), Request()).noise) == pytest.approx(
        20, rel=0.15
    )


@pytest.mark.parametrize("nodata", [None, -1])
def test_the_planner_gets_the_codes_that_a_tile_would(nodata):
    cube = counts()
    cube[:, :, 1::3] = cube[:, :, :-1:3]
    if nodata is not None:
        cube[:, :5, :5] = cube[7, 20:30] = nodata
    shared, encoded = prepare_model(scene_of(cube, nodata), Request(max_error=3))
    sample = encoded.sample
    grid = shared.grid
    assert sample.tile.repeats.any()
    np.testing.assert_array_equal(encoded.stored_codes(grid), tile_codes(shared.model, grid, sample.tile))


def test_the_nodata_value_of_a_models_first_scene_does_not_apply_to_another():
    cube = counts()
    cube[7, 20:30] = 0
    shared, encoded = prepare_model(scene_of(cube), Request(max_error=3))
    again = EncodedSample.of(encoded.sample, replace(shared.model, nodata=0))
    np.testing.assert_array_equal(again.codes, encoded.codes)


def test_writing_does_not_compute_the_samples_codes_again(tmp_path, monkeypatch):
    scene, request = scene_of(small_cube()), Request(max_error=3)
    shared, encoded = prepare_model(scene, request)
    calls, transform = [], Model.transform

    def counting(*arguments, **options):
        calls.append(arguments)
        return transform(*arguments, **options)

    monkeypatch.setattr(Model, "transform", counting)
    with ThreadEngine(1) as engine:
        write_product(scene, shared, request, tmp_path, engine, encoded_sample=encoded)
    assert len(calls) == 1  # for the scene's one tile


def test_a_stored_decoder_gives_the_same_pixels_as_a_perceptron():
    shared, encoded = prepare_model(scene_of(counts()), Request(codes_only=True))
    decoder = shared.decoder
    assert decoder.n_hidden
    expected = decoder.features(encoded.codes) @ decoder.output.values
    np.testing.assert_allclose(as_perceptron(decoder)(encoded.codes), expected, rtol=1e-9)


def test_pooling_stacks_the_middles_of_like_scenes_with_their_masks():
    first, wide = small_cube(0), small_cube(1, width=30)
    mask = np.arange(20 * 30).reshape(20, 30) % 7 > 0
    scene = scene_of(first)
    unlike = [
        scene_of(small_cube(bands=5)),
        scene_of(small_cube(width=10)),
        scene_of(first.astype(np.float32)),
        scene_of(first, nodata=0),
        scene_of(first, mask=np.zeros((20, 24), bool)),
    ]
    pooled = pool_scenes(scene, [scene, *unlike, scene_of(wide, mask=mask)])
    np.testing.assert_array_equal(pooled.read(), np.concatenate([first, wide[:, :, 3:27]], axis=1))
    np.testing.assert_array_equal(pooled.read_mask(), np.vstack([np.ones((20, 24), bool), mask[:, 3:27]]))
    assert pool_scenes(scene, [scene, *unlike]) is scene
