"""``stac-hsi-ae detect``."""

from typing import Any

import click

from stac_hsi_ae.cli import analysis_options, options
from stac_hsi_ae.cli.messages import echo


@click.command("detect")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE.tif",
    help="The COG of scores, beside FILE.json and FILE.geojson. Several scenes give FILE_ID.tif each. "
    "FILE.geojson writes the hits alone, and a folder gets ID.tif and hits.geojson.",
)
@click.option(
    "--method",
    type=click.Choice(["ace", "mf", "sam", "rx"]),
    default="ace",
    show_default=True,
    help="Adaptive cosine estimator, matched filter, spectral angle, or RX anomalies, which need no target.",
)
@click.option("--library", metavar="FILE", help="The target, as .sli or CSV; several spectra are averaged.")
@analysis_options.target
@click.option("--absorption", metavar="FILE", help="Look for a gas instead: its absorption coefficients.")
@click.option("--by-column", is_flag=True, help="Give each column its own statistics, for pushbroom sensors.")
@click.option("-n", "--count", type=int, default=100, help="How many of the best pixels to list (100).")
@options.master
@options.overwrite
@options.source
@options.search
def command(**arguments: Any) -> None:
    """Map a target or anomalies in a scene or across an archive."""
    from stac_hsi_ae import detect
    from stac_hsi_ae.maps.hits import warnings_of

    result = detect(**arguments)
    for warning in warnings_of(result.hits):
        echo(warning, err=True)
    echo(result)
