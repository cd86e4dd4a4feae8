"""What every engine offers."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def add_up(terms: Iterable[Any]) -> Any:
    """The sum of the terms that are not None, taken in order; None when there is none."""
    present = (term for term in terms if term is not None)
    first = next(present, None)
    return None if first is None else reduce(operator.add, present, first)


def deal(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """Up to ``count`` runs of the items, as equal in length as can be and none empty."""
    count = min(count, len(items))
    return [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]


class Blocks(ABC):
    """Blocks of data that stay with the workers."""

    @abstractmethod
    def sum(self, function: Callable[[Any], Any]) -> Any:
        """Apply ``function`` to every block and add the results with ``+``, always in the same order."""

    @abstractmethod
    def cached(self, function: Callable[[Any], Any]) -> AbstractContextManager["Blocks"]:
        """``function`` of every block, computed once and kept in memory or, beyond that, on disk."""


class Engine(ABC):
    """Workers that each hold BLAS to one thread. Functions, items and results must pickle."""

    name: str
    parallelism: int

    @abstractmethod
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in the order of the items, with a few for each worker in memory at a time."""

    def map_python(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Like ``map``, for tasks that run mostly in Python and so would not gain from threads."""
        return self.map(function, items)

    @abstractmethod
    def distribute(
        self, load: Callable[[Item], Iterable[Any]], partitions: Sequence[Sequence[Item]]
    ) -> AbstractContextManager[Blocks]:
        """The blocks that workers get by calling ``load`` on each item, anew on every pass."""
