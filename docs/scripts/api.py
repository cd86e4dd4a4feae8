"""Write the API reference in docs/api from the docstrings: python -m docs.scripts.api

numpydoc parses each docstring, and this module lays the result out as Markdown, which any repository browser shows.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from numpydoc.docscrape import NumpyDocString, Parameter

FOLDER = Path(__file__).resolve().parents[1] / "api"
PACKAGE = "stac_hsi_ae"
# The public modules and their public names. None stands for all that the module's ``__all__`` lists.
MODULES = {
    "stac_hsi_ae": None,
    "stac_hsi_ae.analysis": None,
    "stac_hsi_ae.ml": None,
    "stac_hsi_ae.tracking": None,
    "stac_hsi_ae.catalog.extension": ("HsiAeExtension", "schema"),
    "stac_hsi_ae.engine.standalone": ("standalone_cluster",),
    "stac_hsi_ae.scene.base": ("ArrayScene", "stem"),
    "stac_hsi_ae.scene.metadata": ("Band", "Metadata"),
}
# The most characters in a line of a signature, so that it needs no scrolling.
SIGNATURE_WIDTH = 100
NOTICE = "<!-- `make docs` writes this page from the docstrings. Edit those instead. -->"


def public_objects(module_name: str) -> dict[str, Any]:
    """Give a module's public objects by name, with the functions before the classes."""
    module = import_module(module_name)
    names = sorted(MODULES[module_name] or module.__all__, key=lambda name: (name[0].isupper(), name))
    return {name: getattr(module, name) for name in names}


def public_members(cls: type) -> dict[str, Any]:
    """Give the documented methods and properties that a class has from this package, also by inheritance."""
    members = {}
    for base in reversed(cls.__mro__):
        for name, member in vars(base).items():
            function = _function_of(member)
            is_ours = inspect.isfunction(function) and function.__module__.startswith(PACKAGE)
            if is_ours and function.__doc__ and not name.startswith("_"):
                members[name] = member
    return members


def _function_of(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    if isinstance(member, cached_property):
        return member.func
    return inspect.unwrap(member)


def _signature(name: str, public: Any) -> str:
    """Show how to call an object. The types are left to the docstring, which says more about them."""
    if isinstance(public, property | cached_property):
        return ""
    function = _function_of(public.__init__ if inspect.isclass(public) else public)
    if not inspect.isfunction(function) or not function.__module__.startswith(PACKAGE):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    call = f"{name}{inspect.Signature(parameters)}"
    # The fence names no language, since ruff would lay Python out in its own way.
    return f"```\n{textwrap.fill(call, SIGNATURE_WIDTH, subsequent_indent='    ')}\n```"


def _entry(entry: Parameter) -> str:
    """Make a list item of one parameter, attribute, result or exception."""
    name = f"`{entry.name}`" if entry.name else ""
    kind = f"*{entry.type}*" if entry.type else ""
    return "\n  ".join([f"- {' : '.join(filter(None, [name, kind]))}<br>", *entry.desc])


def _example(paragraph: str) -> str:
    """Put a doctest or an indented block of code into a fence, and leave a sentence as it is."""
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    if paragraph.startswith(" "):
        return f"```py\n{textwrap.dedent(paragraph)}\n```"
    return re.sub("::$", ":", paragraph)


def _blocks(name: str, public: Any) -> Iterator[str]:
    """Yield the paragraphs, lists and fences that describe one object."""
    yield _signature(name, public)
    documented = public if inspect.isclass(public) else _function_of(public)
    for title, content in NumpyDocString(inspect.cleandoc(documented.__doc__)).items():
        if not content:
            continue
        if title not in ("Summary", "Extended Summary"):
            yield f"**{title}**"
        if title == "Examples":
            yield from map(_example, re.split(r"\n\n(?=\S)|(?<=::)\n\n", "\n".join(content)))
        elif title == "See Also":
            yield "\n".join(f"- `{names[0][0]}`: {' '.join(lines)}" for names, lines in content)
        elif isinstance(content[0], Parameter):
            yield "\n".join(map(_entry, content))
        else:
            yield "\n".join(content)


def _page(module_name: str) -> list[str]:
    blocks = [f"# `{module_name}`", "[All modules](README.md)"]
    for name, public in public_objects(module_name).items():
        blocks += [f"## `{name}`", *_blocks(name, public)]
        members = public_members(public) if inspect.isclass(public) else {}
        for member_name, member in members.items():
            blocks += [f"### `{name}.{member_name}`", *_blocks(member_name, member)]
    return blocks


def _index() -> list[str]:
    blocks = [
        "# API reference",
        "Each command of `stac-hsi-ae` is also a function of the same name and options. "
        "[The tutorial](../tutorial.md) is the place to start.",
    ]
    for module_name in MODULES:
        rows = ["| Name | Summary |", "|---|---|"]
        objects = public_objects(module_name)
        for name, public in objects.items():
            # Browsers number the second of two headings that differ only in case, as estimate and Estimate do.
            anchor = name if name.islower() else name.lower() + ("-1" if name.lower() in objects else "")
            summary = " ".join(NumpyDocString(inspect.cleandoc(public.__doc__))["Summary"])
            rows.append(f"| [`{name}`]({module_name}.md#{anchor}) | {summary} |")
        blocks += [f"## `{module_name}`", "\n".join(rows)]
    return blocks


def pages() -> dict[str, str]:
    """Give the text of each page of the reference, by the name of its file."""
    found = {"README.md": _index()} | {f"{module_name}.md": _page(module_name) for module_name in MODULES}
    texts = {file: "\n\n".join(filter(None, [NOTICE, *blocks])) + "\n" for file, blocks in found.items()}
    return {file: re.sub(r"(?<!`)``(?!`)", "`", text) for file, text in texts.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        (FOLDER / file).write_text(text, "utf-8")
