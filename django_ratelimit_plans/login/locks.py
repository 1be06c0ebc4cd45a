"""Listing and lifting locks. Each lock is kept in indexes, so that neither job has to scan the store."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

from .. import stores
from ..conf import conf
from ..core.addresses import address_in, client_id
from ..core.algorithms import MAX_VALUE
from ..core.clock import whole_seconds
from ..core.errors import StoreError
from ..core.operations import CLEAR, FORGIVE, LOCKOUT, PEEK, LimitSpec, Operation
from ..core.text import digest
from ..identity.subjects import user_subject
from ..policy.cache import policy_cache
from ..stores.base import INDEX_SIZE
from .counters import login_counter
from .names import accounts_named, name_tag

ALL_LOCKS = "locks"
_ANY_SPEC = LimitSpec(LOCKOUT, 1, 1, 1)  # reading or clearing a lock does not depend on its rule


class Lock(NamedTuple):
    key: str
    per: str
    tag: str  # name_tag() of the name; empty in a lock on an address
    account: str  # its subject id; empty if no account has the name
    client: str  # the address as a subject id; empty in a lock on a name

    @property
    def indexes(self) -> list[str]:
        return [ALL_LOCKS, *(index_of(each) for each in (self.tag, self.account, self.client) if each)]


def index_of(tag_or_subject: str) -> str:
    """The index of the locks on one name, account or address."""
    return f"{ALL_LOCKS} {digest(tag_or_subject)}"


def add_to_index(lock: Lock, ttl: int, store: stores.Store) -> None:
    with suppress(StoreError):  # the lock holds even if it is not listed
        for index in lock.indexes:
            store.index_add(index, json.dumps(lock), ttl)


def indexed_locks(index: str, count: int = INDEX_SIZE, store: stores.Store | None = None) -> list[Lock]:
    return [Lock(*json.loads(entry)) for entry in (store or stores.get_store()).index_list(index, count)]


def current_locks(index: str = ALL_LOCKS, count: int = 200) -> list[tuple[Lock, int]]:
    """Each lock that is in force, with the seconds that it has left. The longest comes first."""
    enforced = {rule.per for rule in policy_cache.rulebook().logins if rule.enforces("lock")}
    locks = {lock.key: lock for lock in indexed_locks(index, count) if lock.per in enforced}
    if not locks:
        return []
    results = stores.run_without_fallback(dict.fromkeys(locks, Operation(_ANY_SPEC, PEEK))).results
    return [
        (lock, whole_seconds(r.reset)) for lock, r in zip(locks.values(), results, strict=True) if r.reset
    ]


def unlock(username: Any = None, ip: str | None = None) -> int:
    """Lifts the locks on a name (or a user), or on an address. Given both, those that stop that name there.

    Returns how many were lifted.
    """
    if not username and not ip:
        raise ValueError("Give a username, an address or both.")
    tag = client = ""
    if ip:
        if (address := address_in(ip)) is None:
            raise ValueError(f"{ip!r} is not an IP address.")
        client = client_id(address, conf().ipv6_prefix)
    owners = []
    if username:
        is_user = hasattr(username, "get_username")
        tag = name_tag(str(username.get_username() if is_user else username))
        accounts = [username] if is_user else accounts_named(str(username))
        owners = [tag, *(user_subject(account).id for account in accounts)]

    lifted: set[str] = set()
    _in_each_store(lambda store: lifted.update(_unlock_in(store, owners, tag, client)))
    return len(lifted)


def lift(locks: Collection[Lock]) -> None:
    _in_each_store(lambda store: _lift_in(store, locks))


def _in_each_store(job: Callable[[stores.Store], None]) -> None:
    """A lock from an outage of Redis is in the database, where the next outage would find it."""
    if backup := stores.backup_for_logins():
        with suppress(StoreError):  # its breaker has logged it
            job(backup)
    job(stores.get_store())


def _unlock_in(store: stores.Store, owners: list[str], tag: str, client: str) -> set[str]:
    """`owners` are the name's tag and accounts. Returns the keys of the locks that were lifted."""
    on_name = [lock for owner in owners for lock in indexed_locks(index_of(owner), store=store)]
    locks = {lock for lock in on_name if not client or lock.client in ("", client)}
    if client:
        locks.update(lock for lock in indexed_locks(index_of(client), store=store) if not tag or not lock.tag)
    _lift_in(store, locks)

    # Failures that have not yet come to a lock go too, or the next typo would lock again.
    given = {"username": tag, "ip": client, "username+ip": tag and client}
    rules = [rule for rule in policy_cache.rulebook().logins if given[rule.per]]
    if counters := [login_counter(rule, CLEAR, tag, client) for rule in rules]:
        store.run({counter.key: counter.operation for counter in counters})
    return {lock.key for lock in locks}


def _lift_in(store: stores.Store, locks: Collection[Lock]) -> None:
    """Lifting a lock on a name at an address also forgives those failures under the other rules."""
    rules = policy_cache.rulebook().logins
    for lock in locks:
        counters = [
            login_counter(rule, FORGIVE, lock.tag, lock.client) for rule in rules if lock.tag and lock.client
        ]
        forgiving = {counter.key: counter.operation._replace(charged_at=MAX_VALUE) for counter in counters}
        store.run({**forgiving, lock.key: Operation(_ANY_SPEC, CLEAR)})
        for index in lock.indexes:
            store.index_remove(index, json.dumps(lock))
