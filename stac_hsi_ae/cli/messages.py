"""The package's results and messages in the words of the command line."""

import json
import re
import shlex

import click

# An argument as messages spell it: `bands`, `overwrite=True`, `exact=False` or `axes='bil'`.
_ARGUMENT = re.compile(r"`(?P<name>[a-z_]+)(?:=(?:True|(?P<off>False)|'(?P<value>[^`]*)'))?`")


def for_terminal(message: object, command: click.Command | None = None) -> str:
    """Turn the arguments that a message names into flags of a command, by default the running one."""
    from stac_hsi_ae.storage import redact

    command = command or click.get_current_context().command
    flags = {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}

    def as_flag(argument: re.Match[str]) -> str:
        flag = ("--no-" if argument["off"] else "--") + argument["name"].replace("_", "-")
        if flag not in flags:
            return argument[0]
        return flag if argument["value"] is None else f"{flag} {shlex.quote(argument['value'])}"

    return _ARGUMENT.sub(as_flag, redact(message))


def echo(message: object, *, err: bool = False) -> None:
    """Print a message that may name arguments."""
    click.echo(for_terminal(message), err=err)


def echo_json(result: object) -> None:
    """Print a result for ``--json``."""
    click.echo(json.dumps(result, indent=2))


def format_range(values: float | list[float], suffix: str = "") -> str:
    """Give one number as it is, and several as their lowest and highest followed by ``suffix``."""
    low, high = (min(values), max(values)) if isinstance(values, list) else (values, values)
    return f"{high:g}" if low == high else f"{low:g} to {high:g}{suffix}"
