"""Keeping sizes bounded: a dict that no flood of new keys can grow, and batches that fit in one query.

A worker's largest caches hold 50,000 entries. A busy worker also keeps the ids of the customers who have a
plan, an override, credits or a cap of their own, so that it makes no query for anybody else. Those take
about 10 MB for 100,000, and are read again once a minute.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

BATCH_SIZE = 400


class BoundedDict(OrderedDict[K, V]):
    """Once it holds `size` items, put() drops the item that was put longest ago."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def put(self, key: K, value: V) -> V:
        self[key] = value
        with suppress(KeyError):  # another thread has just dropped the same item
            self.move_to_end(key)
            if len(self) > self.size:
                self.popitem(last=False)
        return value


def in_batches(items: Iterable[V], size: int = BATCH_SIZE) -> Iterator[list[V]]:
    rest = iter(items)
    while some := list(islice(rest, size)):
        yield some
