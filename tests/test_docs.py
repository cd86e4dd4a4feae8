"""Follows each page of the manual from top to bottom, in an empty folder that holds scene.tif.

Every ``python`` fence runs; an example that cannot run there goes into a ``py`` fence. A ``stac-hsi-ae``
command runs if it starts from scene.tif or from what the page has made. Of the others the options are checked.
"""

import re
import shlex
from pathlib import Path

import click
import pytest

from mlflow_project.indian_pines import indian_pines
from stac_hsi_ae.cli import main
from stac_hsi_ae.scene.writers import write_scene
from tests.support import PROJECT
from tests.support.commands import command

PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")])
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^ *(?:\$ )?stac-hsi-ae (.*)", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)")
FURTHER_INPUTS = {"--labels", "--library", "--spectrum"}

# How many Python fences and commands of each page run, so that none drops out unnoticed.
RUNS = {
    "README.md": (1, 3),
    "docs/analysis.md": (5, 2),
    "docs/catalogues.md": (1, 0),
    "docs/error-bounds.md": (1, 4),
    "docs/estimator.md": (6, 0),
    "docs/evaluate.md": (1, 2),
    "docs/dataset.md": (3, 1),
    "docs/managing.md": (1, 5),
    "docs/reading.md": (7, 2),
    "docs/estimating.md": (1, 2),
    "docs/originals.md": (1, 2),
    "docs/verify.md": (1, 3),
    "docs/sources.md": (4, 0),
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(PROJECT).as_posix())


def commands_in(code):
    return [shlex.split(line, comments=True) for line in COMMAND.findall(code.replace("\\\n", " "))]


def can_run(words):
    is_local = not any("://" in word for word in words) and "--master" not in words
    starts_here = (
        len(words) > 1 and not Path(words[1]).is_absolute() and Path(Path(words[1]).parts[0]).exists()
    )
    return is_local and starts_here and not FURTHER_INPUTS.intersection(words)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    fences = [fence for fence in FENCE.finditer(text) if fence[1] == "python" or commands_in(fence[2])]
    if fences:
        monkeypatch.chdir(tmp_path)
        write_scene(indian_pines(), Path("scene.tif"))
    n_fences = n_commands = 0
    for fence in fences:
        if fence[1] == "python":
            # With as many lines before it as on the page, so that a traceback points there.
            exec(compile("\n" * text.count("\n", 0, fence.start(2)) + fence[2], str(page), "exec"), names)
            n_fences += 1
        for words in filter(can_run, commands_in(fence[2])):
            command(*words, status=0)
            n_commands += 1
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
