"""``stac-hsi-ae restore``."""

from typing import Any

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo, echo_json, for_terminal


@click.command("restore", short_help="Write the original files of an archive again.")
@click.argument("archive")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("-o", "--output", required=True, metavar="FOLDER", help="A folder, which may be in a bucket.")
@click.option(
    "--exact/--no-exact", default=None, help="Insist on exact values, or leave the exact layers unread."
)
@options.overwrite
@options.master
@options.sign
@options.as_json
def command(archive: str, as_json: bool, **arguments: Any) -> None:
    """Write the files that ARCHIVE, or those of its Items with these IDs, were made from.

    Each file is listed as identical to its original, or with how it differs. The exit status is 1 if one
    cannot be given back; the others are still written.
    """
    from stac_hsi_ae.archive.restore import restore
    from stac_hsi_ae.archive.restoring.results import STATUSES, RestoreError

    try:
        result = restore(archive, **arguments)
    except RestoreError as error:
        result = error.result
    for item in result.items:
        item.errors = [for_terminal(message) for message in item.errors]
    summary = result.to_dict()
    if as_json:
        echo_json(summary)
    else:
        for item in result.items:
            for file in item.files:
                difference = f" ({file.difference})" if file.difference else ""
                echo(_printable(f"{file.path}: {file.status}{difference}"))
            for phrase in item.missing:
                echo(_printable(f"{item.id}: missing: {phrase}"))
            for message in item.errors:
                echo(_printable(f"{item.id}: {message}"), err=True)
        if counts := [f"{summary[status]} {status}" for status in STATUSES if summary[status]]:
            echo(_printable(f"Files in {result.output}: {', '.join(counts)}"))
    if result.failures:
        raise click.ClickException(
            f"{len(result.failures)} of {len(result.items)} Items not restored in full"
        )


def _printable(text: str) -> str:
    """Escape the characters by which a stranger's names could steer the terminal or forge a line."""
    return "".join(each if each.isprintable() else ascii(each).strip("'") for each in text)
