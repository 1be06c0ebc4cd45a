"""Ending login attempts that the store was not there to hear the end of.

Until that is done their reservations stand, and other logins to the account would wait for the leases.
"""

from ..core.errors import StoreError
from ..core.operations import Operations
from ..db.buffer import Buffer
from ..stores import Store

Ending = tuple[Store, Operations]


class Unfinished(Buffer[object, Ending]):
    name = "ends of login attempts"
    interval = retry_after = 100
    max_size = 1000

    def write(self, items: dict[object, Ending]) -> dict[object, Ending]:
        for key, (store, operations) in list(items.items()):
            try:
                store.run(operations)
            except StoreError:
                break
            del items[key]
        return items


unfinished = Unfinished()
