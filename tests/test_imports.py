"""The layers of docs/architecture.md, held against every import statement, also those inside functions."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import stac_hsi_ae
from stac_hsi_ae.cli import COMMANDS

PACKAGE = Path(stac_hsi_ae.__file__).parent

BASE = {"errors", "kernel", "progress", "remote", "storage", "threads"}
# What each part may import besides itself and the base.
LAYERS = {
    "__main__": {"cli"},
    "plugins": {"cli", "workflows", "scene"},
    "cli": {"workflows"},
    "workflows": {"tracking", "analysis", "model", "engine", "codec", "scene", "catalog"},
    "tracking": {"model", "scene", "catalog"},
    "analysis": {"model"},
    "model": {"engine"},
    **{part: set() for part in ("__init__", "engine", "codec", "scene", "catalog", *BASE)},
}


def imports_of(path):
    """The dotted names that a file imports, with the package's public names traced to their modules."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            homes = stac_hsi_ae._HOMES if node.module == "stac_hsi_ae" else {}
            yield from (f"{node.module}.{homes.get(alias.name, alias.name)}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """(part of the package, file, imported name split at its dots) for every import."""
    files = [path.relative_to(PACKAGE) for path in sorted(PACKAGE.rglob("*.py"))]
    return [
        (file.with_suffix("").parts[0], file, name.split("."))
        for file in files
        for name in imports_of(PACKAGE / file)
    ]


def test_imports_point_one_way(imports):
    TopologicalSorter(LAYERS).prepare()  # raises on a cycle
    assert {part for part, _, _ in imports} <= LAYERS.keys()
    upward = [
        f"{file} imports {'.'.join(name)}"
        for part, file, name in imports
        if name[0] == "stac_hsi_ae" and not set(name[1:2]) <= {part, "__version__", *BASE, *LAYERS[part]}
    ]
    assert upward == []


@pytest.mark.parametrize(
    ("library", "parts"),
    [
        ("pyspark", {"engine"}),
        ("py4j", {"engine"}),
        ("rasterio", {"scene", "catalog", "workflows", "plugins"}),
        ("click", {"cli"}),
    ],
)
def test_a_library_stays_in_its_parts(imports, library, parts):
    assert {part for part, _, name in imports if name[0] == library} <= parts


def test_help_imports_no_numerical_library():
    script = (
        "import sys\n"
        "from stac_hsi_ae.cli import COMMANDS, main\n"
        "for words in [[], *([name] for name in COMMANDS)]:\n"
        "    main([*words, '--help'], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout.count("Usage:") == 1 + len(COMMANDS)
    assert {"click", "numpy", "rasterio"} & set(process.stderr.split()) == {"click"}
