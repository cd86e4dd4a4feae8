"""A part holds whatever a user has put into an Item."""

import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from stac_hsi_ae.catalog.index_part import FIRST_TYPES, Row, read_rows, write_part

NAMES = st.sampled_from(["a", "A", "b", "", "bands", "created", "id", "href", "hsi_ae:max_error"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)
FIELDS = st.dictionaries(NAMES, VALUES, max_size=3)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(FIELDS, FIELDS, VALUES), min_size=1, max_size=3))
def test_any_json_gives_a_valid_table_and_comes_back(tmp_path_factory, contents):
    items = [
        {"id": f"s{number}", "properties": properties, "assets": {"a": asset}, "geometry": geometry}
        for number, (properties, asset, geometry) in enumerate(contents)
    ]
    rows = [Row.of(item, "version") for item in items]
    path = tmp_path_factory.getbasetemp() / "any.parquet"
    write_part(path, rows, FIRST_TYPES)
    assert list(read_rows(str(path)).values()) == rows
    table = pq.ParquetFile(path).read()
    table.validate(full=True)
    assert table["id"].to_pylist() == [item["id"] for item in items]
