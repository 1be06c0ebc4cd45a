"""Telling the index of locks and the project about failed and refused logins. The log hears the signals."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core.addresses import UNKNOWN_CLIENT
from ..core.clock import whole_seconds
from ..core.decision import Decision
from ..core.errors import StoreError
from ..core.lockout import JUST_LOCKED
from ..core.subjects import Subject
from ..identity.subjects import user_subject
from ..policy.logins import ParsedLoginRule
from ..signals import limit_exceeded, login_locked
from ..stores import Store
from .counters import LoginCounter
from .locks import Lock, add_to_index
from .names import Login, accounts_named


def failed(login: Login, counters: list[LoginCounter], store: Store) -> None:
    full = [each for each in counters if each.result.used >= each.rule.spec.amount]
    by_name = [each for each in full if each.rule.per != "ip"]
    account = next(iter(accounts_named(login.name)), None) if by_name else None
    if account:
        # Refused attempts run no query, so they learn from the store whose account it is.
        ttl = max(max(each.result.reset, each.rule.spec.window) for each in by_name)
        with suppress(StoreError):
            store.index_add(_account_index(login), user_subject(account).id, ttl)
    for counter in full:
        if counter.result.lock_status == JUST_LOCKED and not counter.rule.shadow:
            _locked(login, counter, account if counter in by_name else None, store)


def refused(login: Login, counter: LoginCounter, wait: int, store: Store) -> Decision:
    """Returns the refusal for the client, which is not told which rule it met."""
    accounts: list[str] = []
    if counter.rule.per != "ip":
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
        key_hash=counter.key,
        shadow=counter.rule.shadow,
    )
    return replace(decision, name="login", limit=None, remaining=None)


def _locked(login: Login, counter: LoginCounter, account: Any, store: Store) -> None:
    per = counter.rule.per
    subject = user_subject(account) if account else Subject(login.client or UNKNOWN_CLIENT)
    lock = Lock(
        counter.key,
        per,
        tag="" if per == "ip" else login.tag,
        account=subject.id if account else "",
        client="" if per == "username" else login.client,
    )
    add_to_index(lock, counter.result.reset, store)
    decision = _decision(counter.rule, counter.result.reset)
    login_locked.send_robust(
        Lock,
        request=login.request,
        user=account,
        username=account.get_username() if account else None,
        ip=lock.client.removeprefix("ip:") or None,
        per=per,
        seconds=decision.retry_after,
        decision=decision,
        subject=subject,
        key_hash=counter.key,
    )


def _account_index(login: Login) -> str:
    return f"account {login.tag}"


def _decision(rule: ParsedLoginRule, wait: int) -> Decision:
    seconds = whole_seconds(wait)
    reason = "login_locked" if rule.action == "lock" else "challenge_required"
    return Decision(False, rule.name, rule.spec.amount, 0, seconds, seconds, reason=reason)
