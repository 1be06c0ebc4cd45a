"""The one kind of in-process cache, so that no flood can grow a worker."""

from collections import OrderedDict
from contextlib import suppress
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Bounded(OrderedDict[K, V]):
    """A dict that forgets whatever was put longest ago once it holds `size` items."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def put(self, key: K, value: V) -> V:
        self[key] = value
        with suppress(KeyError):  # another thread got there first
            self.move_to_end(key)
            if len(self) > self.size:
                self.popitem(last=False)
        return value
