"""The options with which ``cluster`` and ``classify`` reduce spectra to a few dimensions."""

from stac_hsi_ae.analysis.reductions import REDUCTIONS
from stac_hsi_ae.errors import HsiAeError

# Some reductions allocate by this count, so a mistyped one is refused before it fills the memory.
_MAX_COMPONENTS = 4096


def check_reduction(reduction: str, components: float) -> None:
    """Refuse an unknown reduction or an impossible number of components, before any pixel is read."""
    if reduction not in REDUCTIONS:
        raise HsiAeError(f"`reduction` is one of {', '.join(REDUCTIONS)}, not {reduction!r}")
    is_share = 0 < components < 1
    is_count = isinstance(components, int) and 1 <= components <= _MAX_COMPONENTS
    if not (is_share or is_count):
        raise HsiAeError(
            f"`components` is a count up to {_MAX_COMPONENTS} or a share such as 0.95, not {components}"
        )
