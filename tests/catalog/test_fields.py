"""The form in which an Item stores its bounds and its bands."""

import jsonschema
import numpy as np
import pystac
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import DamagedError, EncodeError, encode, info, verify
from stac_hsi_ae.catalog.extension import HsiAeExtension, schema
from stac_hsi_ae.catalog.fields import bands_of, fields_of, stored_bands, stored_fields
from tests.support.managing import changed_json
from tests.support.scenes import small_cube, write_source
from tests.support.stac import read_json

BOUND = st.floats(0, 1e6) | st.lists(st.floats(0, 1e6), min_size=1, max_size=4)


@given(BOUND, BOUND, BOUND)
def test_a_bound_is_stored_as_a_number_and_read_as_it_was(first, second, third):
    fields = {"max_error": first, "combined_max_error": second, "options": {"max_error": third}}
    stored = stored_fields(fields)
    assert stored["hsi_ae:max_error"] == np.max(first)
    assert stored["hsi_ae:combined_max_error"] == np.max(second)
    assert stored["hsi_ae:options"]["max_error"] == np.max(third)
    assert fields_of({"properties": stored}) == fields
    version_1 = {f"hsi_ae:{name}": value for name, value in fields.items()}
    assert fields_of({"properties": version_1}) == fields


@pytest.mark.parametrize(
    ("names", "are_kept"),
    [
        (["band_1", "band_2"], False),
        (["channel_0", "channel_1"], False),
        (["band 1 (418.24 Nanometers)", "band 2 (660 Nanometers)"], False),
        (["418 nm", "660 nm"], False),
        (["B5", "B7"], True),
        (["blue", "red"], True),
        (["VNIR 1", "SWIR 2"], True),
    ],
)
def test_bands_lose_only_names_that_say_nothing(names, are_kept):
    bands = [
        {"name": name, "eo:center_wavelength": centre, "raster:scale": scale, "data_type": "int16"}
        for name, centre, scale in zip(names, (0.41824, 0.66), (1e-4, 2e-4), strict=True)
    ]
    shared, stored = stored_bands(bands)
    assert shared == {"data_type": "int16"}
    read = bands_of({"properties": {"bands": stored}, "assets": {"residual": shared}})
    assert [band | {"name": name} for band, name in zip(read, names, strict=True)] == bands
    assert all(("name" in band) == are_kept for band in read)


def test_a_bound_for_each_band_is_one_number_in_the_item_and_a_list_for_programs(tmp_path):
    bounds = [float(bound) for bound in range(1, 13)]
    source = write_source(tmp_path / "a.tif", small_cube().astype("float32"), nodata=np.nan)
    (scene,) = encode(source, tmp_path / "out", max_error=bounds).scenes
    item = read_json(scene.item)
    jsonschema.validate(item, schema())
    assert item["properties"]["hsi_ae:max_error"] == 12
    assert "nodata" not in bands_of(item)[0]
    assert HsiAeExtension.ext(pystac.Item.from_dict(item)).max_error == bounds
    assert scene.fields["max_error"] == info(scene.item)["max_error"] == bounds
    assert encode(source, tmp_path / "out", max_error=bounds).scenes[0].status == "skipped"
    with pytest.raises(EncodeError, match="other options"):
        encode(source, tmp_path / "out", max_error=12)
    with changed_json(scene.item) as item:
        item["properties"]["hsi_ae:max_error"] = 1
    with pytest.raises(DamagedError, match="hsi_ae:max_error"):
        verify(scene.item)
