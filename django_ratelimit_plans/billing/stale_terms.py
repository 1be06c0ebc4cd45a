"""Giving use the terms that held at its time, where its request went by older ones or could read none.

An entry says which edit of the rules, and of its customer's rows, the request had seen. The database knows of
every edit and what it replaced. So a notice that never reached a worker changes no bill.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from django.utils import timezone

from ..core.algorithms import MAX_VALUE
from ..core.periods import FIRST_OF_MONTH, period_at
from ..core.rates import MONTH
from ..core.subjects import Subject
from ..core.terms import NO_GRANTS
from ..db.rows import in_batches
from ..identity.caller import NamedCaller
from ..limiter.compiled import bind
from ..limiter.evaluation import Past
from ..models import Revision, RuleChange, TermsChange
from ..models.base import primary
from ..models.rules.limits import keys_by_name
from ..rules.cache import RULES, rule_cache
from ..rules.everywhere import evaluate_everywhere
from ..rules.keys import NamesByKey
from ..rules.policy import PolicyRow, SubjectPolicy, policy_from, read_policy_rows
from ..rules.revisions.states import put, stored_state
from ..rules.rulebook import Rulebook
from .bill import LONGEST_DAY
from .entries import Entry, Use
from .wrong_quotas import snapshot_of


class Edits:
    """The edits that some uses may have missed, which are those from a day before the earliest on."""

    def __init__(self, uses: Sequence[Use]) -> None:
        since = min(use.entry.at for use in uses) - LONGEST_DAY
        recent = primary(Revision).filter(at__gte=since).order_by("at", "pk")
        self._revisions = list(recent.values_list("pk", "at", "source", "corrects_usage", named=True))
        self._times = [0, *(each.at for each in self._revisions), MAX_VALUE]
        self._numbers = [0, *(each.pk for each in self._revisions)]
        self._corrected_at = max((each.at for each in self._revisions if each.corrects_usage), default=0)
        self._changes: dict[str, list[tuple[int, int]]] = {}  # by subject, each as its pk and its time
        for some in in_batches({each for use in uses for each in use.entry.versions()} - {RULES}):
            changes = primary(TermsChange).filter(subject__in=some, at__gte=since)
            for subject_id, pk, at in changes.values_list("subject", "pk", "at"):
                self._changes.setdefault(subject_id, []).append((pk, at))
        self._rules_before, self._rows_of = cache(_rules_before), cache(_rows_of)

    def applied_to(self, use: Use) -> Use | None:
        """The use under the terms of its time. None if its limit was no quota then."""
        entry, counts_from, amount = use[:3]
        place, is_unread = bisect_right(self._times, entry.at), entry.source and not entry.source.versions
        is_stale = is_unread or list(self._missed_by(entry))
        if is_stale and not (entry := self._with_true_terms(entry)):  # type: ignore[assignment]
            return None
        if is_unread or (entry.counter, entry.terms[:2]) != (use.entry.counter, use.entry.terms[:2]):
            counts_from = 0  # the store's answer was about another counter
        has_changed = bool(is_unread) or entry != use.entry
        between_edits = range(self._times[place - 1], self._times[place])
        return Use(entry, counts_from, amount, between_edits, has_changed, entry.at <= self._corrected_at)

    def _missed_by(self, entry: Entry) -> Iterator[str]:
        """The subjects, or the rules, that had been edited since its request read them. Their copies go."""
        for topic, version in entry.versions().items():
            if topic == RULES:
                latest = self._numbers[bisect_left(self._times, entry.at) - 1]
            else:
                latest = max([pk for pk, at in self._changes.get(topic, ()) if at < entry.at], default=0)
            if latest > version:
                rule_cache.drop_if_older(topic, latest)
                yield topic

    def _with_true_terms(self, entry: Entry) -> Entry | None:
        """An entry lasts a second. Only a long outage makes longer ones, in which a period or a plan may end.

        Such an entry does not say which of its use came before that, and nobody is billed on a guess.
        """
        past = self._past_of(entry)
        found = _as_of(past, entry)
        is_long = entry.until > entry.at + 1000
        is_unsure = is_long and found != _as_of(past._replace(at=entry.until - 1), entry)
        return _lifted(found) if found and (is_unsure or entry.terms.is_lifted) else found

    def _past_of(self, entry: Entry) -> Past:
        """It has every edit up to the entry's time, and any later one that its request saw."""
        versions = entry.versions()
        later = [each for each in self._revisions if each.at > entry.at and each.pk > versions[RULES]]
        # An edit that was only found in the database was made at some earlier time, so it is not undone.
        undone = [each.pk for each in later if each.source != Revision.Source.FOUND]
        book, past_names = self._rules_before(min(undone, default=0))

        def policy_of(book: Rulebook, subject_id: str) -> SubjectPolicy:
            present, changes = self._rows_of(subject_id)
            replaced = (
                rows for pk, at, rows in changes if at > entry.at and pk > versions.get(subject_id, 0)
            )
            policy = policy_from([PolicyRow(*row) for row in next(replaced, present)], book.plans, entry.at)
            # A rename reaches overrides a moment before it reaches the record of the rules.
            overrides = [
                each._replace(name=past_names.get(each.name, each.name)) for each in policy.overrides
            ]
            return replace(policy, overrides=tuple(overrides))

        return Past(entry.at, book, policy_of)


