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
_VERSION_1_NOTE = "format version 1, which lacks what restore needs (--overwrite upgrades it)"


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
noise_options = options.combine(
    click.option(
        "--noise", type=float, metavar="K", help="No sample is off by more than K times the local noise."
    ),
    click.option(
        "--units",
        type=click.Choice(["stored", "physical"]),
        default="stored",
        help="Whether E and R apply to the values as stored (the default), or after the bands' scales.",
    ),
    click.option("--keep-exact", is_flag=True, help="Add a layer that makes the product lossless."),
)


def refuse_several_modes(arguments: dict[str, Any]) -> None:
    """End with a usage error if ``coding_options`` were given for more than one mode."""
    modes = ("noise", "max_error", "lossless", "rmse", "codes_only")
    options.refuse_together(arguments, *(mode for mode in modes if mode in arguments))


@click.command("encode")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "-o", "--output", required=True, metavar="FOLDER", help="A folder, or an s3://, gs:// or az:// prefix."
)
@coding_options
@noise_options
@options.master
@options.overwrite
@options.as_json
@click.option("-q", "--quiet", is_flag=True, help="Print only the totals and the failures.")
@options.source
@options.search
def command(sources: tuple[str, ...], as_json: bool, quiet: bool, **arguments: Any) -> None:
    """Compress scenes into a STAC Collection.

    A SOURCE is a raster file, a folder, a STAC Item, Collection or catalogue, or a STAC API to search.
    --max-error takes one value, or one for each band. By default every sample is within half of the local
    noise. Errors are printed in the source's stored units.
    """
    refuse_several_modes(arguments)
    from stac_hsi_ae import EncodeError, encode

    try:
        result = encode(list(sources), progress=False if quiet else None, **arguments)
    except EncodeError as error:
        print_result(error.result, as_json, arguments["datetime"], quiet)
        raise
    print_result(result, as_json, arguments["datetime"], quiet)


def print_result(result: "EncodeResult", as_json: bool, datetime: str | None, quiet: bool = False) -> None:
    """Print what became of each scene, unless ``quiet``, and then one line of totals."""
    summary = result.to_dict()
    if as_json:
        for entry in summary["scenes"]:
            if "error" in entry:
                entry["error"] = for_terminal(entry["error"])
        echo_json(summary)
        return
    if not quiet:
        for scene in result.scenes:
            if scene.item:
                click.echo("\n  ".join(_describe_scene(scene, datetime)))
    if result.items:
        click.echo(_describe_totals(result, summary))


def _describe_totals(result: "EncodeResult", summary: dict[str, Any]) -> str:
    counts = (f"{summary[status]} {status}" for status in ("encoded", "replaced", "skipped", "failed"))
    line = f"{result.collection}: {', '.join(counts)}; {_describe_savings(result)} with models and Collection"
    if n_old := sum(scene.needs_upgrade for scene in result.scenes):
        line += f"; {n_old} in {_VERSION_1_NOTE}"
    return line


def _describe_savings(sizes: "EncodeResult | Outcome") -> str:
    ratio = sizes.source_bytes / sizes.archive_bytes
    return f"{sizes.source_bytes:,} -> {sizes.archive_bytes:,} bytes on disk ({ratio:.2f}:1)"


def _describe_scene(scene: "Outcome", datetime: str | None) -> list[str]:
    if scene.status == "skipped":
        line = f"{scene.id}: skipped, since it is there already with these options"
        return [line, f"it is in {_VERSION_1_NOTE}"] if scene.needs_upgrade else [line]
    fields = scene.fields
    lines = [
        f"{scene.id}: {_describe_savings(scene)}, {fields['bits_per_sample']:.3g} bits a sample, "
        f"{fields['components']} codes",
        f"bound: {_describe_bound(fields)}",
        f"error: at most {fields['measured_max_error']:.6g}, RMSE {fields['measured_rmse']:.4g}",
    ]
    if "exact_size" in fields:
        lines.append(f"exact layer: {fields['exact_size']:,} of those bytes, with which it is lossless")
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
    from stac_hsi_ae.codec.fit.request import DEFAULT_NOISE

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
            multiple = fields["options"].get("noise", DEFAULT_NOISE)
            share = "half of" if multiple == 1 / 2 else f"{multiple:g} times"
            noise = "each band's noise" if fields["format_version"] == 1 else f"{share} the local noise"
            largest = format_range(fields["max_error"], " by band")
            return f"within {noise}, at most {largest} (--lossless keeps every bit)"
    return format_range(fields["max_error"], " by band")
