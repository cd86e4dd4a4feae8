"""``stac-hsi-ae evaluate``."""

from typing import TYPE_CHECKING, Any, cast

import click

from stac_hsi_ae.cli import analysis_options, options
from stac_hsi_ae.cli.info import echo_lists, echo_rows
from stac_hsi_ae.cli.messages import echo, echo_json

if TYPE_CHECKING:
    from stac_hsi_ae.quality.results import ArchiveEvaluation, Evaluation


@click.command("evaluate", short_help="Measure products against their sources.")
@click.argument("item", metavar="ARCHIVE")
@click.option(
    "--source",
    metavar="SOURCE",
    help="The scene to compare with, or a folder of them. [default: what each Item links to]",
)
@click.option(
    "--report", metavar="FILE.html", help="Write the result as one page, with pictures for one product."
)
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
    """Measure each product of an ARCHIVE, or one Item, against its source, in the source's stored units."""
    from stac_hsi_ae import evaluate

    result = evaluate(item, **arguments)
    if "items" in result:
        _finish_archive(cast("ArchiveEvaluation", result), as_json, arguments["report"])
    else:
        _finish_product(result, as_json, arguments["report"])


def _finish_product(result: "Evaluation", as_json: bool, report: str | None) -> None:
    """Print the evaluation of one product, and fail if its bound is broken."""
    from stac_hsi_ae.quality.results import format_number, summary_rows

    if as_json:
        echo_json(result)
    else:
        click.echo(result["id"])
        for label, text in summary_rows(result):
            click.echo(f"  {label:<16}{text}")
        for row in result.get("tasks", ()):
            before, after = format_number(row["source"]), format_number(row["product"])
            click.echo(f"  {row['task']}, {row['measure']}: {before} on the source, {after} on the product")
        if report:
            echo(f"  {'Report':<16}{report}")
    if result["within_bound"] is False:
        raise click.ClickException("the product is further from this source than its bound allows")


def _finish_archive(result: "ArchiveEvaluation", as_json: bool, report: str | None) -> None:
    """Print the evaluation of an archive, and fail if a bound is broken or a product could not be read."""
    from stac_hsi_ae.archive.summary import notes, total_rows
    from stac_hsi_ae.quality.results import check_rows, describe_check, failure_lines, format_number

    if as_json:
        echo_json(result)
    else:
        worst = [
            f"{item['id']}: at most {format_number(item['max_error'], '.6g')}, "
            f"RMSE {format_number(item['rmse'])} ({item['mode']}; {describe_check(item)})"
            for item in result["items"]
        ]
        echo_rows([*total_rows(result), *check_rows(result)])
        echo_lists({"Worst first": worst, "Failed": failure_lines(result), **notes(result)})
        echo_lists({"Report": [report] if report else []})
    counts = {
        "further from the source than the bound allows": len(result["broken"]),
        "could not be compared": result["failed"],
        "could not be read": len(result["unreadable"]),
    }
    if any(counts.values()):
        total = result["scenes"] + len(result["unreadable"])
        problems = [f"{count:,} {problem}" for problem, count in counts.items() if count]
        raise click.ClickException(f"of {total:,} products: {', '.join(problems)}")
