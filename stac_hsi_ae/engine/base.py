"""What every engine offers."""

import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def add_up(terms: Iterable[Any]) -> Any:
    """Add the terms that are not None, in their order. Without any such term the result is None."""
    present = (term for term in terms if term is not None)
    first = next(present, None)
    return None if first is None else reduce(operator.add, present, first)


def even_slices(length: int, count: int) -> list[slice]:
    """Cut ``range(length)`` into up to ``count`` slices, as equal in length as can be and none empty."""
    if length == 0:
        return []
    count = min(count, length)
    bounds = [length * index // count for index in range(count + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def split_evenly(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """Split the items into up to ``count`` runs, as equal in length as can be and none empty."""
    return [items[run] for run in even_slices(len(items), count)]


class Blocks(ABC):
    """Blocks of data that stay with an engine's workers, for algorithms that pass over them many times."""

    @abstractmethod
    def sum(self, function: Callable[[Any], Any]) -> Any:
        """Apply ``function`` to every block and add the results with ``+``, always in the same order."""

    @abstractmethod
    def cached(self, function: Callable[[Any], Any]) -> AbstractContextManager["Blocks"]:
        """Apply ``function`` to every block once, and keep the results in memory or, beyond that, on disk."""


class Engine(ABC):
    """Workers that each hold BLAS to one thread. Functions, items and results must be picklable.

    Attributes
    ----------
    name : str
        ``"threads"``, ``"spark"`` or ``"spark-connect"``.
    """

    name: str

    @property
    @abstractmethod
    def parallelism(self) -> int:
        """The number of tasks that run at once."""

    @abstractmethod
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Apply ``function`` to the items and yield the results in order, holding only a few at a time."""

    def map_python(
        self, function: Callable[[Item], Result], items: Iterable[Item], count: int
    ) -> Iterator[Result]:
        """Do as ``map`` does, for about ``count`` tasks that run mostly in Python and would not gain from threads."""
        return self.map(function, items)

    @abstractmethod
    def distribute(
        self, load: Callable[[Item], Iterable[Any]], partitions: Sequence[Sequence[Item]]
    ) -> AbstractContextManager[Blocks]:
        """Hand out the partitions. On every pass, the workers get the blocks by calling ``load`` on each item."""
