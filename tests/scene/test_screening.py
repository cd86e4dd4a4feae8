from dataclasses import replace

import numpy as np
import pytest

from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.screening import Screen, find_border, screened, spectral_bands
from tests.support import fields

GAINS = np.linspace(0.8, 1.2, 24)


@pytest.mark.parametrize(
    ("bands", "expected"),
    [
        ([Band(wavelength=0.5), Band(), Band(wavelength=0)], [True, False, False]),
        ([Band(), Band(color="alpha"), Band("Alpha")], [True, False, False]),
        ([Band(wavelength=0.5), Band(wavelength=0.6, color="alpha")], [True, False]),
        ([Band(wavelength=0.5)] * 3 + [Band(wavelength=0.8, color="alpha")], [True] * 4),
        ([Band(color="alpha")], [True]),
    ],
)
def test_alpha_bands_and_those_without_a_wavelength_are_not_of_the_spectrum(bands, expected):
    assert spectral_bands(Metadata(1, 1, np.dtype("u1"), bands)).tolist() == expected


@pytest.mark.parametrize("corner", range(4))
@pytest.mark.parametrize(
    "fill",
    [-9990 * GAINS, -0.9999 * GAINS, np.linspace(-300, 300, 24), 200 * GAINS, 65535 * GAINS, 0 * GAINS],
)
def test_a_fill_under_any_gains_and_offsets_is_empty(fill, corner):
    cube = fields.cube().astype("f4")
    is_border = np.flip(np.indices((40, 48)).sum(axis=0) < 5, [(), 0, 1, (0, 1)][corner])
    cube[:, is_border] = fill[:, None]
    cube[:2], cube[5], cube[7, 20:25] = 7, np.nan, fields.NODATA
    valid = screened(fields.scene(cube)).read_block(bands=[3]).valid
    np.testing.assert_array_equal(valid[0], ~is_border)


@pytest.mark.parametrize("frame", [None, 0, -9990, np.nan])
@pytest.mark.parametrize("repeats", [1, 4])
def test_a_negative_fill_that_reaches_no_corner_is_empty(frame, repeats):
    cube = np.tile(fields.cube(), (1, repeats, repeats)).astype("f4")
    rows, columns = np.indices(cube.shape[1:])
    is_empty = columns < 6 * np.sin(np.pi * rows / len(rows)) - 2
    cube[:, is_empty] = -9990 * GAINS[:, None]
    if frame is not None:
        cube[:, :9] = cube[:, -9:] = frame
        is_empty[:9] = is_empty[-9:] = True
    np.testing.assert_array_equal(screened(fields.scene(cube)).read_block().valid[0], ~is_empty)


def test_a_fill_may_be_the_least_value_in_some_bands_and_the_greatest_in_others():
    cube = fields.cube()
    cube[:, :, :5] = np.repeat([0, 32767], 12)[:, None, None]
    assert find_border(fields.scene(cube)).values.tolist() == [0] * 12 + [32767] * 12


@pytest.mark.parametrize("brightness", [0.01, 8])
def test_a_target_that_repeats_within_a_scene_is_no_border(brightness):
    cube = fields.cube().astype("f4")
    cube[:, 20:24, 20:24] = brightness * fields.SPECTRA[1][:, None, None]
    assert screened(fields.scene(cube)).read_block().valid is None


@pytest.mark.parametrize(
    "surface", [fields.SPECTRA[0], 0.8 * fields.SPECTRA.min(axis=0), 6000 * GAINS[::-1] / 1.5]
)
def test_a_uniform_surface_in_a_corner_is_no_border(surface):
    cube = fields.cube()
    cube[:, :10, :10] = surface[:, None, None]
    assert find_border(fields.scene(cube)) is None


def test_dark_or_negative_pixels_are_no_border():
    without_noise = (fields.SPECTRA * [[0.05], [1], [1], [1]])[fields.truth()].transpose(2, 0, 1)
    dark_water = fields.cube() // np.where(fields.truth(), 1, 1500).astype("i2")
    for cube in (without_noise, dark_water, -fields.cube(), np.full((24, 9, 9), -GAINS[:, None, None])):
        assert Screen.of(fields.scene(cube)).border is None


def test_what_an_alpha_band_hides_is_empty():
    alpha = np.where(np.indices((40, 48))[1] % 7, 255, 0).astype("i2")
    meta = fields.scene().meta
    meta = replace(meta, bands=(*meta.bands, Band(color="alpha")))
    scene = ArrayScene(np.vstack([fields.cube(), alpha[None]]), meta)
    np.testing.assert_array_equal(screened(scene).read_block().valid[0], alpha > 0)
