"""Telling the lock list, the violation log and the project about locked logins."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ..core.clock import whole_seconds
from ..core.decision import Decision
from ..core.steps import Reading
from ..identity.subject import Subject, user_subject
from ..policy.logins import LoginLimit
from ..signals import limit_exceeded, login_locked
from ..stores import Store, StoreError
from ..violations.log import record
from .locks import Lock, board_of, pin, pinned
from .names import accounts_named

if TYPE_CHECKING:
    from .attempt import Attempt

NOWHERE = "ip:unknown"


def locked(attempt: "Attempt", limit: LoginLimit, key: str, reading: Reading, store: Store) -> None:
    by_name, by_address = limit.per != "ip", limit.per != "username"
    account = next(iter(accounts_named(attempt.name)), None) if by_name else None
    subject = user_subject(account) if account else Subject(attempt.client or NOWHERE)
    lock = Lock(
        key, limit.per, attempt.tag * by_name, subject.id if account else "", attempt.client * by_address
    )
    pin(lock, reading.reset, store)
    decision = _decision(limit, reading.reset)
    # A row that has refused nobody yet, so that the lock is on record even if no attempt follows.
    record(attempt.request, decision, subject, None, "", key, shadow=False, count=0)
    login_locked.send_robust(
        Lock,
        request=attempt.request,
        user=account,
        username=account.get_username() if account else None,
        ip=lock.client.removeprefix("ip:") or None,
        per=limit.per,
        seconds=decision.retry_after,
    )


def refused(attempt: "Attempt", limit: LoginLimit, key: str, reading: Reading, store: Store) -> Decision:
    account = ""
    with suppress(StoreError):  # from the lock's note, as a locked attempt runs no SQL
        if limit.per != "ip":
            account = next((lock.account for lock in pinned(board_of(attempt.tag), 1, store)), "")
    decision = _decision(limit, reading.wait)
    limit_exceeded.send_robust(
        Decision,
        request=attempt.request,
        decision=decision,
        subject=Subject(account or attempt.client or NOWHERE),
        plan=None,
        endpoint="",
        key_hash=key,
        shadow=limit.shadow,
    )
    # The client is not told which rule it met.
    return replace(decision, name="login", limit=None, remaining=None)


def _decision(limit: LoginLimit, wait: int) -> Decision:
    seconds = whole_seconds(wait)
    reason = "login_locked" if limit.action == "lock" else "challenge_required"
    return Decision(False, limit.name, limit.meter.amount, 0, seconds, seconds, reason=reason)
