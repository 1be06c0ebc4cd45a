"""Between a limit's name and its key, which is the name that it had first.

Billing's rows hold the key, so a rename changes none of them, and use that is on its way cannot get lost.
"""

from ..models import RenamedLimit
from ..models.base import primary
from ..models.rules.limits import keys_by_name
from .cache import rule_cache


class NamesByKey(dict[str, str]):
    """The present names, as the database has them."""

    def __init__(self) -> None:
        super().__init__(primary(RenamedLimit).values_list("key", "name"))

    def __missing__(self, key: str) -> str:
        return key.rstrip(" +")  # as spare_key() has made it


def key_of(name: str) -> str:
    """Rules that are a second old still give the right key, for the old name. A new one takes a query."""
    book = rule_cache.rulebook()
    if name in book.stored.by_name:
        return book.key_of(book.stored.by_name[name][0])
    return keys_by_name(NamesByKey()).get(name, name)
