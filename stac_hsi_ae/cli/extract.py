"""``stac-hsi-ae extract``."""

from typing import Any

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo

coordinates = options.combine(
    click.option(
        "--points-crs", metavar="CRS", help="The points' CRS, such as EPSG:32633. lon and lat need none."
    ),
    click.option(
        "--xy", metavar="X,Y", help="The CSV file's columns of coordinates, if their names are unusual."
    ),
)


@click.command("extract")
@click.argument("archive")
@click.option("--points", required=True, metavar="FILE", help="A GeoPackage, GeoJSON, shapefile or CSV file.")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .csv or .parquet file to write.")
@click.option("--layer", metavar="NAME", help="The layer to read, of a file that has several.")
@coordinates
@click.option(
    "--buffer", type=float, default=0, metavar="METRES", help="Grow each shape, or shrink a polygon."
)
@click.option("--each-pixel", is_flag=True, help="Write a row for each pixel, in place of their mean.")
@click.option(
    "--time", metavar="START/END", help="Take scenes of this time, such as 2024-06 or 2024-01-01/.."
)
@click.option("--ids", multiple=True, metavar="ID", help="Take this Item. It may be given several times.")
@click.option("--collection", multiple=True, metavar="ID", help="Search this Collection of a STAC API.")
@click.option(
    "--filter", metavar="CQL2", help='Take scenes by their properties, such as "eo:cloud_cover < 10".'
)
@options.bands
@click.option("--wavelengths", metavar="LIST", help="The bands at these nm or µm, such as 450-900,2200.")
@click.option("--exact/--no-exact", default=None, help="Require or skip the exact layers. [default: use any]")
@options.overwrite
@options.sign
def command(**arguments: Any) -> None:
    """Write the spectra at points or polygons, from every scene of an ARCHIVE that covers them.

    Each row is one feature in one scene, with the bands last and in physical units.
    """
    options.refuse_together(arguments, "bands", "wavelengths")
    from stac_hsi_ae import extract

    spectra = extract(**arguments)
    echo(f"{arguments['output']}: {len(spectra):,} spectra of {len(spectra.attrs['bands'])} bands")
