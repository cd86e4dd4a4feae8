"""``stac-hsi-ae decode``."""

from typing import Any

import click

from stac_hsi_ae.cli import options


@click.command("decode")
@click.argument("item")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    help="A .tif, ENVI (.img, .hdr), .npy, .nc, .zarr, .png or .vrt.",
)
@options.bands
@click.option("--wavelengths", metavar="LIST", help="The bands at these nm or µm, such as 450-900,2200.")
@click.option("--window", type=int, nargs=4, metavar="COLUMN ROW WIDTH HEIGHT", help="These pixels, from 0.")
@click.option("--bbox", type=float, nargs=4, metavar="W S E N", help="The pixels that touch this box.")
@click.option(
    "--bbox-crs",
    metavar="CRS",
    help="The box's CRS, such as EPSG:4326. [default: the grid's, or degrees]",
)
@click.option("--ortho", is_flag=True, help="Put a swath, such as EMIT's or PACE's, on the map.")
@click.option("--exact/--no-exact", default=None, help="Require or skip the exact layer. [default: use any]")
@click.option("--salvage", is_flag=True, help="Mask damaged tiles and decode the rest.")
@options.overwrite
@options.sign
def command(item: str, **arguments: Any) -> None:
    """Decode a scene, or a part of it, from its ITEM.

    A .png is a picture in true colour, or of the three bands that you choose.
    A .vrt shows the approximate cube in any program built on GDAL, from the codes alone.
    """
    options.refuse_together(arguments, "bands", "wavelengths")
    options.refuse_together(arguments, "window", "bbox")
    from stac_hsi_ae import decode

    click.echo(decode(item, **arguments))
