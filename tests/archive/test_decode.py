import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rasterio.windows import Window

from stac_hsi_ae import DamagedError, HsiAeError, decode, encode, open_scene
from stac_hsi_ae.scene.readers import list_scenes
from stac_hsi_ae.scene.tags import time_in_name
from stac_hsi_ae.storage import remote
from tests.support.archives import BOUND, DEAD, NODATA
from tests.support.commands import command
from tests.support.scenes import counts, open_raster, scene_of, write_envi, write_tif
from tests.support.servers import serve


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_an_array_keeps_the_bound_and_the_nodata(archive):
    decoded = decode(archive.item)
    assert (type(decoded), decoded.dtype) == (np.ndarray, np.int16)
    assert np.abs(decoded - archive.samples).max() == BOUND
    np.testing.assert_array_equal(decoded == NODATA, archive.samples == NODATA)


def test_a_geotiff_is_described_as_its_source_was(archive, tmp_path):
    assert command("decode", archive.item, "-o", tmp_path / "x.tif").exit_code == 0
    with open_raster(archive.source) as source, open_raster(tmp_path / "x.tif") as decoded:
        for name in ("shape", "dtypes", "nodata", "crs", "transform", "scales", "descriptions"):
            assert getattr(decoded, name) == getattr(source, name)
        assert [decoded.tags(band) for band in range(13)] == [source.tags(band) for band in range(13)]
        np.testing.assert_array_equal(decoded.read(), decode(archive.item))


@pytest.mark.parametrize("name", ["x.tif", "x.hdr", "x.npy"])
@pytest.mark.parametrize(
    "options",
    [
        "--bands 3,8-9 --window 100 50 40 30",
        "--bands 3,8-9 --bbox 403000,5797600,404200,5798500",
        "--wavelengths 560,800-850 --bbox 403000 5797600 404200 5798500",
    ],
)
def test_a_part_is_that_part_of_the_whole(archive, tmp_path, name, options):
    assert command("decode", archive.item, "-o", tmp_path / name, *options.split()).exit_code == 0
    part = open_scene(tmp_path / name, axes="bsq" if name.endswith(".npy") else None)
    np.testing.assert_array_equal(part.read(), decode(archive.item)[[2, 7, 8], 50:80, 100:140])
    if name != "x.npy":
        assert (part.meta.transform.c, part.meta.transform.f) == (403_000, 5_798_500)
        assert part.meta.wavelengths.tolist() == [0.55, 0.8, 0.85]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--bands 13", 1, "run from 1 to 12"),
        ("--window 290 0 20 5", 1, "300 columns"),
        ("--bbox 1 2 3 4", 1, "does not overlap"),
        ("--bbox 1 2 3 4 --bbox-crs nonsense", 1, "cannot use --bbox-crs"),
        ("--bands 1 --wavelengths 500", 2, "only one"),
    ],
)
def test_a_part_that_is_not_there_is_refused(archive, tmp_path, options, status, message):
    result = command("decode", archive.item, "-o", tmp_path / "x.tif", *options.split())
    assert (result.exit_code, os.listdir(tmp_path)) == (status, [])
    assert message in result.stderr


def test_a_mask_band_comes_back(tmp_path):
    samples = counts(4, 70, 140)
    mask = samples[0] % 5 > 0
    encode(write_tif(tmp_path / "x.tif", samples, mask=mask), tmp_path / "out", lossless=True)
    for name in ("y.tif", "y.img"):
        with open_raster(decode(tmp_path / "out", tmp_path / name)) as decoded:
            np.testing.assert_array_equal(decoded.read_masks(1) > 0, mask)
            np.testing.assert_array_equal(decoded.read(), samples)


def test_output_is_replaced_only_on_request(archive, tmp_path):
    (tmp_path / "x.npy").write_text("mine")
    with pytest.raises(HsiAeError, match="`overwrite=True`"):
        decode(archive.item, tmp_path / "x.npy")
    assert np.load(decode(archive.item, tmp_path / "x.npy", overwrite=True)).shape == (12, 600, 300)


