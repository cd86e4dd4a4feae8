"""``stac-hsi-ae publish``."""

from dataclasses import asdict
from typing import Any

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo_json


@click.command("publish")
@click.argument("folder")
@click.option("--api", required=True, metavar="URL", help="A STAC API with the Transactions extension.")
@click.option("--base-url", metavar="URL", help="Where readers find FOLDER.  [default: its own URL]")
@click.option("--collection-id", metavar="ID", help="The Collection's id in the API.  [default: its own]")
@click.option("--overwrite", is_flag=True, help="Also replace Items that were made from other sources.")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Send a folder's Collection and Items to a STAC API.

    The files stay where they are. A bearer token is read from STAC_API_TOKEN.
    """
    from stac_hsi_ae import publish

    result = publish(**arguments)
    if not arguments["base_url"] and "://" not in arguments["folder"]:
        click.echo(
            "The hrefs are file:// URLs; for readers on other machines, repeat with --base-url.", err=True
        )
    if as_json:
        echo_json(asdict(result))
    else:
        click.echo(
            f"{result.collection}: {len(result.created)} created, {len(result.updated)} updated, "
            f"{len(result.unchanged)} unchanged"
        )
