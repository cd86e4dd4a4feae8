"""``stac-hsi-ae evaluate``."""

from typing import Any

import click

from stac_hsi_ae.cli import analysis_options, options
from stac_hsi_ae.cli.messages import echo_json


@click.command("evaluate")
@click.argument("item")
@click.option(
    "--source", metavar="SOURCE", help="The scene to compare with. [default: the one the Item links to]"
)
@click.option("--report", metavar="FILE.html", help="Write a page with pictures, maps and spectra.")
@click.option("--labels", metavar="FILE", help="Also classify both with these labels.")
@click.option("--library", metavar="FILE", help="Also unmix both with this spectral library.")
@analysis_options.field
@click.option("--library-field", metavar="NAME", help="The library's column of classes.")
@analysis_options.unlabelled
@analysis_options.library_scale
@options.overwrite
@options.as_json
@options.source
def command(item: str, as_json: bool, **arguments: Any) -> None:
    """Measure the product of an ITEM against its source, in the source's stored units."""
    from stac_hsi_ae import evaluate
    from stac_hsi_ae.quality.results import format_number, summary_rows

    result = evaluate(item, **arguments)
    if as_json:
        echo_json(result)
    else:
        click.echo(result["id"])
        for label, text in summary_rows(result):
            click.echo(f"  {label:<16}{text}")
        for row in result.get("tasks", ()):
            before, after = format_number(row["source"]), format_number(row["product"])
            click.echo(f"  {row['task']}, {row['measure']}: {before} on the source, {after} on the product")
        if arguments["report"]:
            click.echo(f"  {'Report':<16}{arguments['report']}")
    if result["within_bound"] is False:
        raise click.ClickException("the product is further from this source than its bound allows")
