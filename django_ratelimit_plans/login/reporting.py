"""Reports failed and refused logins: to the index of locks, and through the signals.

The violation log listens to those signals.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core import clock
from ..core.addresses import UNKNOWN_CLIENT
from ..core.algorithms import JUST_LOCKED
from ..core.clock import whole_seconds
from ..core.decision import Decision
from ..core.errors import StoreError
from ..core.subjects import Subject
from ..core.text import digest
from ..db.buffer import Buffer
from ..db.retention import Forgotten
from ..db.rows import replace_rows
from ..identity.requests import client_of
from ..identity.users import id_of_user, user_subject
from ..models import FailedLogin
from ..models.base import primary
from ..rules.parsing import ParsedLoginRule
from ..signals import limit_exceeded, login_locked
from ..stores import Store
from .accounts import Login, LoginAccount, name_tag, similar_users
from .counters import LoginCounter
from .locks import Lock, add_to_index


class FailedLogins(Buffer[str, FailedLogin]):
    """Keeps each account's latest failed login, so that support can see when it was, and from where."""

    name = "failed logins"
    interval = 1000
    burst = 10
    max_size = 5000
    is_waited_for = False  # or a login would take longer where its account exists
    merge = staticmethod(lambda older, newer: newer)

    def note(self, login: Login, accounts: list[LoginAccount]) -> None:
        users, by_email = [each.user for each in accounts if each.user], False
        # The search is made even if the name has an account, or the time taken would show whether it has.
        if "@" in login.name and (owners := similar_users(login.name)) and not accounts:
            users, by_email = (
                [each for each in owners if name_tag(str(each.get_username())) != login.tag],
                True,
            )
        for subject_id in (id_of_user(user, login.request) for user in users):
            address = str(client_of(login.request.META).address) if login.client else ""
            row = FailedLogin(subject=subject_id, at=clock.now(), address=address, by_email=by_email)
            self.add(subject_id, row)

    def latest(self, subject_id: str) -> FailedLogin | None:
        return self.pending.get(subject_id) or primary(FailedLogin).filter(subject=subject_id).first()

    def write(self, items: dict[str, FailedLogin]) -> dict[str, FailedLogin]:
        forgotten = Forgotten(items)
        rows = [row for row in items.values() if not forgotten.since(row.at, row.subject)]
        replace_rows(rows, ["subject"], ["at", "address", "by_email"])
        return {}


failed_logins = FailedLogins()


def failed(login: Login, accounts: list[LoginAccount], counters: list[LoginCounter], store: Store) -> None:
    """Notes a failed login, and indexes and signals any lock that it has caused."""
    failed_logins.note(login, accounts)
    full = [each for each in counters if each.result.used >= each.rule.spec.amount]
    by_name = [each for each in full if each.rule.per != "ip"]
    user = _user_of_name(login, accounts) if by_name else None
    if user:
        # Refused attempts run no query, so they learn from the store whose account it is.
        ttl = max(max(each.result.reset, each.rule.spec.window) for each in by_name)
        with suppress(StoreError):
            store.index_add(_account_index(login), user_subject(user).id, ttl)
    signalled = set()
    for counter in full:
        rule = counter.rule
        owner = None if rule.per == "ip" else (counter.account and counter.account.user) or user
        if rule.enforces("challenge"):
            add_to_index(lock_of(login, counter, owner, accounts), rule.spec.window, store)
        elif counter.result.lock_status == JUST_LOCKED and not rule.shadow:
            add_to_index(lock_of(login, counter, owner, accounts), counter.result.reset, store)
            if (rule.name, owner) not in signalled:  # a name and its account often lock together
                signalled.add((rule.name, owner))
                _signal_lock(login, counter, owner)


def refused(login: Login, counter: LoginCounter, wait: int, store: Store) -> Decision:
    """Sends limit_exceeded, and returns the refusal for the client, which is not told which rule it met."""
    accounts: list[str] = []
    if counter.account and counter.account.user:
        accounts = [user_subject(counter.account.user).id]
    elif counter.rule.per != "ip":
        with suppress(StoreError):
            accounts = store.index_list(_account_index(login), 1)
    decision = _decision(counter.rule, wait)
    limit_exceeded.send_robust(
        Decision,
        request=login.request,
        decision=decision,
        subject=Subject(accounts[0] if accounts else login.client or UNKNOWN_CLIENT),
        plan=None,
        endpoint="",
        key_hash=_log_key(login, counter),
        shadow=counter.rule.shadow,
        shadow_id=counter.rule.shadow_id,
    )
    return replace(decision, name="login", limit=None, remaining=None)


def _user_of_name(login: Login, accounts: list[LoginAccount]) -> Any:
    """The user under whom support would look for this name's locks, even if they cannot log in by it."""
    users = [account.user for account in accounts if account.user] or similar_users(login.name)
    return next(iter(users), None)


def lock_of(login: Login, counter: LoginCounter, user: Any, accounts: list[LoginAccount]) -> Lock:
    per, account = counter.rule.per, counter.account or next(iter(accounts), None)
    return Lock(
        counter.key,
        per,
        tag="" if per == "ip" else (counter.account or login).tag,
        account=user_subject(user).id if user else "",
        client="" if per == "username" else login.client,
        host=login.host,
        action=counter.rule.action,
        account_tag=account.tag if account and per != "ip" else "",
    )


def _signal_lock(login: Login, counter: LoginCounter, user: Any) -> None:
    per = counter.rule.per
    decision = _decision(counter.rule, counter.result.reset)
    login_locked.send_robust(
        Lock,
        request=login.request,
        user=user,
        username=user.get_username() if user else None,
        ip=None if per == "username" else login.client.removeprefix("ip:") or None,
        per=per,
        seconds=decision.retry_after,
        decision=decision,
        subject=user_subject(user) if user else Subject(login.client or UNKNOWN_CLIENT),
        key_hash=_log_key(login, counter),
    )


def _log_key(login: Login, counter: LoginCounter) -> str:
    """A name's counter is met from many addresses, and each needs its own row among the violations."""
    return digest(counter.key, login.client)


def _account_index(login: Login) -> str:
    return f"account {login.tag}"


def _decision(rule: ParsedLoginRule, wait: int) -> Decision:
    seconds = whole_seconds(wait)
    reason = "login_locked" if rule.action == "lock" else "challenge_required"
    return Decision(False, rule.name, rule.spec.amount, 0, seconds, seconds, reason=reason)
