import numpy as np
import pytest

from stac_hsi_ae import DamagedError
from stac_hsi_ae.delivery.formats import raw
from stac_hsi_ae.delivery.rebuild import decoded_once, open_record, rebuild_file
from stac_hsi_ae.delivery.record import KeptCube, KeptFile
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.sources.opening import open_product
from tests.delivery.forgery import edited_listing, files_in
from tests.support.products import product_of
from tests.support.scenes import ENVI_ORDERS, scene_of, small_cube, write_envi


def rebuilt(item, folder):
    """The content of each file, and whether it is said to be identical."""
    folder.mkdir()
    product = open_product(item)
    record = open_record(product)
    verdicts = {file.path: rebuild_file(product, record, file, folder / file.path) for file in record.files}
    return files_in(folder), verdicts


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def item(source, tmp_path):
    return product_of(
        write_envi(source / "s.img", small_cube(), offset=5), tmp_path / "archive", lossless=True
    )


@pytest.mark.parametrize("interleave", ENVI_ORDERS)
@pytest.mark.parametrize(("big", "dtype"), [(False, "int16"), (True, "uint16"), (True, "float32")])
def test_an_envi_file_comes_back_with_every_byte(source, tmp_path, interleave, big, dtype):
    samples = small_cube().astype(dtype)
    if dtype == "float32":
        samples[0, 0, :3] = -0.0, np.inf, 0.1
        samples.view("u4")[1, 1, :2] = 0x7FC01234, 0xFF800001  # NaNs with a payload
    write_envi(source / "s.img", samples, "; a comment", interleave=interleave, big=big, offset=13)
    with (source / "s.img").open("ab") as file:
        file.write(b"trailing")
    (source / "s.img.aux.xml").write_text("<PAMDataset/>")
    files, verdicts = rebuilt(product_of(source / "s.img", tmp_path / "a", lossless=True), tmp_path / "out")
    assert files == files_in(source) and all(verdicts.values())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((20, 24, 12), "row,column,band"),
        ((24, 12, 20), "column,band,row"),
        ((480, 12), "row=20,column=24,band"),
        ((12, 480), "band,column=24,row=20"),
    ],
)
def test_a_npy_file_comes_back_with_every_byte(source, tmp_path, order, shape, axes):
    np.save(source / "s.npy", np.asarray(small_cube().reshape(shape), ">i2", order=order))
    item = product_of(source / "s.npy", tmp_path / "archive", lossless=True, axes=axes)
    assert rebuilt(item, tmp_path / "out") == (files_in(source), {"s.npy": True})


def test_bands_that_were_encoded_in_another_order_go_back_to_their_places(source, tmp_path):
    write_envi(source / "s.img", small_cube(bands=4))
    item = product_of(source / "s.img", tmp_path / "archive", lossless=True, bands=[3, 1, 4, 2])
    assert rebuilt(item, tmp_path / "out")[0] == files_in(source)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bands": {"first": 1, "count": 12}}, "beyond the product's 12"),
        ({"bands": [0]}, "not of their size"),
        ({"details": {"order": ["band", "band", "row"]}}, "order of the axes"),
        ({"details": {"order": ["row", "band", "column"]}}, "does not come back with the SHA-256"),
    ],
)
def test_a_record_that_does_not_fit_the_samples_is_damage(item, tmp_path, change, message):
    with edited_listing(item) as listing:
        listing["files"][0]["cube"] |= change
    with pytest.raises(DamagedError, match=message):
        rebuilt(item, tmp_path / "out")


def test_the_record_of_another_product_is_damage(item):
    with edited_listing(item) as listing:
        listing["source_digest"] = "0" * 32
    with pytest.raises(DamagedError, match="belongs to another product"):
        open_record(open_product(item))


def test_a_hole_that_the_product_cannot_fill_is_never_made(item, tmp_path):
    with edited_listing(item) as listing:
        listing["files"][0]["size"] = 5 + 2**36
        listing["files"][0]["cube"]["lengths"] = [5, 2**36]
    with pytest.raises(DamagedError, match="more room for samples"):
        rebuilt(item, tmp_path / "out")
    assert not files_in(tmp_path / "out")


def test_a_file_that_grows_without_bound_is_stopped(item, tmp_path, monkeypatch):
    def fill(path, placement, samples, companions):
        with path.open("r+b") as file:
            file.truncate(2**30)
        samples.read()
        pytest.fail("it was given more samples")

    monkeypatch.setattr(raw, "fill", fill)
    with pytest.raises(DamagedError, match="grows far beyond"):
        rebuilt(item, tmp_path / "out")


def test_several_files_are_served_from_one_decoding(tmp_path, monkeypatch):
    cube, mask = small_cube(), small_cube()[0] % 2 == 0
    product = open_product(product_of(scene_of(cube, mask=mask), tmp_path / "archive", lossless=True))
    files = [KeptFile(name, 0, "", cube=KeptCube("raw", [0], None)) for name in "ab"]
    with decoded_once(product, files) as samples:
        monkeypatch.delattr(Product, "_decode_tile")
        monkeypatch.delattr(Product, "_tile_samples")
        assert np.array_equal(samples.read(bands=[3]), cube[[3]]) and np.array_equal(
            samples.read_mask(), mask
        )
