"""Refusing the options that a source has no use for."""

from collections.abc import Iterable, Mapping

from stac_hsi_ae.errors import HsiAeError


class UnusedOptionError(HsiAeError):
    """An option that does not apply to this kind of source. ``option`` is its name."""

    def __init__(self, option: str, reason: str) -> None:
        super().__init__(option, reason)
        self.option = option

    def __str__(self) -> str:
        return "`{}` does not apply: {}".format(*self.args)


def refuse_unused(options: Mapping[str, object], names: Iterable[str], reason: str) -> None:
    """Refuse the first of these options that is set. ``reason`` says what the source is."""
    for name in names:
        if options.get(name) is not None:
            raise UnusedOptionError(name, reason)
