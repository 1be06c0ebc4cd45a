"""Listing and lifting locks. Each lock is kept in indexes, so that neither job has to scan the store."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

from .. import stores
from ..conf import conf
from ..core.addresses import address_in, client_id
from ..core.algorithms import BUSY, MAX_VALUE
from ..core.clock import whole_seconds
from ..core.errors import StoreError
from ..core.operations import CLEAR, FORGIVE, LOCKOUT, PEEK, LimitSpec, Operation, counter_key
from ..core.text import digest
from ..identity.users import user_subject
from ..limiter.state import current_request
from ..rules.cache import rule_cache
from ..stores.base import INDEX_SIZE
from .accounts import account_of, accounts_for, name_tag, users_named
from .counters import login_counter

ALL_LOCKS = "locks"
_ANY_SPEC = LimitSpec(LOCKOUT, 1, 1, 1)  # clearing a lock does not depend on its rule


class Lock(NamedTuple):
    key: str
    per: str
    tag: str  # of the name or the account; empty in a lock on an address
    account: str  # its subject id; empty if no account has the name
    client: str  # the address as a subject id; empty in a lock on a name
    host: str = ""
    action: str = "lock"  # or "challenge", which is in force for as long as its counter is full
    account_tag: str = ""  # the same as `tag`, if the lock is on the account rather than on one of its names

    @property
    def group(self) -> tuple[str, ...]:
        """A key shared by one rule's locks on an account and on its names, which a person sees as one."""
        return (
            self.per,
            self.action,
            self.account or self.account_tag or self.tag,
            self.client,
            str(self.is_on_device),
        )

    @property
    def is_on_device(self) -> bool:
        """A browser that has logged in before has a counter of its own, whatever its address."""
        return self.per == "username+ip" and not self.key.startswith(
            counter_key(digest(self.tag, self.client), "")
        )

    @property
    def indexes(self) -> list[str]:
        owners = dict.fromkeys([self.tag, self.account_tag, self.account, self.client])
        return [ALL_LOCKS, *(index_of(each) for each in owners if each)]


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
    rules = {(rule.per, rule.action): rule for rule in rule_cache.rulebook().logins if not rule.shadow}
    locks = {lock.key: lock for lock in indexed_locks(index, count) if (lock.per, lock.action) in rules}
    peeks = {
        key: login_counter(rules[lock.per, lock.action], PEEK, "", "").operation
        for key, lock in locks.items()
    }
    results = stores.run_without_fallback(peeks).results if peeks else ()
    longest: dict[object, tuple[Lock, int]] = {}
    for lock, result in sorted(zip(locks.values(), results, strict=True), key=lambda pair: -pair[1].wait):
        if result.wait and result.lock_status != BUSY:
            longest.setdefault(lock.group, (lock, whole_seconds(result.wait)))
    return list(longest.values())


def unlock(username: Any = None, ip: str | None = None) -> int:
    """Lifts the locks on a name (or a user), or on an address. Given both, those that stop that name there.

    Returns how many were lifted.
    """
    if not username and not ip:
        raise ValueError("Give a username, an address or both.")
    client, tags, users = "", [], []
    if ip:
        if (address := address_in(str(ip))) is None:
            raise ValueError(f"{ip!r} is not an IP address.")
        client = client_id(address, conf().ipv6_prefix)
    if username:
        request, is_user = current_request.get(), hasattr(username, "get_username")
        name = str(username.get_username() if is_user else username)
        accounts = [] if is_user else accounts_for(request, [name])
        accounts += [account_of(request, user) for user in ([username] if is_user else users_named(name))]
        tags = [name_tag(name), *(account.tag for account in accounts)]
        users = [user_subject(account.user).id for account in accounts if account.user]

    lifted: set[object] = set()

    def unlock_in(store: stores.Store) -> None:
        locks = {
            lock for lock in _locks_of([*tags, *users], store) if not client or lock.client in ("", client)
        }
        if client:
            locks.update(lock for lock in _locks_of([client], store) if not tags or not lock.tag)
        _lift_in(store, locks)
        _clear_failures(store, tags, client)
        lifted.update(lock.group for lock in locks)

    _in_each_store(unlock_in)
    return len(lifted)


def lift(lock: Lock) -> None:
    """Lifts the lock, and any other on its name or account that would stop the same login."""

    def lift_in(store: stores.Store) -> None:
        others = _locks_of([lock.account or lock.account_tag or lock.tag], store) if lock.tag else []
        _lift_in(store, {lock, *(other for other in others if other.client in ("", lock.client))})

    _in_each_store(lift_in)


def lift_for_new_password(user: Any) -> None:
    """Lifts the locks on a user, because the guesses were at the old password. Locks on addresses stay."""
    request = current_request.get()
    account = account_of(request, user)
    names = {
        str(name) for name in (user.get_username(), getattr(user, user.get_email_field_name(), "")) if name
    }
    tags = [account.tag, *map(name_tag, names)]
    # A user can set their email address to another account's name, and must not lift that account's
    # protection by changing their password. The other account keeps its own lock counters, but a CAPTCHA
    # rule counts only by name. So the failures and the CAPTCHA under a shared name are kept.
    shared = {
        name_tag(name)
        for name in names
        if any(other.tag != account.tag for other in accounts_for(request, [name]))
    }

    def is_own(lock: Lock) -> bool:
        if lock.tag == lock.account_tag:
            return lock.tag == account.tag
        return lock.action == "lock" or (lock.tag not in shared and lock.account_tag in ("", account.tag))

    def lift_in(store: stores.Store) -> None:
        _lift_in(store, set(filter(is_own, _locks_of([*tags, user_subject(user).id], store))), forgive=False)
        _clear_failures(store, [tag for tag in tags if tag not in shared], "")

    _in_each_store(lift_in)


def _in_each_store(job: Callable[[stores.Store], None]) -> None:
    """Runs the job on the store, and on the database that counts logins while Redis is down.

    A lock from one outage stays in the database, where the next outage would find it.
    """
    if backup := stores.backup_for_logins():
        with suppress(StoreError):  # its breaker has logged it
            job(backup)
    job(stores.get_store())


def _locks_of(owners: list[str], store: stores.Store) -> list[Lock]:
    return [lock for owner in dict.fromkeys(owners) for lock in indexed_locks(index_of(owner), store=store)]


def _clear_failures(store: stores.Store, tags: list[str], client: str) -> None:
    """Clears the failures that have not yet led to a lock, or the next typo would lock again."""
    counters = [
        login_counter(rule, CLEAR, tag, client)
        for tag in tags or [""]
        for rule in rule_cache.rulebook().logins
        if {"username": tag, "ip": client, "username+ip": tag and client}[rule.per]
    ]
    if counters:
        store.run({counter.key: counter.operation for counter in counters})


def _lift_in(store: stores.Store, locks: Collection[Lock], forgive: bool = True) -> None:
    """Lifting a lock on a name at an address can also forgive those failures under the other rules."""
    for lock in locks:
        rules = rule_cache.rulebook().logins if forgive and lock.tag and lock.client else []
        counters = [login_counter(rule, FORGIVE, lock.tag, lock.client, lock.host) for rule in rules]
        forgiving = {counter.key: counter.operation._replace(charged_at=MAX_VALUE) for counter in counters}
        store.run({**forgiving, lock.key: Operation(_ANY_SPEC, CLEAR)})
        for index in lock.indexes:
            store.index_remove(index, json.dumps(lock))
