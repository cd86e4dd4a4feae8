"""Follows each page of the manual from top to bottom, in an empty folder that holds scene.tif.

Every ``python`` fence runs; an example that cannot run there goes into a ``py`` fence. A ``stac-hsi-ae``
command runs if it starts from scene.tif or from what the page has made. Of the others the options are checked.
A command must succeed unless its comment is "exits with 1", and must print the lines that a ``console`` fence shows.
"""

import ast
import re
import runpy
import shlex
from collections import Counter
from pathlib import Path

import click
import pytest

from docs.scripts import api
from mlflow_project.indian_pines import indian_pines
from stac_hsi_ae.cli import main
from stac_hsi_ae.scene.writers import write_scene
from tests.support import PROJECT
from tests.support.commands import command
from tests.support.fake_api import fake_api

PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")])
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^ *(?:\$ )?stac-hsi-ae (.*)", re.MULTILINE)
EXAMPLE = re.compile(r"^python \S*(examples/sample_\w+\.py)$", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)")
FURTHER_INPUTS = {"--labels", "--library", "--spectrum"}
# A page publishes to this API, for which a local one stands in.
EXAMPLE_API = "https://stac.example.org"

# How many Python fences and commands of each page run, so that none drops out unnoticed.
RUNS = {
    "README.md": (1, 1),
    "docs/analysis.md": (5, 2),
    "docs/catalogues.md": (1, 0),
    "docs/error-bounds.md": (1, 4),
    "docs/estimator.md": (6, 0),
    "docs/evaluate.md": (1, 2),
    "docs/dataset.md": (3, 1),
    "docs/large-archives.md": (2, 2),
    "docs/managing.md": (1, 5),
    "docs/reading.md": (7, 2),
    "docs/estimating.md": (1, 2),
    "docs/originals.md": (1, 2),
    "docs/verify.md": (1, 3),
    "docs/tutorial.md": (1, 8),
    "docs/sources.md": (4, 0),
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(PROJECT).as_posix())


def commands_in(code):
    return [shlex.split(line, comments=True) for line in COMMAND.findall(code.replace("\\\n", " "))]


def can_run(words):
    # publish only writes its base URL into the Items.
    urls = [word for before, word in zip(["", *words], words, strict=False) if before != "--base-url"]
    is_local = not any("://" in word and word != EXAMPLE_API for word in urls) and "--master" not in words
    starts_here = (
        len(words) > 1 and not Path(words[1]).is_absolute() and Path(Path(words[1]).parts[0]).exists()
    )
    return is_local and starts_here and not FURTHER_INPUTS.intersection(words)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {*counts, *(f"{anchor}-{number}" for anchor in counts for number in range(1, counts[anchor]))}


def run(words, status):
    """Run a command, and give what it printed as the manual would show it."""
    if EXAMPLE_API not in words:
        return command(*words, status=status).output.replace(str(Path.cwd()), "/data")
    with fake_api() as server:
        printed = run([server.url if word == EXAMPLE_API else word for word in words], status)
    return printed.replace(server.url, EXAMPLE_API)


def without_figures(text):
    """The lines of some output without their numbers, which differ a little from machine to machine."""
    return {" ".join(re.sub(r"\d[\d,.]*", "N", line).split()) for line in text.splitlines()} - {"", "..."}


def run_commands(language, code):
    """Run those commands of a fence that can run here, and count them."""
    count = 0
    for part in re.split(r"^(?=\$ |stac-hsi-ae )", code.replace("\\\n", " "), flags=re.MULTILINE):
        line, _, shown = part.partition("\n")
        for words in filter(can_run, commands_in(part)):
            printed = run(words, status=1 if line.endswith("# exits with 1") else 0)
            assert language != "console" or without_figures(shown) <= without_figures(printed), printed
            count += 1
    return count


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    fences = list(FENCE.finditer(text))
    monkeypatch.chdir(tmp_path)
    if any(fence[1] == "python" or commands_in(fence[2]) for fence in fences):
        write_scene(indian_pines(), Path("scene.tif"))
    n_fences = n_commands = 0
    for fence in fences:
        if fence[1] == "python":
            # With as many lines before it as on the page, so that a traceback points there.
            exec(compile("\n" * text.count("\n", 0, fence.start(2)) + fence[2], str(page), "exec"), names)
            n_fences += 1
        for example in EXAMPLE.findall(fence[2]):
            runpy.run_path(str(PROJECT / example))
        n_commands += run_commands(fence[1], fence[2])
    assert (n_fences, n_commands) == RUNS.get(page.relative_to(PROJECT).as_posix(), (0, 0))


def test_commands_and_their_options_exist():
    context = click.Context(main)
    fences = [fence for page in PAGES for fence in FENCE.finditer(page.read_text("utf-8"))]
    commands = [words for fence in fences for words in commands_in(fence[2])]
    assert commands
    for words in commands:
        subcommand = main if words[0].startswith("-") else main.get_command(context, words[0])
        assert subcommand, words
        known = {
            name for option in subcommand.get_params(context) for name in option.opts + option.secondary_opts
        }
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= known, words


@each_page
def test_relative_links_resolve(page):
    for file, anchor in LINK.findall(FENCE.sub("", page.read_text("utf-8"))):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


def test_every_page_is_listed():
    for index, folder in (("README.md", "docs"), ("docs/benchmarks/README.md", "docs/benchmarks")):
        links = LINK.findall((PROJECT / index).read_text("utf-8"))
        listed = {(PROJECT / index).parent / file for file, _ in links}
        assert set((PROJECT / folder).glob("*.md")) - listed <= {PROJECT / index}


def test_the_api_reference_follows_the_docstrings():
    written = {file.name: file.read_text("utf-8") for file in api.FOLDER.glob("*.md")}
    wanted = api.pages()
    stale = [file for file in written | wanted if written.get(file) != wanted.get(file)]
    assert not stale, "run `make docs`"


def test_the_api_reference_has_all_that_the_manual_imports():
    fences = [fence for page in PAGES for fence in FENCE.finditer(page.read_text("utf-8"))]
    texts = [fence[2] for fence in fences] + [
        file.read_text("utf-8") for file in PROJECT.glob("examples/*.py")
    ]
    lines = re.findall(
        r"^(?:>>> )?(from stac_hsi_ae\S* import (?:\([^)]*\)|.*))", "\n".join(texts), re.MULTILINE
    )
    imports = [ast.parse(line).body[0] for line in lines]
    imported = {(statement.module, alias.name) for statement in imports for alias in statement.names}
    public = {(module, name) for module in api.MODULES for name in api.public_objects(module)}
    # A name of the package itself may also be imported from the public module that defines it.
    public |= {(module, name) for module in api.MODULES for name in api.public_objects(api.PACKAGE)}
    public |= {tuple(module.rsplit(".", 1)) for module in api.MODULES}
    assert imported and imported <= public, imported - public
