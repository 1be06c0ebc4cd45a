"""A dict of bounded size, so that no flood of new keys can grow a worker."""

from collections import OrderedDict
from contextlib import suppress
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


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
