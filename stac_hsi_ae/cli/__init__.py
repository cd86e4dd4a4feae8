"""The ``stac-hsi-ae`` command. Each subcommand is the function ``command`` of the module named after it."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from stac_hsi_ae import __version__
from stac_hsi_ae.cli.messages import for_terminal
from stac_hsi_ae.errors import HsiAeError

COMMANDS = (
    "estimate",
    "encode",
    "decode",
    "info",
    "verify",
    "evaluate",
    "restore",
    "copy",
    "remove",
    "edit",
    "index",
    "train",
    "publish",
    "cluster",
    "classify",
    "unmix",
    "similar",
    "detect",
    "extract",
)


class _Commands(click.Group):
    """Loads each subcommand only when it is asked for, and turns refusals into messages."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Take a box or a window also as one word, ``W,S,E,N``, which is how STAC APIs write it."""
        words: list[str] = []
        for word in args:
            if words and words[-1] in ("--bbox", "--window") and word.count(",") == 3:
                words += word.strip("[]").split(",")
            else:
                words.append(word)
        return super().resolve_command(ctx, words)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (HsiAeError, OSError, MemoryError) as error:
            command = self.get_command(ctx, ctx.invoked_subcommand or "")
            raise click.ClickException(for_terminal(error, command or self) or "out of memory") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Compress hyperspectral scenes into STAC Items with a guaranteed error."""
    # The libraries load many objects that stay to the end. Searching them for garbage, as they load and
    # again on exit, would take a quarter of a second.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
