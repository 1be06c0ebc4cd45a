"""Counting responses under the ban rules, and starting and lifting bans."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from django.db.models import Exists, OuterRef
from django.forms import model_to_dict

from .. import stores
from ..conf import conf
from ..core import clock
from ..core.addresses import UNKNOWN_CLIENT
from ..core.bounded import in_batches
from ..core.decision import Decision
from ..core.errors import StoreError, logger
from ..core.operations import (
    CLEAR,
    CONSUME,
    FIXED_WINDOW,
    FORCE,
    LimitSpec,
    Operation,
    Operations,
    counter_key,
)
from ..core.rates import DAY
from ..core.subjects import Subject
from ..core.text import digest, printable
from ..db.queries import SafeQuery, after_commit
from ..db.times import to_datetime, to_milliseconds
from ..identity.caller import Caller
from ..identity.requests import match_of, sends_credentials
from ..limiter.evaluation import is_in_admin
from ..limiter.state import RequestState
from ..limiter.steps import groups_of
from ..models import Ban, BanRule
from ..models.base import primary
from ..rules.cache import rule_cache
from ..rules.parsing import ParsedBanRule
from ..signals import banned, limit_exceeded
from .gate import active_bans

MAX_BANS = 100_000  # each worker holds them all in memory
TIME_TO_SAVE = 5000  # milliseconds in which a new ban's row is sure to be there
UNSAVED_BAN = 60_000  # nobody can see or lift a ban that has no row, so it lasts no longer than this
_query = SafeQuery("Cannot save a ban, so it holds only in this worker, and for a minute.")


def end_outdated_bans(instance: BanRule, raw: bool, **kwargs: object) -> None:
    """Ends a rule's bans when it is edited, unless the rule is enforced both before and after.

    Otherwise old bans would come back when a rule is turned on again, or a shadow rule's bans would carry
    over to its edited form. For the same reason, its past bans no longer make the next ones longer.
    """
    stored = None if raw else primary(BanRule).filter(pk=instance.pk).first()
    stays_enforced = stored and stored.mode == instance.mode == "enforce"
    if stored and not stays_enforced and model_to_dict(stored) != model_to_dict(instance):
        _end(list(primary(Ban).filter(rule=stored, expires_at__gt=to_datetime(clock.now()), lifted_at=None)))
        primary(Ban).filter(rule=stored).update(duration=None)


def may_count(state: RequestState, status: int) -> bool:
    """Whether count_response() may have work to do. This check itself does no I/O."""
    book = state.rulebook or rule_cache.warm_rulebook(clock.now())
    if book is None:
        return conf().enabled
    if book.shadow_ban_rules and len(active_bans):
        return True
    return status in book.ban_statuses or state.turned_away_with in book.ban_statuses


def count_response(request: Any, state: RequestState, status: int) -> None:
    """Counts a response under the ban rules, and starts a ban if one is due.

    A 401 that a limit has turned into a 429 counts as both, because the token was still tried.
    """
    is_shed = state.refusal is not None and state.refusal.reason == "overloaded"  # not the caller's doing
    book, statuses = rule_cache.rulebook(), {state.turned_away_with} | (set() if is_shed else {status})
    rules = [rule for rule in book.ban_rules if rule.statuses & statuses]
    is_barred = state.refusal is not None and state.refusal.reason == "blocked"
    if not (rules or book.shadow_ban_rules) or not conf().enabled or is_barred:
        return
    match = match_of(request)
    caller = Caller(request, state, identified=bool(match) or not sends_credentials(request))
    if is_in_admin(caller, match) or (book.allows.until and book.allows.covers(caller, clock.now())):
        return
    for rule in book.shadow_ban_rules:
        if active_bans.find([rule], caller.client.id if rule.per == "ip" else caller.subject.id, clock.now()):
            _report_shadow(request, rule, caller.subject)
    matched = book.match(request, match, groups_of(state.steps))
    for rule in rules:
        if not rule.endpoint or rule.endpoint in matched.endpoints:
            subject = Subject(caller.client.id) if rule.per == "ip" else caller.subject
            if subject.id != UNKNOWN_CLIENT:  # that id is shared by all clients with no address
                with suppress(StoreError):  # its breaker has logged it
                    _count(request, rule, subject)


def lift(rows: Any) -> int:
    """Lifts the bans in those rows, and lets their subjects start from a count of 0."""
    bans = list(rows)
    rules = {rule.pk: rule for rule in rule_cache.rulebook().enforced_ban_rules}
    for ban in bans:
        if rule := rules.get(ban.rule_id):
            with suppress(StoreError):
                stores.run(_operations(rule, ban.subject, CLEAR, CLEAR))
    _end(bans)
    return len(bans)


def _count(request: Any, rule: ParsedBanRule, subject: Subject) -> None:
    if active_bans.find([rule], subject.id, clock.now()):  # as under a shadow rule, which refuses nobody
        return
    reply = stores.run(_operations(rule, subject.id, FORCE, CONSUME, flag_cost=0))
    if not reply.admitted:  # the flag is up
        _clear_stale_flag(rule, subject, rule.duration - reply.results[1].reset)
        return
    is_over = reply.results[0].used >= rule.spec.amount
    # Several responses may pass the rate at once, but only one can raise the flag and start the ban.
    if is_over and stores.run(_operations(rule, subject.id, CLEAR, CONSUME)).admitted:
        _start(request, rule, subject)


def _clear_stale_flag(rule: ParsedBanRule, subject: Subject, age: int) -> None:
    """Handles a flag that is up although this worker knows of no ban.

    Either another worker has just started the ban, or the ban was ended and its flag was left up. The flag
    is cleared if there is still no row after TIME_TO_SAVE.
    """
    if active_bans.read() and age > TIME_TO_SAVE and not active_bans.find([rule], subject.id, clock.now()):
        stores.run(_operations(rule, subject.id, CLEAR, CLEAR))


def _operations(
    rule: ParsedBanRule, subject_id: str, on_count: int, on_flag: int, flag_cost: int = 1
) -> Operations:
    """The count of responses, and a flag that keeps other workers from starting the same ban again.

    The flag is up for as long as a first ban lasts. By then every worker has read the row of a longer one.
    """
    tag, name = digest(subject_id), digest(rule.pk, rule.shadow_id or False, rule.spec.window, size=6)
    return {
        counter_key(tag, f"ban{name}"): Operation(rule.spec, on_count, 1),
        counter_key(tag, f"banned{name}"): Operation(
            LimitSpec(FIXED_WINDOW, 1, rule.duration, 1), on_flag, flag_cost
        ),
    }


def _next_duration(rule: ParsedBanRule, subject: Subject, now: int) -> int:
    """Twice the subject's last ban by this rule, if that ran its course and ended within the last day.

    `ratelimit prune` keeps a ban's row for that day. It has the length, so no older row is needed.
    """
    if rule.max_duration == rule.duration:
        return rule.duration
    rows = primary(Ban).filter(rule=rule.pk, subject=subject.id).order_by("pk")
    last = _query.run(rows.last)
    if last is None or last.lifted_at or to_milliseconds(last.expires_at) < now - DAY * 1000:
        return rule.duration
    # While the store is down, each worker may start the same ban. That is no reason to double it.
    factor = 1 if to_milliseconds(last.expires_at) > now else 2
    return min(max(factor * int(last.duration or 0), rule.duration), rule.max_duration)


def _start(request: Any, rule: ParsedBanRule, subject: Subject) -> None:
    now = clock.now()
    duration = _next_duration(rule, subject, now)
    until = now + duration
    row = Ban(
        rule_id=rule.pk,
        subject=subject.id,
        label=printable(subject.label or "", 190),
        expires_at=to_datetime(until),
        duration=duration,
    )
    active_bans.add(rule.pk, subject.id, until)
    _query.run(row.save)
    if row.pk is None:
        until = min(until, now + UNSAVED_BAN)
        active_bans.add(rule.pk, subject.id, until)
        stores.run(_operations(rule, subject.id, CLEAR, CLEAR))  # so that other workers can ban it too
    else:
        active_bans.announce()
    if rule.shadow:
        _report_shadow(request, rule, subject)
    else:
        decision = _decision(rule, until - clock.now())
        banned.send_robust(
            Ban,
            request=request,
            subject=subject,
            rule=rule.name,
            expires_at=to_datetime(until),
            decision=decision,
            endpoint=rule.endpoint,
            key_hash=digest(decision.name, subject.id),
        )
    if len(active_bans) > MAX_BANS:
        _query.run(_drop_oldest)


def _drop_oldest() -> None:
    """Lifts the oldest bans. A hundredth of MAX_BANS goes at once, so that this is seldom needed."""
    active_bans.sweep(clock.now())
    rows = primary(Ban).filter(expires_at__gt=to_datetime(clock.now()), lifted_at=None)
    if (count := rows.count()) > MAX_BANS:
        is_enforced = Exists(primary(BanRule).filter(pk=OuterRef("rule"), mode="enforce"))
        oldest = list(rows.order_by(is_enforced, "pk")[: count - MAX_BANS + MAX_BANS // 100])
        lift(oldest)
        logger.warning("There are over %d bans, so the oldest %d have been lifted.", MAX_BANS, len(oldest))


def _end(bans: Collection[Ban]) -> None:
    def tell_workers() -> None:
        for ban in bans:
            active_bans.remove(ban.rule_id, ban.subject, int(to_milliseconds(ban.expires_at)))
        active_bans.announce()

    for pks in in_batches(ban.pk for ban in bans):  # SQLite limits the parameters of a query
        primary(Ban).filter(pk__in=pks).update(lifted_at=to_datetime(clock.now()))
    if bans:
        after_commit(tell_workers)


def _report_shadow(request: Any, rule: ParsedBanRule, subject: Subject) -> None:
    limit_exceeded.send_robust(
        Decision,
        request=request,
        decision=_decision(rule, rule.duration),
        subject=subject,
        plan=None,
        endpoint=rule.endpoint,
        key_hash=digest(rule.logged_as, subject.id, "shadow"),
        shadow=True,
        shadow_id=rule.shadow_id,
    )


def _decision(rule: ParsedBanRule, wait: int) -> Decision:
    return Decision(False, rule.logged_as, retry_after=clock.whole_seconds(wait), reason="blocked")
