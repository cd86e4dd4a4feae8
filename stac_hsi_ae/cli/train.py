"""``stac-hsi-ae train``."""

from typing import Any

import click

from stac_hsi_ae.cli import options


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("-o", "--output", required=True, metavar="MODEL", help="The file to write, such as model.npz.")
@click.option(
    "--components",
    type=options.count_or_share,
    metavar="K",
    help="The number of codes, or a share of variance such as 0.999. By default chosen from the data.",
)
@options.master
@click.option(
    "--recipe",
    type=click.Choice(["default", "paper"]),
    default="default",
    help="Start as PCA and learn a correction, or train the paper's network from random weights.",
)
@click.option(
    "--scaling",
    type=click.Choice(["noise"]),
    help="Divide each band by its noise first, which makes the codes better features.",
)
@click.option("--rmse", type=float, help="Train for rate and distortion together, for encode --rmse.")
@click.option("--hidden", type=int, help="The width of the decoder's hidden layer; 0 gives PCA.")
@click.option(
    "--max-iter", type=int, help="The most iterations over all training pixels (8 to 100, by size)."
)
@click.option("--warmup-steps", type=int, help="Steps on small batches that come before them.")
@click.option(
    "--train-share", type=float, help="The share of pixels to train on (0.9); the rest is held out."
)
@click.option("--weight-decay", type=float, help="The penalty on large weights (2).")
@click.option("--tol", type=float, help="Stop when five iterations gain less than this share (0.001).")
@click.option("--random-state", type=int, default=0, help="The seed (0).")
@click.option("--checkpoint", metavar="FILE", help="Where a cut-short run resumes from (MODEL.checkpoint).")
@options.overwrite
@options.source
@options.search
def command(sources: tuple[str, ...], output: str, **settings: Any) -> None:
    """Train one model on scenes, for encode --model."""
    from stac_hsi_ae import train

    fit = train(sources, output, **settings)
    model = fit.model
    click.echo(
        f"{output}: {model.n_bands} bands to {model.n_components} codes, from {fit.n_train:,} pixels "
        f"in {fit.n_iter} iterations and {fit.timings['fit']:.1f} s on {fit.parameters['engine']}"
    )
    click.echo(fit.summary)
