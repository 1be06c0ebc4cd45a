"""The one buffer for all that is counted for the admin's figures."""

from collections.abc import Callable
from typing import Any

from ..db.buffer import Buffer
from ..db.queries import write_transaction

# The function that writes items of this kind, and then what tells them apart. It gets them by those values.
Key = tuple[Callable[[dict[Any, Any]], None], *tuple[Any, ...]]


class Statistics(Buffer[Key, Any]):
    """An item is a number, or anything else that `+=` adds to."""

    name = "statistics"
    interval = 10_000
    max_size = 60_000
    is_waited_for = False

    def write(self, items: dict[Key, Any]) -> dict[Key, Any]:
        for write in dict.fromkeys(key[0] for key in items):
            own = [key for key in items if key[0] is write]
            with write_transaction():
                write({key[1:]: items[key] for key in own})
            for key in own:  # so that a later kind's failure does not have these written again
                del items[key]
        return {}


statistics = Statistics()
