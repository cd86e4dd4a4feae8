"""What encode writes for one scene."""

import hashlib
import json
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import jsonschema
import numpy as np
import odc.stac
import pystac
import pytest
import rasterio
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stac_hsi_ae import HsiAeError, SparkAutoencoder, decode, encode
from stac_hsi_ae.catalog.extension import HsiAeExtension, schema
from stac_hsi_ae.catalog.fields import bands_of
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from tests.support.commands import command
from tests.support.scenes import counts, numbered_cube, small_cube, write_source
from tests.support.stac import contents, read_json
from tests.support.validation import OfflineValidator, validate


@pytest.fixture(scope="module")
def item(tmp_path_factory):
    folder = tmp_path_factory.mktemp("product")
    source = write_source(folder / "scene.tif", nodata=-9999, start_time="2024-06-30T10:20:45+02:00")
    with rasterio.open(source, "r+") as file:
        file.scales = [1e-4] * 12
        for band in range(12):
            file.update_tags(band + 1, wavelength=400 + 10 * band, wavelength_units="nm")
    return Path(encode(source, folder / "out", max_error=3).items[0])


def test_the_item_says_where_when_and_what(item):
    found = read_json(item)
    properties = found["properties"]
    assert item.parts[-3:] == ("out", "scene", "scene.json")
    assert (properties["datetime"], properties["hsi_ae:datetime_from"]) == ("2024-06-30T08:20:45Z", "source")
    assert (properties["proj:code"], properties["proj:shape"]) == ("EPSG:32633", [20, 24])
    assert found["bbox"] == pytest.approx([15, 52.3449, 15.0106, 52.3503], abs=1e-3)
    assert properties["bands"][1] == {"eo:center_wavelength": 0.41}
    assert bands_of(found)[1] == {
        "eo:center_wavelength": 0.41,
        "raster:scale": 1e-4,
        "raster:offset": 0,
        "data_type": "int16",
        "nodata": -9999,
    }
    assert {"rel": "derived_from", "href": str(item.parents[2] / "scene.tif")} in found["links"]


def test_sizes_checksums_and_errors_are_those_of_the_files(item):
    found = read_json(item)
    assert set(found["assets"]) == {"codes", "residual", "model", "thumbnail", "encoder", "original"}
    for asset in found["assets"].values():
        data = (item.parent / asset["href"]).read_bytes()
        assert (asset["file:size"], asset["file:checksum"]) == (
            len(data),
            f"1220{hashlib.sha256(data).hexdigest()}",
        )
    fields = HsiAeExtension.ext(pystac.Item.from_file(item))
    assert fields.source_bytes == (item.parents[2] / "scene.tif").stat().st_size > fields.source_size
    assert fields.size == sum(found["assets"][key]["file:size"] for key in ("codes", "residual", "model"))
    errors = decode(item).astype(float) - small_cube()
    assert fields.measured_max_error == np.abs(errors).max() <= fields.max_error == 3
    assert fields.measured_rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)


def test_the_accessor_has_the_fields_of_the_schema_and_cannot_change_them(item):
    declared = {key.removeprefix("hsi_ae:") for key in schema()["properties"]["properties"]["properties"]}
    assert declared - set(vars(HsiAeExtension)) == {
        "options",
        "source",
        "published_digest",
        "band_max_errors",
        "band_combined_max_errors",
    }
    found = pystac.Item.from_file(item)
    with pytest.raises(AttributeError, match="cannot be changed"):
        HsiAeExtension.ext(found).max_error = 0
    del found.properties["hsi_ae:format_version"]
    with pytest.raises(HsiAeError, match="not written by"):
        HsiAeExtension.ext(found)


def test_the_documents_are_valid_core_stac(item):
    validator = OfflineValidator()
    validator.validate_core(read_json(item), pystac.STACObjectType.ITEM, "1.1.0")
    validator.validate_core(
        read_json(item.parents[1] / "collection.json"), pystac.STACObjectType.COLLECTION, "1.1.0"
    )
    jsonschema.validate(read_json(item), schema())


