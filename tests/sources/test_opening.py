"""Opening one source, and the options that it has no use for."""

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, encode, open_scene
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.sources.originals import open_original
from tests.support.scenes import small_cube, write_source
from tests.support.stac import data_asset, source_item


def test_an_array_is_oriented_by_axes():
    scene = open_scene(small_cube().transpose(1, 2, 0), axes="row,column,band", bands=[2, 3])
    np.testing.assert_array_equal(scene.read(), small_cube()[1:3])


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """One source of each kind. All hold the same samples."""
    folder, cube = tmp_path_factory.mktemp("sources"), small_cube(bands=3)
    assets = {
        f"b{n}": data_asset(
            write_source(folder / f"{n}.tif", cube[n]), bands=[{"eo:center_wavelength": n + 1}]
        )
        for n in range(3)
    }
    file = write_source(folder / "cube.tif", cube)
    return {
        "array": cube,
        "file": file,
        "scene": open_scene(file),
        "item": source_item("x", {"b0,b1,b2": data_asset(file)}),
        "stack": source_item("x", assets),
        "product": encode(file, folder / "out", lossless=True).items[0],
    }


VALUES = {"asset": "image", "variable": "radiance", "axes": "band,row,column"}
UNUSED = [
    ("array", "asset"),
    ("array", "variable"),
    ("item", "axes"),
    ("stack", "variable"),
    ("stack", "axes"),
    *((kind, option) for kind in ("file", "scene", "product") for option in VALUES),
]


@pytest.mark.parametrize(("kind", "option"), UNUSED)
def test_an_option_that_the_source_has_no_use_for_is_refused(sources, kind, option):
    with pytest.raises(HsiAeError, match=f"`{option}` is only for"):
        open_scene(sources[kind], **{option: VALUES[option]})


@pytest.mark.parametrize("kind", ["array", "file", "item", "scene", "stack", "product"])
def test_an_original_opens_although_its_item_records_options_that_had_no_effect(sources, kind):
    recorded = VALUES | {"bands": "2-3", "asset": "b0,b1,b2"}
    item = Document(source_item("x", {}, **{"hsi_ae:source": recorded}))
    np.testing.assert_array_equal(open_original(item, sources[kind]).read(), small_cube(bands=3)[1:])


def test_an_original_is_not_opened_without_an_option_that_is_given_or_that_matters(sources):
    item = Document(source_item("x", {}, **{"hsi_ae:source": {"asset": "gone"}}))
    with pytest.raises(HsiAeError, match="has no asset 'gone'"):
        open_original(item, sources["stack"])
    with pytest.raises(HsiAeError, match="`asset` is only for"):
        open_original(item, sources["file"], asset="image")


def test_an_unknown_keyword_and_an_unknown_kind_of_source_are_refused():
    with pytest.raises(TypeError, match="'band'"):
        open_scene(small_cube(), band=1)
    with pytest.raises(TypeError, match="list is not a source"):
        open_scene([small_cube()])
