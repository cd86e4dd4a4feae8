"""``stac-hsi-ae copy``."""

from typing import TYPE_CHECKING, Any

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo_json, for_terminal

if TYPE_CHECKING:
    from stac_hsi_ae.archive.copy_results import CopyResult


@click.command("copy", short_help="Copy products into another archive, with their models.")
@click.argument("archive")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "-o", "--output", required=True, metavar="ARCHIVE", help="A folder, or an s3://, gs:// or az:// prefix."
)
@click.option(
    "--exact/--no-exact",
    default=None,
    help="Refuse any product that is merely lossy, or leave the exact layers behind.",
)
@click.option("--overwrite", is_flag=True, help="Replace the output's products of the same sources.")
@options.sign
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Copy the products of ARCHIVE, or those with these IDs, byte for byte and with their models.

    Every checksum is checked. A product that the output has already is skipped, and a damaged one is refused
    while the others go on. ARCHIVE is left as it is.
    """
    from stac_hsi_ae.archive.copy import copy
    from stac_hsi_ae.archive.copy_results import CopyError

    try:
        result = copy(**arguments)
    except CopyError as error:
        _print_result(error.result, as_json)
        raise
    _print_result(result, as_json)


def _print_result(result: "CopyResult", as_json: bool) -> None:
    from stac_hsi_ae.archive.copy_results import STATUSES

    for product in result.failures:
        product.error = for_terminal(product.error)
    summary = result.to_dict()
    if as_json:
        echo_json(summary)
        return
    for product in result.products:
        if product.status == "failed":
            continue
        renamed = f" as {product.id}" if product.id != product.source_id else ""
        outcome = "it is there already" if product.status == "skipped" else f"{product.bytes:,} bytes"
        click.echo(f"{product.source_id}: {product.status}, {outcome}{renamed}")
        if product.differing_fields:
            fields = ", ".join(product.differing_fields)
            click.echo(f"  the output's Item differs in {fields}; --overwrite replaces it")
    if result.items:
        click.echo(f"{result.collection}: {', '.join(f'{summary[status]} {status}' for status in STATUSES)}")
