"""The package's messages in the words of the command line."""

import re
import shlex

import click

# An argument as messages spell it: `bands`, `overwrite=True` or `axes='bil'`.
_ARGUMENT = re.compile(r"`(?P<name>[a-z_]+)(?:=(?P<value>True|'[^`]*'))?`")


def for_terminal(message: object) -> str:
    """Word a message for the command line: arguments become flags, and URLs lose their secrets."""
    from stac_hsi_ae.storage import redact

    return _ARGUMENT.sub(_flag, redact(message))


def _flag(argument: re.Match[str]) -> str:
    flag = "--" + argument["name"].replace("_", "-")
    if argument["value"] in (None, "True"):
        return flag
    return f"{flag} {shlex.quote(argument['value'][1:-1])}"


def echo(message: object, *, err: bool = False) -> None:
    """Print a message that may name arguments."""
    click.echo(for_terminal(message), err=err)
