"""``stac-hsi-ae evaluate``."""

import textwrap
from typing import TYPE_CHECKING, Any, cast

import click

from stac_hsi_ae.cli import analysis_options, options
from stac_hsi_ae.cli.info import echo_lists, echo_rows
from stac_hsi_ae.cli.messages import echo, echo_json, for_terminal

if TYPE_CHECKING:
    from stac_hsi_ae.quality.results import ArchiveEvaluation, Evaluation

# Characters: the width to which sentences are wrapped beside their labels.
_TEXT_WIDTH = 80


@click.command("evaluate", short_help="Measure products against their sources.")
@click.argument("item", metavar="ARCHIVE")
@click.option(
    "--source",
    metavar="SOURCE",
    help="The scene to compare with, or a folder of them. "
    "[default: what each Item links to, or else its exact layer]",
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
    """Measure each product of an ARCHIVE, or one Item, against its source, and say whether it does harm.

    Errors are in the source's stored units, and the verdict holds them against the source's noise. The exit
    status is 1 if a bound is broken or a product cannot be read, whatever the verdict.
    """
    from stac_hsi_ae import evaluate

    result = evaluate(item, **arguments)
    if "items" in result:
        _finish_archive(cast("ArchiveEvaluation", result), as_json, arguments["report"])
    else:
        _finish_product(result, as_json, arguments["report"])


def _finish_product(result: "Evaluation", as_json: bool, report: str | None) -> None:
    """Print the evaluation of one product, and fail if its bound is broken."""
    from stac_hsi_ae.quality.text import format_number, summary_rows

    if as_json:
        echo_json(result)
    else:
        click.echo(result["id"])
        source = "Compared with", for_terminal(result["source"])
        for label, text in [*_verdict_rows(result), source, *summary_rows(result)]:
            click.echo(f"  {label:<16}{text}")
        for row in result.get("tasks", ()):
            before, after = format_number(row["source"]), format_number(row["product"])
            click.echo(f"  {row['task']}, {row['measure']}: {before} on the source, {after} on the product")
        _echo_by_brightness(result)
        if report:
            echo(f"  {'Report':<16}{report}")
    if result["within_bound"] is False:
        raise click.ClickException("the product is further from this source than its bound allows")


def _verdict_rows(result: "Evaluation") -> list[tuple[str, str]]:
    from stac_hsi_ae.quality.text import further_findings

    rows = _wrapped("Verdict", result["verdict"])
    for finding in further_findings(result):
        rows += _wrapped("Also", finding)
    return rows


def _wrapped(label: str, text: str) -> list[tuple[str, str]]:
    """Break a text into lines, of which the first has the label."""
    return [("" if number else label, line) for number, line in enumerate(textwrap.wrap(text, _TEXT_WIDTH))]


def _echo_by_brightness(result: "Evaluation") -> None:
    """Print the table of the error, the bias and the noise by brightness, unless there is no error."""
    from stac_hsi_ae.quality.text import brightness_table, noise_caveat

    if not result["max_error"]:
        return
    table = brightness_table(result)
    first_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    click.echo()
    for first, *texts in table:
        click.echo("  ".join(["", first.ljust(first_width), *map(str.rjust, texts, widths)]))
    if caveat := noise_caveat(result):
        click.echo(f"  {caveat}")


def _finish_archive(result: "ArchiveEvaluation", as_json: bool, report: str | None) -> None:
    """Print the evaluation of an archive, and fail if a bound is broken or a product could not be read."""
    from stac_hsi_ae.archive.summary import notes, total_rows
    from stac_hsi_ae.quality.text import check_rows, describe_check, failure_lines, format_number, harm_lines

    if as_json:
        echo_json(result)
    else:
        worst = [
            f"{item['id']}: at most {format_number(item['max_error'], '.6g')}, "
            f"RMSE {format_number(item['rmse'])} ({item['mode']}; {describe_check(item)})"
            for item in result["items"]
        ]
        echo_rows([*_wrapped("Verdict", result["verdict"]), *total_rows(result), *check_rows(result)])
        echo_lists(
            {
                "Worst first": worst,
                "Harm": harm_lines(result),
                "Failed": failure_lines(result),
                **notes(result),
            }
        )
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
