"""``stac-hsi-ae classify``."""

from typing import Any

import click

from stac_hsi_ae.cli import analysis_options
from stac_hsi_ae.cli.extract import coordinates
from stac_hsi_ae.cli.messages import echo


@click.command("classify")
@analysis_options.scene_to_map
@click.option(
    "--labels",
    required=True,
    metavar="FILE",
    help="A raster on any grid, a vector file, or a CSV file of points.",
)
@analysis_options.field
@analysis_options.unlabelled
@coordinates
@click.option(
    "--metric", type=click.Choice(["mahalanobis", "euclidean"]), default="mahalanobis", show_default=True
)
@click.option("--kernel", type=click.Choice(["rbf", "polynomial"]), default="rbf", show_default=True)
@click.option("--weights", type=click.Choice(["average", "alignment"]), default="average", show_default=True)
@click.option("--quasiconformal", is_flag=True, help="Reshape the kernel by a learned factor.")
@analysis_options.reduction("none", 30)
@analysis_options.probabilities
@click.option(
    "--max-samples",
    type=int,
    default=4000,
    metavar="N",
    help="Train on about this many pixels at most (4000).",
)
@click.option(
    "--block",
    type=click.IntRange(min=1),
    metavar="PIXELS",
    help="The side of a spatial block. [default: a fifth of the labelled area]",
)
@analysis_options.running
def command(**arguments: Any) -> None:
    """Map the classes of a scene or a product from labelled pixels."""
    from stac_hsi_ae import classify

    echo(classify(**arguments))
