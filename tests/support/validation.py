"""Validating STAC documents without the network."""

import jsonschema
from pystac.validation import JsonSchemaSTACValidator, validate_dict

from stac_hsi_ae.catalog.extension import schema
from tests.support.stac import read_json


def validate(path, shared, product=True):
    """Validate a document against STAC, each extension that it declares and, for a product, our schema."""
    folder = shared / "stac/schemas"
    validator = JsonSchemaSTACValidator(allow_list=[])
    validator.schema_cache |= {
        url: read_json(folder / name) for url, name in read_json(folder / "map.json").items()
    }
    document = read_json(path)
    assert len(validate_dict(document, validator=validator)) == 1 + len(document["stac_extensions"])
    if product and document["type"] == "Feature":
        jsonschema.validate(document, schema())
