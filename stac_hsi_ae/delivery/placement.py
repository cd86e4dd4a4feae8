"""What each file format must offer so that its samples can be left out of a file and put back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile

# A run of bytes in a file, as its first position and its length.
Run = tuple[int, int]


class UnknownLayoutError(HsiAeError):
    """The samples lie in a way that could not be rebuilt. The message says why, as the end of a sentence."""


@dataclass(frozen=True)
class Placement:
    """Where a file holds its samples.

    Attributes
    ----------
    holes : list of (int, int)
        The runs of bytes that need not be kept, since ``fill`` writes them again.
    is_exact : bool
        Whether filling in the original samples always gives the original bytes. If not, it gives a file
        in which the format's own library finds nothing different.
    details : dict
        Plain JSON with whatever else ``fill`` needs.
    """

    holes: list[Run]
    is_exact: bool
    details: dict[str, Any] = field(default_factory=dict)


class CubeFormat(Protocol):
    """A module of ``delivery.formats``.

    ``samples`` is the scene cut to the bands of the one file, in the file's order. ``companions`` gives
    the href of each of the product's companion assets by key.
    """

    def locate(self, cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
        """Find the samples in a source's file, or raise ``UnknownLayoutError``."""

    def fill(self, path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
        """Write the samples into a file that has its original size and bytes, but zeros in its holes.

        The file and the placement may be a stranger's. Nothing but that file may be written, nothing but
        the companions read, and whatever does not fit the samples raises ``DamagedError``.
        """


def merge_runs(runs: Iterable[Run]) -> list[Run]:
    """Sort runs, drop the empty ones, and join those that touch or overlap."""
    merged: list[Run] = []
    for start, length in sorted((int(start), int(length)) for start, length in runs if length):
        if merged and start <= sum(merged[-1]):
            first, earlier_length = merged.pop()
            merged.append((first, max(earlier_length, start + length - first)))
        else:
            merged.append((start, length))
    return merged


def runs_between(holes: list[Run], size: int) -> list[Run]:
    """List the runs of a file of ``size`` bytes that lie outside its merged holes."""
    starts = [0, *map(sum, holes)]
    ends = [*(start for start, _ in holes), size]
    return [(start, end - start) for start, end in zip(starts, ends, strict=True) if end > start]
