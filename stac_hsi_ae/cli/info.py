"""``stac-hsi-ae info``."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo_json, for_terminal, format_range

if TYPE_CHECKING:
    from stac_hsi_ae.archive.summary import ArchiveSummary

# Characters: room for the longest label and its colon.
_LABEL_WIDTH = 16
# The lines that are printed under one label, so that a large archive still fits a screen or two.
_LINES_LISTED = 10


@click.command(short_help="Show an archive's totals, or a product's shape, error and size.")
@click.argument("item", metavar="ARCHIVE")
@options.sign
@options.as_json
def command(item: str, sign: str | None, as_json: bool) -> None:
    """Show an ARCHIVE's totals, its worst errors, and the Items that need attention.

    For one Item, or an archive of one, show what the product holds, its promised and measured error, and
    its size.
    """
    from stac_hsi_ae import info
    from stac_hsi_ae.archive.summary import notes, size_rows, total_rows

    found = info(item, sign=sign)
    if as_json:
        echo_json(found)
        return
    summary = cast("ArchiveSummary", found)
    if "id" in found:
        echo_rows([*_describe(found), *size_rows(summary)])
    else:
        echo_rows(total_rows(summary))
        echo_lists(_worst_errors(summary))
    echo_lists(notes(summary))


def echo_rows(rows: Iterable[tuple[str, str]]) -> None:
    """Print texts in a column beside their labels."""
    for label, text in rows:
        click.echo(f"{label + ':' if label else '':<{_LABEL_WIDTH}}{text}")


def echo_lists(lists: dict[str, list[str]]) -> None:
    """Print the first lines of each list beside its label, and say how many more there are."""
    for label, lines in lists.items():
        shown = [for_terminal(line) for line in lines[:_LINES_LISTED]]
        if len(lines) > len(shown):
            shown.append(f"and {len(lines) - len(shown):,} more, which --json lists")
        echo_rows((label if number == 0 else "", line) for number, line in enumerate(shown))


def _worst_errors(summary: "ArchiveSummary") -> dict[str, list[str]]:
    if summary["worst_rmse"] is None:
        return {"Worst errors": ["none"]}
    line = "{id}: at most {max_error:.6g}, RMSE {rmse:.4g} ({mode})"
    return {
        "Worst errors": [line.format(**errors) for errors in summary["worst_errors"]],
        "Worst RMSE": [line.format(**summary["worst_rmse"])],
    }


def _describe(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Give the label and the text of each line that applies to this product."""
    yield "Item", found["id"]
    if found["datetime"]:
        yield "Time", found["datetime"]
    yield "Scene", "{bands} bands, {height} rows, {width} columns, {dtype}".format(**found)
    if found["wavelengths"]:
        yield "Wavelengths", f"{format_range(found['wavelengths'])} µm"
    for label, key in (("CRS", "crs"), ("Nodata", "nodata"), ("Mode", "mode")):
        if found[key]:
            yield label, found[key]
    bounds = {"Bound": "max_error", "Combined bound": "combined_max_error", "Target RMSE": "target_rmse"}
    for label, key in bounds.items():
        if key in found:
            # In this mode each sample has a bound of its own, and the Item states each band's largest.
            is_largest = found["mode"] == "noise" and found[key] != 0
            yield label, format_range(found[key]) + (" at most, by band" if is_largest else "")
    yield "Measured", "RMSE {measured_rmse:.4g}, largest error {measured_max_error:.4g}".format(**found)
    yield "Codes", "{components} a pixel, from model {model}".format(**found)
    sizes = ", ".join(f"{key} {size:,}" for key, size in found["assets"].items())
    yield "Size", f"{found['size']:,} bytes ({sizes})"
    yield "Ratio", "{ratio:.2f}:1, {bits_per_sample:.3f} bits a sample".format(**found)
