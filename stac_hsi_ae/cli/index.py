"""``stac-hsi-ae index``."""

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo_json, for_terminal


@click.command("index", short_help="Rebuild an archive's stac-geoparquet index from its Items.")
@click.argument("archive")
@options.as_json
def command(archive: str, as_json: bool) -> None:
    """Build the stac-geoparquet index of ARCHIVE anew from its Items.

    An archive gets an index by itself once it has 1,000 Items, and every command keeps it true. Run this for a
    smaller one, after changing Items by hand, or after moving the archive with another tool.

    The exit status is 1 if an Item cannot be read. The others are indexed all the same.
    """
    from stac_hsi_ae.archive.index import index

    result = index(archive)
    if as_json:
        echo_json(result.to_dict())
    else:
        for item_id in result.unreadable:
            click.echo(for_terminal(f"{item_id}: left out, since its Item is missing or damaged"))
        click.echo(f"{result.index}: {result.items:,} indexed, {result.bytes:,} bytes")
    if result.unreadable:
        raise SystemExit(1)
