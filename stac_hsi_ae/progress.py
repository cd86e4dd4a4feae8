"""Progress bars."""

import sys
from functools import cache

from tqdm import tqdm


def bar(total: float | None, description: str, unit: str, enabled: bool | None = None) -> tqdm:
    """A bar on standard error that clears itself. With ``enabled=None`` it shows on a terminal only."""
    return tqdm(
        total=total,
        desc=description,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        disable=None if enabled is None else not enabled,
    )


@cache
def note_once(text: str) -> None:
    """Explain a wait that no bar shows, on a terminal only."""
    if sys.stderr and sys.stderr.isatty():
        tqdm.write(text, sys.stderr)
