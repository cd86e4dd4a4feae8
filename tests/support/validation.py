"""Validating STAC documents without the network."""

import jsonschema
from pystac.validation import JsonSchemaSTACValidator, validate_dict

from stac_hsi_ae.catalog.extension import schema
from tests.support.stac import read_json


class OfflineValidator(JsonSchemaSTACValidator):
    """Fails on a schema that it does not hold, where pystac would download it."""

    def _get_schema(self, schema_uri):
        return self.schema_cache[schema_uri]


def validate(path, shared, product=True):
    """Validate a document against STAC, each extension that it declares and, for a product, our schema."""
    folder = shared / "stac/schemas"
    validator = OfflineValidator()
    validator.schema_cache |= {
        url: read_json(folder / name) for url, name in read_json(folder / "map.json").items()
    }
    document = read_json(path)
    assert len(validate_dict(document, validator=validator)) == 1 + len(document["stac_extensions"])
    if product and document["type"] == "Feature":
        jsonschema.validate(document, schema())
