"""``stac-hsi-ae verify``."""

import dataclasses
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from stac_hsi_ae.cli import encode, options
from stac_hsi_ae.cli.messages import echo_json, for_terminal, format_range

if TYPE_CHECKING:
    from stac_hsi_ae import Verdict


@click.command(short_help="Check products, and find which sources may be deleted.")
@click.argument("item", metavar="ITEM|FOLDER")
@click.option(
    "--source", multiple=True, metavar="SOURCE", help="Account for every file of this folder or scene."
)
@click.option(
    "--removable", is_flag=True, help="Print only the files that may be deleted, one a line. Needs --source."
)
@click.option(
    "--exact/--no-exact",
    default=None,
    help="Fail any product that is merely lossy, or leave the exact layers unread.",
)
@options.master
@options.sign
@options.as_json
def command(
    item: str,
    source: tuple[str, ...],
    removable: bool,
    exact: bool | None,
    master: str | None,
    sign: str | None,
    as_json: bool,
) -> None:
    """Check every checksum and decode every tile of a product, or of all those in a folder.

    With --source, the exit status is 0 only if restore can give back every file of the source. Each is rebuilt
    in the temporary folder and compared.
    """
    if removable and not source:
        raise click.UsageError("--removable needs --source")
    if removable and as_json:
        raise click.UsageError("choose --removable or --json, which lists the removable files too")
    from stac_hsi_ae import VerifyError, verify

    try:
        verdicts = verify(item, source=list(source) or None, exact=exact, master=master, sign=sign)
    except VerifyError as error:
        verdicts = error.verdicts
    for verdict in verdicts:
        verdict.problems = [_with_flags(problem) for problem in verdict.problems]
        verdict.clears_nothing = verdict.clears_nothing and _with_flags(verdict.clears_nothing)
    if as_json:
        echo_json([dataclasses.asdict(verdict) for verdict in verdicts])
    else:
        for verdict in verdicts:
            for problem in verdict.problems:
                _echo(f"{verdict.item}: {problem}", err=True)
            for line in _describe(verdict):
                _echo(f"{verdict.item}: {line}", err=removable)
        if removable:
            _list_removable(verdicts)
        _echo(_totals(verdicts, has_source=bool(source)), err=removable)
    if any(verdict.problems for verdict in verdicts):
        click.get_current_context().exit(1)


def _with_flags(message: str) -> str:
    """Spell arguments as flags, also those of ``encode``, to which some messages point."""
    return for_terminal(for_terminal(message), encode.command).replace("`encode` with", "encode")


def _echo(line: str, err: bool) -> None:
    """Print a line that may hold a file's name in any encoding."""
    click.echo(click.format_filename(line), err=err)


def _describe(verdict: "Verdict") -> Iterator[str]:
    """Yield what there is to say of a product, apart from its problems."""
    if not verdict.problems:
        compared = f", and true to {verdict.source}" if verdict.source else ""
        yield f"ok{compared} ({_bound(verdict)})"
        if verdict.clears_nothing:
            yield f"clears nothing: {verdict.clears_nothing}"
    if verdict.not_kept:
        yield f"does not keep {'; '.join(map(str, verdict.not_kept))}"


def _bound(verdict: "Verdict") -> str:
    if verdict.mode == "lossless":
        bound = "lossless"
    elif verdict.max_error is not None:
        bound = f"error at most {format_range(verdict.max_error, ' by band')}"
    else:
        bound = f"{verdict.mode}, largest error {verdict.measured_max_error:g}"
    if verdict.combined_max_error is not None:
        bound += f"; at most {format_range(verdict.combined_max_error, ' by band')} from the first source"
    if verdict.exact:
        return f"lossless with its exact layer; without it, {bound}"
    return f"{bound}; its exact layer was not read" if verdict.exact is False else bound


def _list_removable(verdicts: list["Verdict"]) -> None:
    """Print the paths in their own bytes, except those that a reader of lines would take for other files."""
    for path in sorted(path for verdict in verdicts for path in verdict.removable):
        if "\n" in path or "\r" in path:
            _echo(f"{path!r} may be deleted too, but its name does not fit on one line; see --json", err=True)
        else:
            click.echo(os.fsencode(path))


def _totals(verdicts: list["Verdict"], has_source: bool) -> str:
    products = [verdict for verdict in verdicts if verdict.kind == "product"]
    totals = f"{_count(sum(not verdict.problems for verdict in products), 'product')} ok"
    if n_failed := sum(bool(verdict.problems) for verdict in products):
        totals += f", {n_failed:,} failed"
    if has_source:
        n_files = sum(len(verdict.removable) for verdict in products)
        n_bytes = sum(verdict.removable_bytes for verdict in products)
        totals += f"; {_count(n_files, 'file')} of {n_bytes:,} bytes removable"
        totals += f"; {_count(len(verdicts) - len(products), 'file')} not kept"
    return totals


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
