"""``stac-hsi-ae cluster``."""

from typing import Any

import click

from stac_hsi_ae.cli import analysis_options
from stac_hsi_ae.cli.messages import echo


@click.command("cluster")
@analysis_options.scene_to_map
@click.option("--clusters", type=int, required=True, metavar="K", help="How many clusters to find.")
@analysis_options.reduction("pca", 10)
@click.option(
    "--spatial/--no-spatial",
    default=True,
    help="Join Gaussians whose pixels touch (the default), or fit just K.",
)
@click.option("--labels", metavar="FILE", help="Score the clusters against these; they never affect them.")
@analysis_options.field
@analysis_options.unlabelled
@click.option(
    "--compare", is_flag=True, help="With --labels, rank the reductions by Friedman's and Nemenyi's tests."
)
@analysis_options.probabilities
@analysis_options.running
def command(**arguments: Any) -> None:
    """Group the pixels of a scene or a product, without labels."""
    from stac_hsi_ae import cluster

    echo(cluster(**arguments))
