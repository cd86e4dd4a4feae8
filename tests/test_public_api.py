"""Every public name has its real type and a numpydoc docstring, whose examples run."""

import doctest
import inspect
import re

import pytest
from numpydoc.docscrape import NumpyDocString

import stac_hsi_ae
from docs.scripts.api import MODULES, public_objects
from tests.support import PROJECT

NEED_AN_EXAMPLE = (
    *(
        "SparkAutoencoder",
        "SparkPCA",
        "open_scene",
        "train",
        "encode",
        "decode",
        "info",
        "verify",
        "evaluate",
    ),
    *("apply", "cluster", "classify", "unmix", "similar"),
)


PUBLIC = [public for module in MODULES for public in public_objects(module).values()]

each_object = pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)


def documented(docstring, *sections):
    entries = [entry for section in sections for entry in NumpyDocString(docstring)[section]]
    return {name.strip("*\\ ") for entry in entries for name in entry.name.split(",")}


@each_object
def test_every_parameter_and_result_is_documented(public):
    docstring = inspect.cleandoc(public.__doc__)
    if inspect.isfunction(public):
        signature = inspect.signature(public)
        assert documented(docstring, "Parameters") == set(signature.parameters)
        assert signature.return_annotation is None or documented(docstring, "Returns", "Yields")
    elif inspect.isfunction(vars(public).get("__init__")):
        parameters = set(inspect.signature(public).parameters)
        assert documented(docstring, "Parameters", "Attributes") >= parameters


@each_object
def test_the_examples_in_the_docstring_run(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(public):
        runner.run(example)
    assert runner.failures == 0
    assert runner.tries > 0 or public.__name__ not in NEED_AN_EXAMPLE


def test_a_type_checker_sees_the_real_type_of_every_name(tmp_path):
    from mypy import api

    checks = {name: f"stac_hsi_ae.{name}" for name in stac_hsi_ae.__all__}
    checks["an array"] = "stac_hsi_ae.decode('item')"
    lines = ["import stac_hsi_ae", *(f"reveal_type({check})" for check in checks.values())]
    (tmp_path / "user.py").write_text("\n".join([*lines, "stac_hsi_ae.encode('a', 'b', variabel='x')"]))
    arguments = ["--config-file", PROJECT / "pyproject.toml", "--follow-imports=silent", tmp_path / "user.py"]
    report = api.run(list(map(str, arguments)))[0]
    revealed = dict(zip(checks, re.findall(r'Revealed type is "(.*)"', report), strict=True))
    assert revealed.pop("an array").startswith("numpy.ndarray")
    assert all(text.startswith(("def ", "Overload(")) for text in revealed.values()), revealed
    assert 'Unexpected keyword argument "variabel"' in report
