"""``stac-hsi-ae publish``."""

from dataclasses import asdict
from typing import Any

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo, echo_json

_COLLECTION_NOTES = {
    "outdated": "The API cannot update a Collection, so its extent and its list of models stay as they were. "
    "To replace it by the server's own means, write it with `ndjson`.",
    "foreign": "The API's Collection is not one of stac-hsi-ae, so only its Items were changed.",
}


@click.command("publish")
@click.argument("folder")
@click.option("--api", metavar="URL", help="A STAC API with the Transactions extension.")
@click.option("--ndjson", metavar="FOLDER", help="Instead, write collections.ndjson and items.ndjson here.")
@click.option("--base-url", metavar="URL", help="Where readers find FOLDER.  [default: its own URL]")
@click.option("--collection-id", metavar="ID", help="The Collection's id in the API.  [default: its own]")
@click.option("--allow-guessed-times", is_flag=True, help="Also publish Items whose time is only the file's.")
@click.option("--overwrite", is_flag=True, help="Also replace Items of other sources, or NDJSON files.")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Send a folder's Collection and Items to a STAC API.

    The files stay where they are. A bearer token is read from STAC_API_TOKEN. With --ndjson, the Collection
    and the Items are written for pypgstac to load.
    """
    from stac_hsi_ae import publish, storage

    if (arguments["api"] is None) == (arguments["ndjson"] is None):
        raise click.UsageError("Give either --api or --ndjson.")
    result = publish(**arguments)
    if not arguments["base_url"] and not storage.is_remote(arguments["folder"]):
        echo("The hrefs are file:// URLs; for readers on other machines, repeat with `base_url`.", err=True)
    if result.collection_status in _COLLECTION_NOTES:
        echo(_COLLECTION_NOTES[result.collection_status], err=True)
    if as_json:
        echo_json(asdict(result))
    elif arguments["ndjson"] is not None:
        echo(f"{arguments['ndjson']}: 1 Collection and {len(result.created)} Items written")
    else:
        click.echo(
            f"{result.collection}: {len(result.created)} created, {len(result.updated)} updated, "
            f"{len(result.unchanged)} unchanged"
        )
