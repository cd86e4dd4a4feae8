"""A hash of all the source that can end up in a module's machine code."""

import re
import sys
from functools import cache

from xxhash import xxh3_64_hexdigest

# An import at the top level of a module. Parsing the sources in full would slow the start of every command.
_IMPORT = re.compile(r"\n(?:from (?P<parent>[\w.]+) )?import (?P<names>\([^)]*\)|.*)")


@cache
def fingerprint(module: str) -> str:
    """Hash the source of a module, and of each module of its package that it imports, directly or not.

    Parameters
    ----------
    module : str
        The full name of a module whose import statements have run.

    Returns
    -------
    str
        Sixteen hexadecimal digits.
    """
    reached, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name not in reached:
            reached.add(name)
            pending += _imports(name)
    return xxh3_64_hexdigest(b"".join(_source(name) for name in sorted(reached)))


@cache
def _source(name: str) -> bytes:
    """Read a module's file through its loader, which also works inside a zip archive."""
    module = sys.modules[name]
    return module.__loader__.get_data(module.__file__)  # type: ignore[union-attr]


@cache
def _imports(module: str) -> list[str]:
    """List the modules of its own package that a module imports."""
    imported = []
    for parent, names in _IMPORT.findall("\n" + _source(module).decode(errors="replace")):
        for name in re.findall(r"[\w.]+", names):
            if not parent:
                imported.append(name)
            elif f"{parent}.{name}" in sys.modules:
                imported.append(f"{parent}.{name}")
            else:
                imported.append(parent)
    package = module.partition(".")[0]
    return [name for name in imported if name.partition(".")[0] == package and name in sys.modules]
