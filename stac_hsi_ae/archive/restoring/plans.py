"""What ``restore`` needs to know of an Item to place its files, and what it then decides. Both are small."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stac_hsi_ae.archive.restoring.contents import Contents
from stac_hsi_ae.archive.restoring.results import RestoredFile


class Wanted(NamedTuple):
    """A file that an Item gives back.

    Attributes
    ----------
    path : str
        Its recorded path.
    holds_samples : bool
        Whether it is a cube. A header or a companion that is there already needs no ``overwrite``.
    original : str or None
        The SHA-256 of the original, which is left as it is. It is None for a new file.
    foreseen : RestoredFile or None
        How it is expected to differ from the first original, if at all.
    """

    path: str
    holds_samples: bool
    original: str | None
    foreseen: RestoredFile | None


@dataclass(frozen=True)
class Plan:
    """The ``files`` of an Item. The other attributes are those of its ``Contents``."""

    files: list[Wanted]
    claims: dict[str, str | None]
    digest: str
    errors: list[str]


@dataclass(frozen=True)
class Order:
    """Where an Item's files go, and which of them are there already.

    Attributes
    ----------
    placed : dict of str to str
        The path in the output for each recorded path. The other attributes hold paths in the output.
    present : dict of str to str
        The SHA-256 of each file that stays as it is.
    listed : set of str
        Those of them that the record beside them lists.
    protected : set of str
        The files that a killed run may have written, or that may be sources. They are built and compared.
    """

    placed: dict[str, str]
    present: dict[str, str] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)
    protected: set[str] = field(default_factory=set)


def plan_of(contents: Contents) -> Plan:
    """List the files of an Item, without decoding any samples."""
    claims = contents.claims()
    files = []
    if cube := contents.decoded:
        for path in cube.paths:
            foreseen = contents.describe_decoded(cube, path) if path == str(cube.path) else None
            files.append(Wanted(path, True, None, foreseen))
    for file in contents.files:
        described = contents.describe_rebuilt(file, file.path, claims[file.path] or "")
        foreseen = described if described.difference else None
        files.append(Wanted(file.path, file.cube is not None, file.sha256, foreseen))
    return Plan(files, claims, contents.digest, contents.errors)
