"""``stac-hsi-ae edit``."""

import json

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo_json


def _parse_settings(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    changes = {}
    for text in texts:
        key, separator, value = text.partition("=")
        if not (key and separator):
            raise click.BadParameter(f"it takes KEY=VALUE, or KEY= to unset a field, not {text!r}")
        if key in changes:
            raise click.BadParameter(f"{key} is set twice")
        changes[key] = value
    return changes


@click.command("edit", short_help="Correct the time, licence, title or platform of Items.")
@click.argument("archive")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--set",
    "changes",
    multiple=True,
    required=True,
    metavar="KEY=VALUE",
    callback=_parse_settings,
    help="A field's new value; an empty one unsets it. Repeat it for more fields.",
)
@options.as_json
def command(archive: str, ids: tuple[str, ...], changes: dict[str, str], as_json: bool) -> None:
    """Correct descriptive fields of all Items of ARCHIVE, or of those with these IDs.

    \b
    datetime, start_datetime, end_datetime
                  a time such as 2024-06-30T08:20:45Z, in UTC if it has no zone
    license       an SPDX identifier such as CC-BY-4.0, or other
    title, description, platform, constellation, mission, processing:level
                  text
    instruments, keywords
                  names separated by commas
    gsd           metres
    """
    from stac_hsi_ae.archive.edit import edit

    result = edit(archive, changes, ids)
    if as_json:
        echo_json(result.to_dict())
        return
    for item_id, fields in result.edited.items():
        for key, values in fields.items():
            click.echo(f"{item_id}: {key}: {_shown(values['old'])} -> {_shown(values['new'])}")
    click.echo(f"{result.collection}: {len(result.edited)} edited, {len(result.unchanged)} unchanged")


def _shown(value: object) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)
