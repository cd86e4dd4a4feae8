"""``stac-hsi-ae verify``."""

import dataclasses

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo_json, for_terminal


@click.command(short_help="Check that products are whole, and true to their sources.")
@click.argument("item", metavar="ITEM|FOLDER")
@click.option(
    "--source", multiple=True, metavar="SOURCE", help="Also compare with this scene or folder of scenes."
)
@options.sign
@options.as_json
def command(item: str, source: tuple[str, ...], sign: str | None, as_json: bool) -> None:
    """Check every checksum and decode every tile of a product, or of all those in a folder.

    With --source, each product is compared with its source, and a folder must hold a product of every source.
    """
    from stac_hsi_ae import VerifyError, verify

    try:
        verdicts = verify(item, source=list(source) or None, sign=sign)
    except VerifyError as error:
        verdicts = error.verdicts
    for verdict in verdicts:
        verdict.problems = [for_terminal(problem) for problem in verdict.problems]
    failed = sum(bool(verdict.problems) for verdict in verdicts)
    if as_json:
        echo_json([dataclasses.asdict(verdict) for verdict in verdicts])
    else:
        for verdict in verdicts:
            for problem in verdict.problems:
                click.echo(f"{verdict.item}: {problem}", err=True)
            if not verdict.problems:
                compared = f", and true to {verdict.source}" if verdict.source else ""
                click.echo(f"{verdict.item}: ok{compared}")
            if verdict.not_kept:
                click.echo(f"{verdict.item}: does not keep {'; '.join(map(str, verdict.not_kept))}")
    if failed:
        raise click.ClickException(f"{failed} of {len(verdicts)} failed")
