"""``stac-hsi-ae estimate``."""

from typing import TYPE_CHECKING, Any

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.encode import coding_options, noise_options, refuse_several_modes
from stac_hsi_ae.cli.info import echo_lists, echo_rows
from stac_hsi_ae.cli.messages import echo_json, for_terminal

if TYPE_CHECKING:
    from stac_hsi_ae.archive.estimating.results import Estimate

# A time is given in the largest of these units of which it holds at least two.
_SECONDS_IN = {"days": 86_400, "h": 3600, "min": 60}
_TABLE_LINE = "{:<12}{:>20}{:>10}{:>10}{:>15}{:>10}"


@click.command("estimate", short_help="Predict an archive's size and time from a sample.")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
# With these, the words of an encode need no other change to be estimated. Nothing is written to the output.
@click.option("-o", "--output", hidden=True, expose_value=False)
@click.option("--overwrite", is_flag=True, hidden=True, expose_value=False)
@click.option("-q", "--quiet", is_flag=True, hidden=True, expose_value=False)
@coding_options
@noise_options
@options.master
@options.as_json
@options.source
@options.search
def command(sources: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Predict the bytes on disk and the time of encode, and list the files that it would leave out.

    It takes the options of encode, and encodes a sample of the sources into a temporary folder. Without a
    mode, it compares the default one, --lossless and --codes-only.
    """
    refuse_several_modes(arguments)
    from stac_hsi_ae import estimate

    result = estimate(list(sources), **arguments)
    result["failures"] = {source: for_terminal(error) for source, error in result["failures"].items()}
    if as_json:
        echo_json(result)
    else:
        _print_estimate(result)


def _print_estimate(result: "Estimate") -> None:
    scenes = f"{result['scenes']:,}, of which {result['scenes_sampled']:,} sampled"
    echo_rows([("Scenes", scenes), ("Sources", f"{result['source_bytes']:,} bytes")])
    click.echo("\n" + _TABLE_LINE.format("Mode", "Bytes on disk", "Saving", "Time", "Largest error", "RMSE"))
    for mode in result["modes"].values():
        size, saving = f"{mode['archive_bytes']:,}", f"{mode['saving']:.2f}:1"
        errors = f"{mode['max_error']:.6g}", f"{mode['rmse']:.4g}"
        click.echo(_TABLE_LINE.format(mode["mode"], size, saving, _duration(mode["seconds"]), *errors))
    layers = [
        f"{mode['exact_bytes']:,} of the bytes of {mode['mode']}"
        for mode in result["modes"].values()
        if mode["exact_bytes"]
    ]
    lists = {
        "Exact layer": layers,
        "Left out": result["left_out"],
        "Not kept": [f"{source}: {text}" for source, texts in result["not_kept"].items() for text in texts],
        "Would fail": [
            error if source in error else f"{source}: {error}" for source, error in result["failures"].items()
        ],
    }
    if any(lists.values()):
        click.echo()
        echo_lists(lists)


def _duration(seconds: float) -> str:
    for unit, length in _SECONDS_IN.items():
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
