"""``stac-hsi-ae remove``."""

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo_json


@click.command("remove", short_help="Delete products, and the models that nothing uses.")
@click.argument("archive")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--exact", is_flag=True, help="Delete only their exact layers, and keep the lossy products.")
@options.as_json
def command(archive: str, ids: tuple[str, ...], exact: bool, as_json: bool) -> None:
    """Delete the products with these IDs from ARCHIVE for good, with the models that no other uses.

    If an ID is unknown, nothing is removed. Your own files in a product's folder are kept.
    """
    from stac_hsi_ae.archive.remove import remove

    result = remove(archive, ids, exact=exact)
    if as_json:
        echo_json(result.to_dict())
        return
    removed = "without an exact layer" if exact else "removed"
    for item_id, size in result.removed.items():
        click.echo(f"{item_id}: {removed}, {size:,} bytes{' freed' if exact else ''}")
    for name, size in result.models.items():
        click.echo(f"models/{name}: removed, since nothing uses it, {size:,} bytes")
    for path in result.kept:
        click.echo(f"{path}: kept, since it is not the product's own")
    if result.unreadable:
        click.echo(f"all models are kept, since no Item can be read for {', '.join(result.unreadable)}")
    click.echo(f"{result.collection}: {len(result.removed)} {removed}, {result.freed_bytes:,} bytes freed")