@pytest.mark.parametrize(
    "options",
    [{}, {"lossless": True}, {"rmse": 5}, {"codes_only": True}, {"max_error": np.arange(12)}],
    ids=str,
)
def test_every_mode_is_valid_in_every_extension_even_without_a_place(tmp_path, shared, options):
    samples = small_cube().astype(np.float32)
    samples[:, 0, 0] = np.nan
    scene = ArrayScene(samples, Metadata(20, 24, samples.dtype, (Band(wavelength=0.5),) * 12, nodata=np.nan))
    result = encode(scene, tmp_path, **options)
    assert read_json(result.items[0])["geometry"] is None
    validate(result.items[0], shared)
    validate(result.collection, shared)


def test_a_copy_of_the_folder_stands_alone_and_loads_in_odc_stac(item, tmp_path):
    shutil.copytree(item.parents[1], tmp_path / "moved")
    (found,) = pystac.Collection.from_file(tmp_path / "moved/collection.json").get_items()
    np.testing.assert_array_equal(decode(found), decode(item))
    found.make_asset_hrefs_absolute()
    loaded = odc.stac.load([found])
    with rasterio.open(found.assets["codes"].href) as codes:
        assert codes.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        np.testing.assert_array_equal(loaded.to_array().isel(time=0), codes.read())


def test_a_scene_without_a_time_gets_the_option_or_else_the_files(tmp_path):
    source = write_source(tmp_path / "scene.tif")
    os.utime(source, (0, datetime(2020, 1, 2, tzinfo=UTC).timestamp()))
    for options, expected in (
        ({}, ("2020-01-02T00:00:00Z", "file")),
        ({"datetime": "1992-06-12"}, ("1992-06-12T00:00:00Z", "option")),
    ):
        result = encode(source, tmp_path / "out", overwrite=True, **options)
        properties = read_json(result.items[0])["properties"]
        assert (properties["datetime"], properties["hsi_ae:datetime_from"]) == expected
        assert read_json(result.collection)["extent"]["temporal"]["interval"] == [[expected[0]] * 2]


def test_companions_are_carried_also_through_a_second_encoding_and_the_rest_is_listed(tmp_path):
    for band in (1, 2, 10):
        write_source(tmp_path / f"in/LT5_B{band}.TIF", small_cube(band, bands=1))
    (tmp_path / "in/LT5_MTL.txt").write_text("GROUP = L1")
    (tmp_path / "in/notes.doc").write_text("notes")
    result = command("encode", tmp_path / "in", "-o", tmp_path / "first", "--max-error", "2")
    assert "not kept: the file notes.doc" in result.stdout
    again = encode(tmp_path / "first", tmp_path / "second", max_error=3)
    assert again.scenes[0].fields["combined_max_error"] == 5
    assert again.scenes[0].fields["datetime_from"] == "file"
    href = read_json(again.items[0])["assets"]["MTL.txt"]["href"]
    assert (Path(again.items[0]).parent / href).read_text() == "GROUP = L1"


def test_a_fitted_pipeline_gives_the_codes_and_is_shared_with_later_scenes(tmp_path):
    pipeline = make_pipeline(StandardScaler(), PCA(6), SparkAutoencoder(n_components=2, max_iter=2))
    pipeline.fit(small_cube().reshape(12, -1).T)
    first, second = (
        encode(small_cube(seed), tmp_path, model=pipeline, lossless=True).scenes[0] for seed in (0, 1)
    )
    assert first.fields["components"] == 2
    assert first.fields["model"] == second.fields["model"]
    np.testing.assert_array_equal(decode(second.item), small_cube(1))
    with pytest.raises(HsiAeError, match="has 12 bands but scene has 5"):
        encode(small_cube(bands=5), tmp_path, model=pipeline)


