"""The Collection of an archive."""

import pytest

from stac_hsi_ae import encode
from stac_hsi_ae.catalog.collection import new_collection, widen
from tests.support.scenes import small_cube
from tests.support.stac import listed, read_json, write_json


def test_a_users_additions_survive_new_and_replaced_items(tmp_path):
    path = encode(small_cube(), tmp_path).collection
    additions = {
        "title": "Flights",
        "providers": [{"name": "Us", "contact": "desk"}],
        "summaries": {
            "bands": [{"name": f"b{n}"} for n in range(200)],
            "gsd": {"type": "number", "minimum": 1},
        },
        "our:field": [1, None],
    }
    link = {"rel": "license", "href": "./LICENSE", "title": "Terms"}
    edited = read_json(path) | additions
    edited["links"].append(link)
    edited["assets"]["logo"] = {"href": "./logo.png"}
    write_json(path, edited)
    encode([small_cube(), small_cube(1)], tmp_path, max_error=9, overwrite=True)
    found = read_json(path)
    assert len(listed(tmp_path)) == 2
    assert {key: found[key] for key in additions} == additions
    assert link in found["links"] and found["assets"]["logo"] == {"href": "./logo.png"}


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([(10, 20), (-5, 0)], (-5, 20)),
        ([(170, -175), (-170, -160)], (170, -160)),
        ([(150, 160), (170, -175)], (150, -175)),
        ([(10, -10), (-20, 20)], (-180, 180)),
    ],
)
def test_the_extent_takes_the_narrower_way_around_the_antimeridian(spans, expected):
    collection = new_collection("scenes")
    times = ["2021-01-01T02:00:00.5+02:00", "2020-01-01T00:00:00Z"]
    for (west, east), time in zip(spans, times, strict=True):
        widen(collection, [west, 0, east, 1], [time, None])
    assert collection["extent"] == {
        "spatial": {"bbox": [[expected[0], 0, expected[1], 1]]},
        "temporal": {"interval": [["2020-01-01T00:00:00Z", "2021-01-01T00:00:00.500000Z"]]},
    }