def test_a_file_is_replaced_with_its_sidecars(tmp_path):
    samples = counts(4, 9, 9)
    masked = encode(scene_of(samples, mask=samples[0] % 2 > 0), tmp_path / "first", lossless=True).items[0]
    plain = encode(samples + 1, tmp_path / "second", lossless=True).items[0]
    decode(masked, tmp_path / "out/x.img")
    assert "x.img.msk" in os.listdir(tmp_path / "out")
    assert decode(plain, tmp_path / "out/x.hdr", overwrite=True) == tmp_path / "out/x.img"
    assert sorted(os.listdir(tmp_path / "out")) == ["x.hdr", "x.img"]
    with open_raster(tmp_path / "out/x.img") as decoded:
        np.testing.assert_array_equal(decoded.read(), samples + 1)


def test_the_header_of_another_file_is_never_replaced(archive, tmp_path):
    write_envi(tmp_path / "x.bil", counts(4, 9, 9), interleave="bil")
    with pytest.raises(HsiAeError, match=r"x\.hdr is the header of x\.bil"):
        decode(archive.item, tmp_path / "x.img", overwrite=True)


def test_an_interrupted_decode_leaves_the_earlier_file(archive, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    earlier = decode(archive.item, tmp_path / "x.tif", bands=1).read_bytes()
    monkeypatch.setattr("tqdm.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        decode(archive.item, tmp_path / "x.tif", overwrite=True)
    assert os.listdir(tmp_path) == ["x.tif"]
    assert (tmp_path / "x.tif").read_bytes() == earlier


def test_damage_is_refused_or_salvaged_and_reported(archive, copy, tmp_path, caplog):
    damage(copy.asset("residual"))
    with pytest.raises(DamagedError, match="residual"):
        decode(copy.item, tmp_path / "x.tif")
    assert os.listdir(tmp_path) == ["copy"]
    whole, saved = decode(archive.item), decode(copy.item, salvage=True)
    lost = saved.mask[0] & (whole[0] != NODATA)
    rows, columns = (np.flatnonzero(lost.any(axis=axis)) for axis in (1, 0))
    assert 0 < lost.mean() < 0.4
    assert f"rows {rows[0]}:{rows[-1] + 1}, columns {columns[0]}:{columns[-1] + 1}" in caplog.text
    np.testing.assert_array_equal(saved.filled(NODATA), np.where(lost, NODATA, whole))
    with open_raster(decode(copy.item, tmp_path / "x.tif", salvage=True)) as decoded:
        np.testing.assert_array_equal(decoded.read(masked=True).mask, saved.mask)


def test_salvage_adds_a_mask_band_where_there_is_no_nodata(tmp_path):
    samples = counts(3, 600, 300)
    encode(write_tif(tmp_path / "x.tif", samples), tmp_path / "out", lossless=True)
    damage(next(tmp_path.glob("out/x/residual*")))
    with open_raster(decode(tmp_path / "out", tmp_path / "y.tif", salvage=True)) as decoded:
        saved = decoded.read(masked=True)
    assert 0 < saved.mask.mean() < 0.4
    assert (saved == samples).all()


def test_a_window_over_http_fetches_only_its_ranges(archive):
    with serve(archive.folder) as server:
        part = decode(f"{server.url}/out/field/field.json", window=(260, 530, 10, 10))
    np.testing.assert_array_equal(part, decode(archive.item)[:, 530:540, 260:270])
    assert server.sent < sum(archive.asset(key).stat().st_size for key in ("codes", "residual")) / 2


def test_a_server_that_fails_is_not_taken_for_damage(archive, monkeypatch):
    def break_codes(href):
        return href.replace(server.url, broken.url) if "/codes" in href else href

    monkeypatch.setattr(remote, "FIRST_PAUSE", 0.001)
    with serve(archive.folder) as server, serve(archive.folder) as broken:
        broken.faults = [503] * 100
        with pytest.raises(HsiAeError, match="answered 503") as caught:
            decode(f"{server.url}/out/field/field.json", salvage=True, sign=break_codes)
    assert not isinstance(caught.value, DamagedError)


def test_decoding_imports_nothing_heavy(archive, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "stac_hsi_ae", "decode", archive.item, "-o", "x.tif"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "rasterio" in imported
    assert not imported & {"pyspark", "mlflow", "sklearn", "pandas", "matplotlib", "h5py", "pystac"}


def test_a_vrt_runs_the_decoder_in_plain_gdal_wherever_it_is_moved(copy, tmp_path, caplog):
    window, bands = Window(5, 3, 200, 100), [0, DEAD, 11]
    decode(copy.item, copy.folder / "x.vrt", window=window, bands=[band + 1 for band in bands])
    assert "the residual is not applied" in caplog.text
    product = open_scene(copy.item)
    codes = product.codes.read(window).astype(float)
    expected = product.decoder(codes.reshape(len(codes), -1).T).T.reshape(12, 100, 200)[bands]
    moved = shutil.move(copy.folder, tmp_path / "moved")
    with open_raster(moved / "x.vrt") as vrt:
        shown = vrt.read(masked=True)
        assert (vrt.transform.c, vrt.crs.to_epsg(), vrt.scales[2]) == (400_150, 32633, 2e-4)
        assert (vrt.descriptions[2], vrt.tags(3)["wavelength"]) == ("$b11", "1000.0")
        assert "the residual is not applied" in vrt.tags()["NOTE"]
    np.testing.assert_allclose(shown.filled(NODATA), np.nan_to_num(expected, nan=NODATA), atol=0.01)
    np.testing.assert_array_equal(shown.mask, copy.samples[bands, *window.toslices()] == NODATA)
    assert np.abs(shown - copy.samples[bands, *window.toslices()]).mean() < 0.05 * shown.mean()


def test_a_vrt_of_a_scene_without_nodata_or_grid_masks_empty_pixels(tmp_path):
    samples = counts(6, 20, 30).astype("float32")
    samples[:, 0] = samples[3] = np.nan
    encode(samples, tmp_path / "out")
    with open_raster(decode(tmp_path / "out", tmp_path / "x.vrt")) as vrt:
        np.testing.assert_allclose(vrt.read(masked=True).filled(np.nan), samples, rtol=0.1)


def test_a_vrt_holds_no_signature(archive, tmp_path):
    with serve(archive.folder) as server:
        decode(
            f"{server.url}/out/field/field.json", tmp_path / "x.vrt", sign=lambda href: f"{href}?sig=hunter2"
        )
    text = (tmp_path / "x.vrt").read_text()
    assert f"/vsicurl/{server.url}/out/field/codes" in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        *((name, None) for name in ("aviris-gatorsense", "aviris-ng", "berlin-unmixing", "emit-envi")),
        *((name, None) for name in ("emit-format", "enmap-potsdam", "jasper-ridge", "landsat5-tm")),
        *((name, None) for name in ("neon-h5", "salinas-a", "sandiego")),
        ("houston", "hyprImg"),
        ("hyperion-paris", "HSim"),
    ],
)
def test_real_scenes_come_back_exactly(shared, tmp_path, name, variable):
    path = list_scenes(shared / "data" / name)[0]
    encode(path, tmp_path / "out", lossless=True, variable=variable)
    source = open_scene(path, variable=variable)
    decoded = open_scene(decode(tmp_path / "out", tmp_path / "x.tif"))
    np.testing.assert_array_equal(decoded.read(), source.read(), strict=True)
    for field in ("bands", "nodata", "crs", "transform", "gcps"):
        assert getattr(decoded.meta, field) == getattr(source.meta, field)
    assert decoded.meta.datetime == (source.meta.datetime or time_in_name(Path(path).name))


def test_an_asset_named_for_its_item_is_told_apart(archive, tmp_path):
    assert (
        "is not an Item; name the .json"
        in command("decode", archive.asset("codes"), "-o", tmp_path / "x.tif").stderr
    )
