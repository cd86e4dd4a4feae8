"""The layers of docs/architecture.md, held against every import statement, also those inside functions."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import stac_hsi_ae
from stac_hsi_ae.cli import COMMANDS
from tests.support.commands import run_python

PACKAGE = Path(stac_hsi_ae.__file__).parent

# From the top down. A part imports only those after it.
LAYERS = [
    *(
        "__main__",
        "plugins",
        "cli",
        "ml",
        "quality",
        "archive",
        "maps",
        "training",
        "tracking",
        "sources",
        "delivery",
        "product",
    ),
    *("analysis", "model", "codec", "scene", "catalog", "engine", "storage", "pixels"),
    *("kernel", "progress", "errors"),
]


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def import_graph(sources):
    """For each module, given as its source by name, the modules that it imports anywhere in its text."""
    stub = ast.parse((PACKAGE / "__init__.pyi").read_bytes())
    homes = {
        f"stac_hsi_ae.{alias.name}": f"stac_hsi_ae.{node.module}"
        for node in stub.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    graph = {module: set() for module in sources}
    for module, source in sources.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                graph[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    graph[module].add(name if name in sources else homes.get(name, node.module))
    return graph


def part_of(module):
    package, _, rest = module.partition(".")
    return rest.partition(".")[0] if package == "stac_hsi_ae" else None


@pytest.fixture(scope="module")
def graph():
    return import_graph({module_name(path): path.read_bytes() for path in PACKAGE.rglob("*.py")})


def test_no_modules_import_each_other_in_a_cycle(graph):
    assert set(graph) <= set(TopologicalSorter(graph).static_order())


def test_an_import_inside_a_function_counts():
    sources = {"p.a": "from p import b", "p.b": "def late():\n    from p.a import name"}
    assert import_graph(sources) == {"p.a": {"p.b"}, "p.b": {"p.a"}}


def test_imports_point_down(graph):
    upward = [
        f"{module} imports {imported}"
        for module in filter(part_of, graph)
        for imported in filter(part_of, graph[module])
        if LAYERS.index(part_of(imported)) < LAYERS.index(part_of(module))
    ]
    assert upward == []


@pytest.mark.parametrize(
    ("library", "parts"),
    [
        ("pyspark", {"engine", "training", "ml"}),
        ("py4j", {"engine"}),
        ("click", {"cli"}),
        ("numba", {"kernel", "codec"}),
    ],
)
def test_a_library_stays_in_its_parts(graph, library, parts):
    users = {module for module in graph for name in graph[module] if name.partition(".")[0] == library}
    assert users and set(map(part_of, users)) <= parts


def test_the_layers_of_arrays_know_no_rasters(graph):
    users = {module for module in graph for name in graph[module] if name.startswith("rasterio")}
    assert not set(map(part_of, users)) & {"analysis", "model", "codec", "engine", "storage", "pixels"}


def test_help_imports_no_numerical_library():
    script = (
        "import sys\n"
        "from stac_hsi_ae.cli import COMMANDS, main\n"
        "for words in [[], *([name] for name in COMMANDS)]:\n"
        "    main([*words, '--help'], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    process = run_python("-c", script)
    assert process.stdout.count("Usage:") == 1 + len(COMMANDS)
    assert {"click", "numpy", "rasterio"} & set(process.stderr.split()) == {"click"}
