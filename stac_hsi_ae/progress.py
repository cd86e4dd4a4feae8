"""Progress bars."""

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