def _as_of(past: Past, entry: Entry) -> Entry | None:
    """The entry with the counter, the terms and the plan of that time."""
    source, book = entry.source, past.book
    assert source is not None
    payer = Subject(source.subject, source.resolver_plan)
    stored_name = next((rule.name for rule in book.stored.rules if book.key_of(rule) == entry.limit_key), "")
    caller, name = NamedCaller(Subject(entry.subject or payer.id), payer), stored_name or source.limit_name
    evaluation = evaluate_everywhere(caller, name, with_plans=source.with_plans, past=past)
    entry, own = entry._replace(plan=evaluation.plan().slug or ""), evaluation.customer_terms
    limits = evaluation.limit_set.limits if source.limit_name else ()
    if quotas := [each for each in limits if each.terms and not each.rule.shadow]:
        limit = next((each for each in quotas if each.counter == entry.counter), quotas[0])
        limit = bind(limit, own, past.at) if own else limit
        return entry._replace(counter=limit.counter, terms=limit.terms or entry.terms, **limit.own._asdict())
    if source.limit_name and stored_name:
        return None
    if source.is_stored:  # it had been deleted or turned off
        return _lifted(entry)
    # What is left is a limit in code that only a request can find. It keeps its amount.
    terms, day = entry.terms, own.billing_day if own else FIRST_OF_MONTH
    if source.follows_billing_day:
        start, end = period_at(past.at, MONTH * 1000, timezone.get_default_timezone(), day)
        terms = terms._replace(period_start=start, period_end=end, is_anchored=day.time is not None)
    made, ended = own.grants.get(entry.limit_key, NO_GRANTS) if own else NO_GRANTS
    return entry._replace(terms=terms._replace(grants=made, ended_grants=ended))


def _lifted(entry: Entry) -> Entry:
    """Its use is in history, and costs nothing."""
    terms = entry.terms._replace(amount=MAX_VALUE, is_soft=False, max_overage=None, is_lifted=True)
    return entry._replace(terms=terms)


def _rules_before(revision: int) -> tuple[Rulebook, dict[str, str]]:
    """The rules before that revision, or with 0 the present ones. And each present name's name then."""
    present = stored_state()
    state = dict(present)
    for change in primary(RuleChange).filter(revision__gte=revision or MAX_VALUE).order_by("-pk"):
        put(state, (change.kind, change.row_id), change.before)
    names = {present[key]["name"]: state[key]["name"] for key in present.keys() & state if key[0] == "limits"}
    snapshot = snapshot_of(state)
    snapshot.book.keys = keys_by_name(NamesByKey()) | {limit.name: limit.key for limit in snapshot.limits}
    return snapshot.book, names


def _rows_of(subject_id: str) -> tuple[list[Any], list[Any]]:
    """The subject's rows, and the changes in order. Those are read last, so that they lack none."""
    changes = primary(TermsChange).filter(subject=subject_id, before__isnull=False).order_by("pk")
    return read_policy_rows(subject_id), list(changes.values_list("pk", "at", "before"))
