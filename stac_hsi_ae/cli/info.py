import json
from typing import Any

import click

from stac_hsi_ae.cli import options


def _span(value: Any) -> str:
    return f"{min(value):g} to {max(value):g}" if isinstance(value, list) else f"{value:g}"


@click.command(short_help="Show a product's shape, error and size.")
@click.argument("item")
@options.sign
@options.as_json
def command(item: str, sign: str | None, as_json: bool) -> None:
    """Show what the product ITEM holds, its promised and measured error, and its size."""
    from stac_hsi_ae.archive.info import info

    found = info(item, sign=sign)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    parts = ", ".join(f"{key} {size:,}" for key, size in found["assets"].items())
    lines = {
        "Item": found["id"],
        "Scene": "{bands} bands, {height} rows, {width} columns, {dtype}".format(**found),
        "Wavelengths": found["wavelengths"] and f"{_span(found['wavelengths'])} µm",
        "CRS": found["crs"],
        "Nodata": found["nodata"],
        "Mode": found["mode"],
        "Bound": "max_error" in found and _span(found["max_error"]),
        "Combined bound": "combined_max_error" in found and _span(found["combined_max_error"]),
        "Target RMSE": "target_rmse" in found and _span(found["target_rmse"]),
        "Measured": "RMSE {measured_rmse:.4g}, largest error {measured_max_error:.4g}".format(**found),
        "Codes": "{components} a pixel, from model {model}".format(**found),
        "Size": f"{found['size']:,} bytes ({parts})",
        "Ratio": "{ratio:.2f}:1, {bits_per_sample:.3f} bits a sample".format(**found),
    }
    for label, text in lines.items():
        if text:
            click.echo(f"{label + ':':<16}{text}")
