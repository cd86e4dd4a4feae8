"""Values that are computed when they are first needed."""

import functools
from typing import TYPE_CHECKING, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """Cache a property without a lock, as Python does from 3.12 on.

    Python 3.11 has one lock for all instances, and a child that is forked while another thread holds it
    would wait for ever.
    """

    if not TYPE_CHECKING:  # Type checkers keep the overloads of the base class.

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
