"""Which scenes share a model, and that its codes have one scale."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import odc.stac
import pystac
import pytest
import rasterio

from stac_hsi_ae import HsiAeError, SparkPCA, decode, encode, open_scene
from stac_hsi_ae.archive import model_choice
from stac_hsi_ae.codec import container
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.product.shared_model import SharedModel
from tests.support.products import asset
from tests.support.scenes import counts, scene_of, write_source
from tests.support.spectra import pixels_of
from tests.support.stac import read_json

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

FIELD = counts(16, 64, 128)
WEST, EAST = FIELD[:, :, :64], FIELD[:, :, 64:]


def plots(cube, count, side=16):
    return [cube[:, :side, left : left + side] for left in range(0, count * side, side)]


def models_of(result):
    return [scene.fields["model"] for scene in result.scenes]


def added(tmp_path, *cubes, **options):
    """Encode each cube in a run of its own."""
    return [encode(cube, tmp_path / "archive", lossless=True, **options).scenes[0] for cube in cubes]


def unexplained(item):
    """The share of the scene's variance that its codes miss."""
    product = open_scene(item)
    pixels = pixels_of(product.read()).astype(float)
    return np.mean((product.decoder(pixels_of(product.codes.read())) - pixels) ** 2) / pixels.var(0).mean()


def grid_of(item):
    return read_json(item)["assets"]["codes"]["bands"]


@pytest.mark.parametrize(
    "other",
    [
        (EAST / 1e4).astype("f4"),
        EAST.astype("i4") * 100,
        EAST + 3000,
        counts(16, 64, 64, seed=1),
        (EAST[:, :12, :12] / 1e4).astype("f4"),
    ],
    ids=["smaller units", "larger units", "offset", "sensor", "small scene in other units"],
)
def test_a_scene_that_the_model_does_not_suit_gets_another_and_the_first_stays_in_use(tmp_path, other):
    first, second, third = added(tmp_path, WEST, other, EAST)
    assert first.fields["model"] == third.fields["model"] != second.fields["model"]
    assert unexplained(second.item) < 0.15


def test_a_model_is_not_reused_where_its_dead_bands_are_live(tmp_path):
    dead = WEST.copy()
    dead[4:8] = 0
    first, second = added(tmp_path, dead, EAST)
    assert first.fields["model"] != second.fields["model"]
    assert unexplained(second.item) < 0.15


def test_small_scenes_that_each_have_another_dead_band_or_other_spectra_share_a_model(tmp_path):
    cubes = [plot.copy() for plot in plots(FIELD, 3, side=32)]
    for band, cube in enumerate(cubes):
        cube[band] = 0
    assert len({scene.fields["model"] for scene in added(tmp_path / "dead", *cubes)}) == 1
    unlike = [counts(16, 16, 16, seed=seed) for seed in range(6)]
    assert len(set(models_of(encode(unlike, tmp_path / "unlike", lossless=True)))) == 1


@pytest.mark.parametrize("other", [FIELD // 100, counts(16, 16, 128, seed=1)], ids=["units", "sensor"])
def test_two_kinds_of_scene_in_one_batch_get_a_model_each(tmp_path, monkeypatch, other):
    trained, prepare = [], model_choice.prepare_model

    def counting(*arguments, **options):
        trained.append(arguments)
        return prepare(*arguments, **options)

    monkeypatch.setattr(model_choice, "prepare_model", counting)
    cubes = [cube for pair in zip(plots(FIELD, 6), plots(other, 6), strict=True) for cube in pair]
    result = encode(cubes, tmp_path, lossless=True)
    models = models_of(result)
    assert models == models[:2] * 6 and models[0] != models[1] and len(trained) == 2
    assert max(map(unexplained, result.items)) < 0.25


def test_an_empty_scene_after_others_is_refused_for_what_it_is(tmp_path):
    added(tmp_path, WEST)
    with pytest.raises(HsiAeError, match="has no valid sample"):
        added(tmp_path, scene_of(np.zeros((16, 200, 200), "i2"), nodata=0))


@pytest.mark.parametrize("given", [False, True])
def test_odc_stac_mosaics_the_codes_of_two_runs_under_one_scale(tmp_path, given):
    options = {"model": SparkPCA(3).fit(pixels_of(FIELD))} if given else {}
    time = "2020-01-01T00:00:00"
    sources = [
        write_source(tmp_path / "west.tif", WEST, east=510_000 - 64 * 30, start_time=time),
        write_source(tmp_path / "east.tif", EAST, east=510_000, start_time=time),
    ]
    items = [scene.item for scene in added(tmp_path, *sources, **options)]
    found = [pystac.Item.from_file(item) for item in items]
    for item in found:
        item.make_asset_hrefs_absolute()
    stored = odc.stac.load(found, groupby="solar_day").to_array().isel(time=0).values
    scales, offsets = (
        np.array([band[f"raster:{key}"] for band in grid_of(items[0])]) for key in ("scale", "offset")
    )
    expected = np.concatenate([open_scene(item).codes.read() for item in items], axis=2)
    np.testing.assert_allclose(stored * scales[:, None, None] + offsets[:, None, None], expected, rtol=1e-6)


def test_codes_beyond_the_range_of_a_given_model_give_a_right_product(tmp_path):
    model, huge = SparkPCA(3).fit(pixels_of(FIELD)), EAST.astype("i4") * 3000
    first, second = added(tmp_path, WEST, huge, model=model)
    assert grid_of(first.item) == grid_of(second.item)
    with rasterio.open(asset(Path(second.item), "codes")) as codes:
        assert np.abs(codes.read()).max() == np.iinfo(codes.dtypes[0]).max
    np.testing.assert_array_equal(decode(second.item), huge)


def test_a_scene_beyond_the_range_of_bytes_gets_wider_codes(tmp_path):
    mean = WEST.mean(axis=(1, 2), keepdims=True)
    first, second = added(tmp_path, WEST, np.rint(mean + 30 * (WEST - mean)).astype("i4"))
    assert [grid_of(each.item)[0]["data_type"] for each in (first, second)] == ["int8", "int16"]
    assert unexplained(second.item) < 0.15


def test_a_model_of_version_1_goes_on_with_the_scale_of_its_latest_item(tmp_path, monkeypatch):
    def of_version_1(model, decoder, noise):
        with monkeypatch.context() as patch:
            patch.setattr(container, "FORMAT_VERSION", 1)
            bare = Decoder.from_bytes(Decoder(decoder.hidden, decoder.output).data)
        return SharedModel(model, replace(bare, grid=decoder.grid), None, model.to_bytes())

    with monkeypatch.context() as patch:
        patch.setattr(SharedModel, "of", of_version_1)
        (first,) = added(tmp_path, WEST)
    assert Decoder.from_bytes(asset(Path(first.item), "model").read_bytes()).grid is None
    (second,) = added(tmp_path, EAST)
    assert (second.fields["model"], grid_of(second.item)) == (first.fields["model"], grid_of(first.item))
    np.testing.assert_array_equal(decode(second.item), EAST)
