"""Options that several commands share, so that a flag means the same everywhere."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def combine(*decorators: Decorator) -> Decorator:
    """Join options into one decorator that lists them in this order."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def count_or_share(text: str) -> int | float:
    """Parse a number of components, or a share such as 0.95."""
    return int(text) if text.strip().isdigit() else float(text)


def refuse_together(arguments: dict[str, Any], *names: str) -> None:
    """End with a usage error if more than one of these options was given."""
    given = [name for name in names if arguments[name] is not None and arguments[name] is not False]
    if len(given) > 1:
        *others, last = (f"--{name.replace('_', '-')}" for name in names)
        raise click.UsageError(f"give only one of {', '.join(others)} and {last}")


master = click.option(
    "--master", metavar="URL", help="Run on Spark: local[*], spark://HOST:PORT or sc://HOST."
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace earlier output.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

sign = click.option(
    "--sign", metavar="MODULE:FUNCTION", help="A function that signs each href before it is read."
)
bands = click.option("--bands", metavar="LIST", help="The bands to take, counted from 1, such as 1-5,7.")
source = combine(
    click.option("--asset", metavar="KEY[,KEY...]", help="The Item's cube, or its assets of one band each."),
    click.option("--variable", metavar="NAME", help="The array of HDF5, netCDF, Zarr or a .mat file."),
    click.option("--axes", metavar="ORDER", help="The order of that array's axes, such as row,column,band."),
    bands,
    sign,
)
search = combine(
    click.option("--collection", multiple=True, metavar="ID", help="Search this Collection of a STAC API."),
    click.option("--bbox", type=float, nargs=4, metavar="W S E N", help="Search this box, in degrees."),
    click.option("--time", metavar="START/END", help="Search this time, such as 2024-06 or 2024-01-01/.."),
    click.option("--filter", metavar="CQL2", help='Search by properties, such as "eo:cloud_cover < 10".'),
    click.option(
        "--max-items", type=click.IntRange(min=1), help="Take no more scenes than this from a source."
    ),
)
