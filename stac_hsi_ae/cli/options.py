"""Options that several commands share, so that a flag means the same everywhere."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def combine(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


master = click.option("--master", metavar="URL", help="Run on Spark: local[*], spark://HOST:PORT or sc://HOST.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace earlier output.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
