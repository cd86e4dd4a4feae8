"""Options that the analysis commands share."""

import click

from stac_hsi_ae.cli import options

scene_to_map = options.combine(
    click.argument("source"),
    click.option(
        "-o", "--output", required=True, metavar="FILE.tif", help="The COG to write, beside FILE.json."
    ),
)
running = options.combine(
    click.option(
        "--on",
        type=click.Choice(["spectra", "codes"]),
        default="spectra",
        help="Work on the spectra (the default), or on a product's codes alone, which is faster.",
    ),
    click.option("--random-state", type=click.IntRange(0, 2**32 - 1), default=0, help="The seed (0)."),
    options.master,
    options.overwrite,
    options.source,
)
field = click.option(
    "--field", metavar="NAME", help="The attribute, column or variable that holds the classes."
)
unlabelled = click.option(
    "--unlabelled", type=int, metavar="VALUE", help="The label that means no class. [default: nodata, else 0]"
)
library_scale = click.option(
    "--library-scale",
    type=float,
    metavar="F",
    help="Multiply the library by F to get the scene's stored values.",
)
target = options.combine(
    click.option("--name", metavar="NAME", help="The one class or spectrum of the library to take."),
    field,
    click.option(
        "--library-scale",
        type=float,
        metavar="F",
        help="Multiply the library by F to get physical or stored values, such as 0.01 for percent.",
    ),
    click.option(
        "--pixel",
        type=(str, int, int),
        metavar="ITEM ROW COLUMN",
        help="Look for this pixel instead: an Item's id or path, and a row and column counted from 0.",
    ),
)
probabilities = click.option("--probabilities", is_flag=True, help="Also write FILE_probabilities.tif.")


def reduction(default: str, components: int) -> options.Decorator:
    """Make ``--reduction`` and ``--components`` with a command's own defaults."""
    return options.combine(
        click.option(
            "--reduction",
            type=click.Choice(["none", "pca", "isomap", "lle", "autoencoder", "rbm", "sparse"]),
            default=default,
            show_default=True,
        ),
        click.option(
            "--components",
            type=options.count_or_share,
            default=str(components),
            metavar="K",
            help=f"The reduction's dimension ({components}), or a share of its eigenvalues such as 0.95.",
        ),
    )
