"""``stac-hsi-ae similar``."""

from typing import Any

import click

from stac_hsi_ae.cli import analysis_options, options
from stac_hsi_ae.cli.messages import echo, echo_json


@click.command("similar")
@click.argument("sources", nargs=-1, required=True, metavar="FOLDER...")
@click.option("--spectrum", metavar="FILE", help="A .sli or CSV library; several spectra are averaged.")
@analysis_options.target
@click.option("-n", "--count", type=int, default=20, help="How many pixels to find (20).")
@click.option("-o", "--output", metavar="FILE.geojson", help="Where to write. [default: standard output]")
@click.option(
    "--on",
    type=click.Choice(["spectra", "codes"]),
    default="spectra",
    help="Rank by the decoded spectra (the default), or by the codes alone, which is faster and rough.",
)
@options.master
@options.overwrite
@options.sign
@options.search
def command(**arguments: Any) -> None:
    """Find the pixels of an archive that are most like a given one."""
    from stac_hsi_ae import similar
    from stac_hsi_ae.maps.hits import warnings_of

    result = similar(**arguments)
    for warning in warnings_of(result):
        echo(warning, err=True)
    if arguments["output"]:
        echo(f"Wrote {len(result['features'])} pixels to {arguments['output']}")
    else:
        echo_json(result)
