"""``stac-hsi-ae info``."""

from collections.abc import Iterator
from typing import Any

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo_json, format_range


@click.command(short_help="Show a product's shape, error and size.")
@click.argument("item")
@options.sign
@options.as_json
def command(item: str, sign: str | None, as_json: bool) -> None:
    """Show what the product ITEM holds, its promised and measured error, and its size."""
    from stac_hsi_ae import info

    found = info(item, sign=sign)
    if as_json:
        echo_json(found)
        return
    for label, text in _describe(found):
        click.echo(f"{label + ':':<16}{text}")


def _describe(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Give the label and the text of each line that applies to this product."""
    yield "Item", found["id"]
    yield "Scene", "{bands} bands, {height} rows, {width} columns, {dtype}".format(**found)
    if found["wavelengths"]:
        yield "Wavelengths", f"{format_range(found['wavelengths'])} µm"
    for label, key in (("CRS", "crs"), ("Nodata", "nodata"), ("Mode", "mode")):
        if found[key]:
            yield label, found[key]
    bounds = {"Bound": "max_error", "Combined bound": "combined_max_error", "Target RMSE": "target_rmse"}
    for label, key in bounds.items():
        if key in found:
            yield label, format_range(found[key])
    yield "Measured", "RMSE {measured_rmse:.4g}, largest error {measured_max_error:.4g}".format(**found)
    yield "Codes", "{components} a pixel, from model {model}".format(**found)
    sizes = ", ".join(f"{key} {size:,}" for key, size in found["assets"].items())
    yield "Size", f"{found['size']:,} bytes ({sizes})"
    yield "Ratio", "{ratio:.2f}:1, {bits_per_sample:.3f} bits a sample".format(**found)
