"""Telling the lock list, the violation log and the project about locked logins."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..core.clock import whole_seconds
from ..core.decision import Decision
from ..core.lockout import LOCKED_NOW
from ..core.steps import Reading, Step
from ..identity.subject import Subject, user_subject
from ..policy.logins import LoginLimit
from ..signals import limit_exceeded, login_locked
from ..stores import Store, StoreError
from ..violations.log import record
from .locks import Lock, pin
from .names import accounts_named

if TYPE_CHECKING:
    from .attempt import Attempt

NOWHERE = "ip:unknown"


def failed(attempt: "Attempt", counted: list[tuple[tuple[LoginLimit, Step], Reading]], store: Store) -> None:
    full = [
        (limit, step.key, reading) for (limit, step), reading in counted if reading.used >= limit.meter.amount
    ]
    lives = [max(reading.reset, limit.meter.window) for limit, _, reading in full if limit.per != "ip"]
    account = next(iter(accounts_named(attempt.name)), None) if lives else None
    if account:
        with suppress(StoreError):  # for the refusals to come, which run no SQL
            store.pin(f"account {attempt.tag}", user_subject(account).id, max(lives))
    for limit, key, reading in full:
        if reading.mark == LOCKED_NOW and not limit.shadow:
            _locked(attempt, limit, key, reading, None if limit.per == "ip" else account, store)


def _locked(
    attempt: "Attempt", limit: LoginLimit, key: str, reading: Reading, account: Any, store: Store
) -> None:
    by_name, by_address = limit.per != "ip", limit.per != "username"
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
    with suppress(StoreError):
        if limit.per != "ip":
            account = "".join(store.pinned(f"account {attempt.tag}", 1))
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
