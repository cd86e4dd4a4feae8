"""``stac-hsi-ae unmix``."""

from typing import Any

import click

from stac_hsi_ae.cli import analysis_options
from stac_hsi_ae.cli.messages import echo


@click.command("unmix")
@analysis_options.scene_to_map
@click.option("--library", required=True, metavar="FILE", help="Spectra with classes, as .sli or CSV.")
@analysis_options.field
@analysis_options.library_scale
@click.option(
    "--method",
    type=click.Choice(["regression", "dbn", "mesma", "least-squares", "sparse", "forest", "svm"]),
    default="regression",
    show_default=True,
)
@click.option("--max-classes", type=click.IntRange(min=1), help="MESMA: the most classes in a pixel (3).")
@click.option(
    "--max-rmse",
    type=click.FloatRange(0, min_open=True),
    help="MESMA: the worst fit to accept, in reflectance (0.025).",
)
@analysis_options.running
def command(**arguments: Any) -> None:
    """Map the fraction of each class of a spectral library."""
    from stac_hsi_ae import unmix

    echo(unmix(**arguments))
