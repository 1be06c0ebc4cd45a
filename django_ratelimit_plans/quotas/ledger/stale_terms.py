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

from ...billing.bill import LONGEST_DAY
from ...core.algorithms import MAX_VALUE
from ...core.periods import FIRST_OF_MONTH, period_at
from ...core.rates import MONTH
from ...core.subjects import Subject
from ...core.terms import NO_GRANTS
from ...db.rows import in_batches
from ...identity.caller import NamedCaller
from ...limiter.compiled import bind
from ...limiter.evaluation import Past
from ...models import Revision, RuleChange, TermsChange
from ...models.base import primary
from ...models.limits import keys_by_name
from ...rules.cache import RULES, rule_cache
from ...rules.impact.snapshot import snapshot_of
from ...rules.names import NamesByKey, evaluate_everywhere
from ...rules.policy import PolicyRow, SubjectPolicy, policy_from, read_policy_rows
from ...rules.revisions.states import put, stored_state
from ...rules.rulebook import Rulebook
from .pending import PendingUsage


class Edits:
    """The edits that some uses may have missed, which are those from a day before the earliest on."""

    def __init__(self, uses: Sequence[PendingUsage]) -> None:
        since = min(use.at for use in uses) - LONGEST_DAY
        recent = primary(Revision).filter(at__gte=since).order_by("at", "pk")
        self._revisions = list(recent.values_list("pk", "at", "source", "corrects_usage", named=True))
        self._times = [0, *(each.at for each in self._revisions), MAX_VALUE]
        self._numbers = [0, *(each.pk for each in self._revisions)]
        self._corrected_at = max((each.at for each in self._revisions if each.corrects_usage), default=0)
        self._changes: dict[str, list[tuple[int, int]]] = {}  # by subject, each as its pk and its time
        for some in in_batches({each for use in uses for each in use.versions()} - {RULES}):
            changes = primary(TermsChange).filter(subject__in=some, at__gte=since)
            for subject_id, pk, at in changes.values_list("subject", "pk", "at"):
                self._changes.setdefault(subject_id, []).append((pk, at))
        self._rules_before, self._rows_of = cache(_rules_before), cache(_rows_of)

    def applied_to(self, use: PendingUsage) -> PendingUsage | None:
        """The use under the terms of its time. None if its limit was no quota then."""
        place, has_unknown_terms = bisect_right(self._times, use.at), use.source and not use.source.versions
        true = self._with_true_terms(use) if has_unknown_terms or list(self._missed_by(use)) else use
        if true is None:
            return None
        # If the store was asked about another counter or period, its answer says nothing of this one.
        has_moved = has_unknown_terms or (true.counter, true.terms[:2]) != (use.counter, use.terms[:2])
        return true._replace(
            last_reset_at=0 if has_moved else use.last_reset_at,
            between_edits=range(self._times[place - 1], self._times[place]),
            was_stale=bool(has_unknown_terms) or true != use,
            may_be_corrected=use.at <= self._corrected_at,
        )

    def _missed_by(self, use: PendingUsage) -> Iterator[str]:
        """The subjects, or the rules, that had been edited since its request read them. Their copies go."""
        for topic, version in use.versions().items():
            if topic == RULES:
                latest = self._numbers[bisect_left(self._times, use.at) - 1]
            else:
                latest = max([pk for pk, at in self._changes.get(topic, ()) if at < use.at], default=0)
            if latest > version:
                rule_cache.drop_if_older(topic, latest)
                yield topic

    def _with_true_terms(self, use: PendingUsage) -> PendingUsage | None:
        """An entry lasts a second. Only a long outage makes longer ones, in which a period or a plan may end.

        Such an entry does not say which of its use came before that, and nobody is billed on a guess.
        """
        past = self._past_of(use)
        found = _as_of(past, use)
        is_long = use.until > use.at + 1000
        is_unsure = is_long and found != _as_of(past._replace(at=use.until - 1), use)
        return _lifted(found) if found and (is_unsure or use.terms.is_lifted) else found

    def _past_of(self, use: PendingUsage) -> Past:
        """It has every edit up to the entry's time, and any later one that its request saw."""
        versions = use.versions()
        later = [each for each in self._revisions if each.at > use.at and each.pk > versions[RULES]]
        # An edit that was only found in the database was made at some earlier time, so it is not undone.
        undone = [each.pk for each in later if each.source != Revision.Source.FOUND]
        book, past_names = self._rules_before(min(undone, default=0))

        def policy_of(book: Rulebook, subject_id: str) -> SubjectPolicy:
            present, changes = self._rows_of(subject_id)
            replaced = (rows for pk, at, rows in changes if at > use.at and pk > versions.get(subject_id, 0))
            policy = policy_from([PolicyRow(*row) for row in next(replaced, present)], book.plans, use.at)
            # A rename reaches overrides a moment before it reaches the record of the rules.
            overrides = [
                each._replace(name=past_names.get(each.name, each.name)) for each in policy.overrides
            ]
            return replace(policy, overrides=tuple(overrides))

        return Past(use.at, book, policy_of)


def _as_of(past: Past, use: PendingUsage) -> PendingUsage | None:
    """The entry with the counter, the terms and the plan of that time."""
    source, book = use.source, past.book
    assert source is not None
    payer = Subject(source.subject, source.resolver_plan)
    stored_name = next((rule.name for rule in book.stored.rules if book.key_of(rule) == use.limit_key), "")
    caller, name = NamedCaller(Subject(use.subject or payer.id), payer), stored_name or source.limit_name
    evaluation = evaluate_everywhere(caller, name, with_plans=source.with_plans, past=past)
    use, own = use._replace(plan=evaluation.plan().slug or ""), evaluation.customer_terms
    limits = evaluation.limit_set.limits if source.limit_name else ()
    if quotas := [each for each in limits if each.terms and not each.rule.shadow]:
        limit = next((each for each in quotas if each.counter == use.counter), quotas[0])
        limit = bind(limit, own, past.at) if own else limit
        return use._replace(counter=limit.counter, terms=limit.terms or use.terms, own=limit.own)
    if source.limit_name and stored_name:
        return None
    if source.is_stored:  # it had been deleted or turned off
        return _lifted(use)
    # What is left is a limit in code that only a request can find. It keeps its amount.
    terms, day = use.terms, own.billing_day if own else FIRST_OF_MONTH
    if source.follows_billing_day:
        start, end = period_at(past.at, MONTH * 1000, timezone.get_default_timezone(), day)
        terms = terms._replace(period_start=start, period_end=end, is_anchored=day.time is not None)
    made, ended = own.grants.get(use.limit_key, NO_GRANTS) if own else NO_GRANTS
    return use._replace(terms=terms._replace(grants=made, ended_grants=ended))


def _lifted(use: PendingUsage) -> PendingUsage:
    """Its use is in history, and costs nothing."""
    terms = use.terms._replace(amount=MAX_VALUE, is_soft=False, max_overage=None, is_lifted=True)
    return use._replace(terms=terms)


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
