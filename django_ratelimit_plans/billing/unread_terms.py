"""Filling in the terms that a request could not read. The database is up, as the ledger is being written."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Q
from django.db.models.signals import post_delete, post_save
from django.utils import timezone

from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.periods import period_at
from ..core.rates import MONTH
from ..core.subjects import Subject
from ..db.times import QUARTER_HOUR, to_datetime
from ..identity.caller import NamedCaller
from ..models import Assignment, CreditGrant, Limit, OverageCap, Override, Plan, TermsChange
from ..models.base import primary
from ..rules.cache import rule_cache
from ..rules.everywhere import evaluate_everywhere
from .entries import Entry, Use


def connect() -> None:
    for model in (Plan, Limit, Assignment, Override, OverageCap):
        post_save.connect(_note_change, model)
        post_delete.connect(_note_change, model)


def _note_change(instance: Any, using: str, **kwargs: object) -> None:
    subject = getattr(instance, "subject", "")
    for each in {subject, getattr(instance, "_former_subject", None) or subject}:
        TermsChange.objects.using(using).create(subject=each, at=clock.now())


def fill_in(use: Use, renamed: Mapping[str, str]) -> Use | None:
    """None if the limit is no quota after all. Raises LookupError if the terms still cannot be read."""
    entry, unread = use.entry, use.entry.unread
    if unread is None:
        return use
    if rule_cache.rulebook().may_be_outdated:
        rule_cache.catch_up()
    # After an edit the rows no longer say what held at the time, and nothing is charged for on a guess.
    edits = primary(TermsChange).filter(subject__in=["", unread.subject, entry.subject], at__gt=entry.at)
    was_edited = edits.exists()
    filled = _as_of(entry.at, entry, renamed)
    if filled is None and not was_edited:
        return None
    # Nor does the entry say which of its use came before an anchor, a plan's end or an expiry.
    last = min(clock.now(), entry.at - entry.at % QUARTER_HOUR + QUARTER_HOUR - 1)
    is_unsure = was_edited or filled != _as_of(max(last, entry.at), entry, renamed)
    filled = filled or entry
    if entry.terms.is_lifted or is_unsure:
        lifted = filled.terms._replace(amount=MAX_VALUE, is_soft=False, max_overage=None, is_lifted=True)
        filled = filled._replace(terms=lifted)
    return Use(filled, 0, use.amount)


def _as_of(moment: int, entry: Entry, renamed: Mapping[str, str]) -> Entry | None:
    """The entry with the counter, terms and plan of that moment, or None if its limit is no quota then."""
    unread = entry.unread
    assert unread is not None
    payer = Subject(unread.subject, unread.resolver_plan)
    caller = NamedCaller(Subject(entry.subject or payer.id), payer)
    evaluation = evaluate_everywhere(caller, with_plans=unread.with_plans, at=moment)
    if not evaluation.has_read_policy:
        raise LookupError(f"The terms of {payer.id!r} cannot be read yet.")

    name, counter, terms = renamed.get(entry.name, unread.limit_name), entry.counter, entry.terms
    if unread.follows_billing_day:
        billing_day = rule_cache.subject_policy(evaluation.book, payer.id).billing_day
        start, end = period_at(moment, MONTH * 1000, timezone.get_default_timezone(), billing_day)
        terms = terms._replace(period_start=start, period_end=end, is_anchored=billing_day.time is not None)
    if unread.limit_name:
        quotas = [
            (limit.counter, limit.terms, limit.own)
            for limit in evaluation.limit_set.limits
            if limit.terms and limit.rule.name == name and limit.rule.is_replaceable and not limit.rule.shadow
        ]
        if quotas:
            counter, terms, own = next((each for each in quotas if each[0] == counter), quotas[0])
            entry = entry._replace(**own._asdict())
        elif name in evaluation.book.stored.by_name:
            return None
        grants = primary(CreditGrant).filter(subject=entry.subject, name=name)
        made = grants.filter(granted_at__lte=to_datetime(entry.at)).count()
        ended = grants.filter(Q(revoked_at__lte=entry.at) | Q(expires_at__lte=moment)).count()
        terms = terms._replace(grants=made, ended_grants=ended)
    return entry._replace(counter=counter, terms=terms, plan=evaluation.plan().slug or "")
