"""Current locks: listing them without scanning Redis, and lifting them."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from asgiref.sync import sync_to_async

from .. import stores
from ..core.clock import whole_seconds
from ..core.steps import CLEAR, FORGIVE, LOCKOUT, LOOK, Meter, Step
from ..core.text import digest
from ..identity.address import address_in, client_id
from ..identity.subject import user_subject
from ..policy.cache import policy
from ..stores.base import BOARD_SIZE
from .names import accounts_named, login_step, name_tag

ALL = "locks"
_ANY_METER = Meter(LOCKOUT, 1, 1, 1)  # reading or clearing a lock does not depend on its rule
_BATCH = 200


class Lock(NamedTuple):
    key: str
    per: str
    tag: str  # of the name; empty in an address's lock
    account: str  # its subject id; empty if no account has the name
    client: str  # empty in a name's lock

    @property
    def note(self) -> str:
        return json.dumps(self)

    @property
    def boards(self) -> list[str]:
        return [ALL, *(board_of(each) for each in (self.tag, self.account, self.client) if each)]


def board_of(tag_or_subject: str) -> str:
    return f"{ALL} {digest(tag_or_subject)}"


def pin(lock: Lock, life: int, store: stores.Store) -> None:
    with suppress(stores.StoreError):  # the lock holds, though it is not listed
        for board in lock.boards:
            store.pin(board, lock.note, life)


def pinned(board: str, most: int) -> list[Lock]:
    return [Lock(*json.loads(note)) for note in stores.get_store().pinned(board, most)]


def current_locks(board: str = ALL, most: int = _BATCH) -> list[tuple[Lock, int]]:
    """Each with the seconds that it has left, longest first."""
    enforced = {limit.per for limit in policy.rulebook().logins if limit.first_lock and not limit.shadow}
    locks = list({lock.key: lock for lock in pinned(board, most) if lock.per in enforced}.values())
    readings = (
        stores.get_store().run([Step(lock.key, _ANY_METER, LOOK) for lock in locks]).readings if locks else ()
    )
    return [(lock, whole_seconds(r.reset)) for lock, r in zip(locks, readings, strict=True) if r.reset]


def unlock(username: Any = None, ip: str | None = None) -> int:
    """Lifts the locks on a name (or a user), or on an address; given both, those that stop that name there.

    Returns how many were lifted.
    """
    if not username and not ip:
        raise ValueError("Give a username, an address or both.")
    tag = client = ""
    boards = []
    if username:
        is_user = hasattr(username, "get_username")
        tag = name_tag(str(username.get_username() if is_user else username))
        accounts = [username] if is_user else accounts_named(str(username))
        boards += [board_of(tag), *(board_of(user_subject(account).id) for account in accounts)]
    if ip:
        if (address := address_in(ip)) is None:
            raise ValueError(f"{ip!r} is not an IP address.")
        client = client_id(address)
    locks = {
        lock
        for board in boards
        for lock in pinned(board, BOARD_SIZE)
        if not client or lock.client in ("", client)
    }
    if client:
        locks |= {lock for lock in pinned(board_of(client), BOARD_SIZE) if not tag or not lock.tag}
    lift(locks)
    # Failures that have not come to a lock yet go too, or the next typo would lock again.
    known = {"username": tag, "ip": client, "username+ip": tag and client}
    _run(login_step(limit, CLEAR, tag, client) for limit in policy.rulebook().logins if known[limit.per])
    return len({lock.key for lock in locks})


aunlock = sync_to_async(unlock)


def lift(locks: Iterable[Lock]) -> None:
    store, limits = stores.get_store(), policy.rulebook().logins
    for lock in locks:
        steps = [
            login_step(limit, FORGIVE, lock.tag, lock.client) for limit in limits if lock.tag and lock.client
        ]
        _run([*steps, Step(lock.key, _ANY_METER, CLEAR)])
        for board in lock.boards:
            store.unpin(board, lock.note)


def _run(steps: Iterable[Step]) -> None:
    if distinct := list({step.key: step for step in steps}.values()):
        stores.get_store().run(distinct)
