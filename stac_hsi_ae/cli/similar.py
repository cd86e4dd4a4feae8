"""``stac-hsi-ae similar``."""

from typing import Any

import click

from stac_hsi_ae.cli import analysis_options, options
from stac_hsi_ae.cli.messages import echo, echo_json


@click.command("similar")
@click.argument("sources", nargs=-1, required=True, metavar="FOLDER...")
@click.option(
    "--pixel",
    type=(str, int, int),
    metavar="ITEM ROW COLUMN",
    help="An Item's id or path, and a pixel counted from 0.",
)
@click.option("--spectrum", metavar="FILE", help="A .sli or CSV file; several spectra are averaged.")
@analysis_options.library_scale
@click.option("-n", "--count", type=int, default=20, help="How many pixels to find (20).")
@click.option("-o", "--output", metavar="FILE.geojson", help="Where to write. [default: standard output]")
@options.master
@options.overwrite
@options.sign
@options.search
def command(**arguments: Any) -> None:
    """Find the pixels of a Collection that are most like a given one."""
    from stac_hsi_ae import similar

    result = similar(**arguments)
    for entry in result["left_out"]:
        echo(f"Left out {entry['item']}: {entry['reason']}", err=True)
    if arguments["output"]:
        click.echo(f"Wrote {len(result['features'])} pixels to {arguments['output']}")
    else:
        echo_json(result)
