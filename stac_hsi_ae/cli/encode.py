"""``stac-hsi-ae encode``."""

from typing import TYPE_CHECKING, Any

import click

from stac_hsi_ae.cli import options
from stac_hsi_ae.cli.messages import echo_json, for_terminal, format_range

if TYPE_CHECKING:
    from stac_hsi_ae import EncodeResult, Outcome

_TIME_NOTES = {
    "file": "the source states no time, so the Item has the file's; set it with --datetime",
    "clock": "the source states no time, so the Item has the present one; set it with --datetime",
}


def _parse_bounds(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> float | list[float] | None:
    if text is None:
        return None
    try:
        values = [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter("it takes a number, or one for each band separated by commas") from None
    return values[0] if len(values) == 1 else values


# How scenes are coded. These are the keywords of ``archive.options.batch_options``.
coding_options = options.combine(
    click.option(
        "--max-error", metavar="E[,E...]", callback=_parse_bounds, help="No sample is off by more than this."
    ),
    click.option("--lossless", is_flag=True, help="Keep every bit."),
    click.option("--rmse", type=float, metavar="R", help="The root-mean-square error is at most this."),
    click.option("--codes-only", is_flag=True, help="Keep the codes alone, with no bound on the error."),
    click.option(
        "--components", type=click.IntRange(min=1), metavar="K", help="The number of codes a pixel."
    ),
    click.option("--model", metavar="MODEL", help="A saved model or an MLflow model URI."),
    click.option("--datetime", metavar="T", help="The time of scenes that state none."),
)


def refuse_several_modes(arguments: dict[str, Any]) -> None:
    """End with a usage error if ``coding_options`` were given for more than one mode."""
    options.refuse_together(arguments, "max_error", "lossless", "rmse", "codes_only")


@click.command("encode")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "-o", "--output", required=True, metavar="FOLDER", help="A folder, or an s3://, gs:// or az:// prefix."
)
@coding_options
@options.master
@options.overwrite
@options.as_json
@options.source
@options.search
def command(sources: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Compress scenes into a STAC Collection.

    A SOURCE is a raster file, a folder, a STAC Item, Collection or catalogue, or a STAC API to search.
    Errors are in the source's stored units; --max-error takes one value, or one for each band. By default
    each band's bound is its noise.
    """
    refuse_several_modes(arguments)
    from stac_hsi_ae import EncodeError, encode

    try:
        result = encode(list(sources), **arguments)
    except EncodeError as error:
        print_result(error.result, as_json, arguments["datetime"])
        raise
    print_result(result, as_json, arguments["datetime"])


def print_result(result: "EncodeResult", as_json: bool, datetime: str | None) -> None:
    summary = result.to_dict()
    if as_json:
        for entry in summary["scenes"]:
            if "error" in entry:
                entry["error"] = for_terminal(entry["error"])
        echo_json(summary)
        return
    for scene in result.scenes:
        if scene.status == "skipped":
            click.echo(f"{scene.id}: skipped, since it is there already with these options")
        elif scene.item:
            click.echo("\n  ".join(_describe_scene(scene, datetime)))
    if len(result.scenes) > 1 and result.items:
        counts = (f"{summary[status]} {status}" for status in ("encoded", "replaced", "skipped", "failed"))
        click.echo(f"{result.collection}: {', '.join(counts)}")


def _describe_scene(scene: "Outcome", datetime: str | None) -> list[str]:
    fields = scene.fields
    lines = [
        f"{scene.id}: {fields['source_size']:,} -> {fields['size']:,} bytes "
        f"({fields['ratio']:.2f}:1, {fields['bits_per_sample']:.3g} bits a sample, "
        f"{fields['components']} codes)",
        f"bound: {_describe_bound(fields)}",
        f"error: at most {fields['measured_max_error']:.6g}, RMSE {fields['measured_rmse']:.4g}",
    ]
    if "combined_max_error" in fields:
        lines.append(
            f"bound against the first source: {format_range(fields['combined_max_error'], ' by band')}"
        )
    if fields["datetime_from"] in _TIME_NOTES:
        lines.append(f"time: {_TIME_NOTES[fields['datetime_from']]}")
    elif datetime and fields["datetime_from"] == "source":
        lines.append("time: the source states its own, so --datetime was not used")
    lines += [f"not kept: {text}" for text in fields.get("not_kept", [])]
    return [*lines, f"Item: {scene.item}"]


def _describe_bound(fields: dict[str, Any]) -> str:
    match fields["mode"]:
        case "lossless":
            return "0 (lossless)"
        case "rmse":
            return f"RMSE {fields['target_rmse']:.6g}"
        case "codes-only":
            return "none (codes only)"
        case "noise" if fields["max_error"] == 0:
            return "0 (lossless, since the noise is too low or the scene too small to measure it)"
        case "noise":
            return f"{format_range(fields['max_error'], ' by band')} (each band's noise; --lossless keeps every bit)"
    return format_range(fields["max_error"], " by band")
