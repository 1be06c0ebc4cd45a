"""Where a login stands under each login rule. It reads an attempt's own counters, and charges nothing."""

from copy import copy
from typing import Any, NamedTuple

from ..core.addresses import address_in
from ..core.clock import whole_seconds
from ..identity.users import id_of_user
from .accounts import login_from
from .counters import LoginCounter, LoginCounters
from .locks import Lock, current_locks, index_of
from .reporting import lock_of


class LoginStatus(NamedTuple):
    counters: list[LoginCounter]
    skipped: list[LoginCounter]  # because the user has logged in from that address before
    locks: list[tuple[Lock, int]]  # those in the way, each with the seconds that it has left


def login_status(request: Any, user: Any, client: str) -> LoginStatus:
    """What a browser with no device cookie would meet. Raises StoreError while the store is down.

    `request` gives the host. `user` may be None, and `client`, the address as a subject id, may be empty.
    """
    name, stand_in = str(user.get_username()) if user else "", copy(request)
    stand_in.COOKIES, stand_in.META = {}, {"REMOTE_ADDR": str(address_in(client) or "")}
    login = login_from(request, name)._replace(request=stand_in, client=client)
    attempt = LoginCounters(login, (name,) if user else (), challenge_solved=False)
    counters = attempt.peek()
    met = attempt.not_skipped(counters)
    skipped = [each for each in counters if each not in met]

    # The index also has the locks on the user's other names, devices and addresses. One on a name that
    # leads to no account, such as an email address that the site does not take, stops no login of theirs.
    locks = {
        lock.group: (lock, seconds)
        for lock, seconds in locks_in_the_way(id_of_user(user) if user else "", client)
        if (lock.per == "username+ip" or not skipped)
        and (not lock.tag or (user and (lock.account_tag or lock.tag == login.tag)))
    }
    for counter in (each for each in met if each.stops):
        lock = lock_of(login, counter, None if counter.rule.per == "ip" else user, attempt.accounts)
        locks.setdefault(lock.group, (lock, whole_seconds(counter.result.wait)))
    return LoginStatus(counters, skipped, list(locks.values()))


def locks_in_the_way(account: str, client: str) -> list[tuple[Lock, int]]:
    """The locks on an account, at an address or anywhere, and those on the address. Either may be empty."""
    on_account = current_locks(index_of(account)) if account else []
    on_address = current_locks(index_of(client)) if client else []
    return [
        *(
            each
            for each in on_account
            if not client or each[0].client in ("", client) or each[0].is_on_device
        ),
        *(each for each in on_address if not account or not each[0].tag),
    ]