def test_the_command_prints_the_bound_the_size_and_the_error(tmp_path):
    source = write_source(tmp_path / "scene.tif")
    result = command("encode", source, "-o", tmp_path / "out", "--max-error", "0, " + ",".join(["4"] * 11))
    fields = read_json(tmp_path / "out/scene/scene.json")["properties"]
    on_disk = sum(map(len, contents(tmp_path / "out/scene").values()))
    assert f"scene: {source.stat().st_size:,} -> {on_disk:,} bytes on disk" in result.stdout
    assert "bound: 0 to 4 by band" in result.stdout
    assert f"error: at most {fields['hsi_ae:measured_max_error']:g}" in result.stdout
    np.testing.assert_array_equal(decode(tmp_path / "out")[0], small_cube()[0])
    summary = json.loads(command("encode", source, "-o", tmp_path / "other", "--json").stdout)
    assert (summary["encoded"], summary["scenes"][0]["mode"]) == (1, "noise")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.tif"], 1, "does not exist"),
        (["text.tif"], 1, "text.tif"),
        (["empty.tif"], 1, "no valid sample"),
        (["scene.tif", "--max-error", "1,2"], 1, "2 values but the scene has 12 bands"),
        (["scene.tif", "--max-error", "-1"], 1, "zero or more"),
        (["scene.tif", "--max-error", "one"], 2, "takes a number"),
        (["scene.tif", "--lossless", "--rmse", "1"], 2, "only one of"),
        (["scene.tif", "--components", "13"], 1, "13 components are more than the 12 bands"),
        (["scene.tif", "--datetime", "June"], 1, "--datetime takes"),
        (["scene.tif", "--model", "text.tif"], 1, "not a stac-hsi-ae model"),
        (["scene.tif", "--collection", "enmap"], 1, "not a STAC API"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    write_source("scene.tif")
    write_source("empty.tif", np.zeros((12, 8, 8), np.int16), nodata=0)
    Path("text.tif").write_text("not a raster")
    result = command("encode", *arguments, "-o", "deep/out")
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert not Path("deep").exists()


def test_output_never_replaces_something_else(tmp_path):
    (tmp_path / "collection.json").write_text('{"type": "Collection", "id": "theirs"}')
    before = contents(tmp_path)
    with pytest.raises(HsiAeError, match="not written by stac-hsi-ae"):
        encode(small_cube(), tmp_path, overwrite=True)
    with pytest.raises(HsiAeError, match="is a file"):
        encode(small_cube(), tmp_path / "collection.json", overwrite=True)
    assert contents(tmp_path) == before


def test_a_product_is_not_replaced_by_its_own_re_encoding(tmp_path):
    (item,) = encode(small_cube(), tmp_path, lossless=True).items
    before = contents(tmp_path)
    with pytest.raises(HsiAeError, match="sources are never changed"):
        encode(item, tmp_path, max_error=9, overwrite=True)
    assert contents(tmp_path) == before


def test_options_and_the_source_are_recorded_as_existing_archives_have_them(tmp_path):
    """A rerun skips a source only if these are what an earlier release wrote."""
    options = {"max_error": np.array([2, 2]), "components": 2.0, "datetime": "2020-01-02t03:00:00z"}
    result = encode(numbered_cube(), tmp_path, bands=range(2, 4), sign=str, asset=None, **options)
    fields = result.scenes[0].fields
    assert fields["options"] == {
        "mode": "max-error",
        "max_error": 2,
        "components": 2,
        "datetime": "2020-01-02T03:00:00Z",
    }
    assert fields["source"] == {
        "bands": "2,3",
        "state": "bf110f7891df9c60d19383d181692313",
        "metadata": "67bdd5bb8cb54c9d7616f467c3a82e98",
    }


def test_an_unknown_keyword_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(TypeError, match="max_eror"):
        encode(small_cube(), tmp_path / "out", max_eror=2)
    assert not (tmp_path / "out").exists()


def test_a_source_may_be_an_open_file(tmp_path):
    with write_source(tmp_path / "field.tif").open("rb") as file:
        (outcome,) = encode(file, tmp_path / "out", lossless=True).scenes
    assert outcome.id == "field"
    np.testing.assert_array_equal(decode(outcome.item), small_cube())


def test_the_command_takes_a_multiple_of_the_noise_and_physical_units(item, tmp_path):
    noisy = counts(40, 64, 64) + np.random.default_rng(0).normal(0, 20, (40, 64, 64))
    source = write_source(tmp_path / "noisy.tif", noisy.astype("int16"))
    assert "bound: within half of the local noise" in command("encode", source, "-o", tmp_path / "a").stdout
    printed = command("encode", source, "-o", tmp_path / "b", "--noise", "2").stdout
    assert "bound: within 2 times the local noise, at most" in printed
    command("encode", source, "-o", tmp_path / "c", "--noise", "2", "--lossless", status=2)
    physical = ("--max-error", "0.0003", "--units", "physical")
    assert (
        "bound: 3\n"
        in command("encode", item.parents[2] / "scene.tif", "-o", tmp_path / "d", *physical).stdout
    )
