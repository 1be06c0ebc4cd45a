"""Giving pending usage the terms that held at its time, if its request had stale or unknown terms.

A worker caches the rules and each customer's rows, so a request may miss an edit. While the database is
down, it may not know the terms at all. Each PendingUsage says which edits its request had seen, and the
database knows every edit and what it replaced. So the terms can be put right before the usage is written,
and a worker's stale cache changes no bill.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from django.utils import timezone

from ...billing.bill import LONGEST_DAY
from ...core.algorithms import MAX_VALUE
from ...core.bounded import in_batches
from ...core.periods import FIRST_OF_MONTH, period_at
from ...core.rates import MONTH, YEAR
from ...core.subjects import Subject
from ...core.terms import NO_GRANTS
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
    """The edits that some pending usage may have missed: all those since a day before the earliest usage."""

    def __init__(self, usages: Sequence[PendingUsage]) -> None:
        since = min(usage.at for usage in usages) - LONGEST_DAY
        recent = primary(Revision).filter(at__gte=since).order_by("at", "pk")
        self._revisions = list(recent.values_list("pk", "at", "source", "corrects_usage", named=True))
        self._times = [0, *(each.at for each in self._revisions), MAX_VALUE]
        self._numbers = [0, *(each.pk for each in self._revisions)]
        self._corrected_at = max((each.at for each in self._revisions if each.corrects_usage), default=0)
        self._changes: dict[str, list[tuple[int, int]]] = {}  # by subject, each as its pk and its time
        for some in in_batches({each for usage in usages for each in usage.versions()} - {RULES}):
            changes = primary(TermsChange).filter(subject__in=some, at__gte=since)
            for subject_id, pk, at in changes.values_list("subject", "pk", "at"):
                self._changes.setdefault(subject_id, []).append((pk, at))
        self._rules_before, self._rows_of = cache(_rules_before), cache(_rows_of)

    def applied_to(self, usage: PendingUsage) -> PendingUsage | None:
        """Returns the usage under the terms of its time, or None if its limit was not a quota then."""
        place, has_unknown_terms = (
            bisect_right(self._times, usage.at),
            usage.source and not usage.source.versions,
        )
        checked = self._with_true_terms(usage) if has_unknown_terms or list(self._missed_by(usage)) else usage
        if checked is None:
            return None
        # If the store was asked about another counter or period, its answer says nothing of this one.
        has_moved = has_unknown_terms or (checked.counter, checked.terms[:2]) != (
            usage.counter,
            usage.terms[:2],
        )
        return checked._replace(
            last_reset_at=0 if has_moved else usage.last_reset_at,
            between_edits=range(self._times[place - 1], self._times[place]),
            was_stale=bool(has_unknown_terms) or checked != usage,
            may_be_corrected=usage.at <= self._corrected_at,
        )

    def _missed_by(self, usage: PendingUsage) -> Iterator[str]:
        """Yields each subject, or RULES, that had an edit which the usage's request did not see.

        It also drops this worker's cached copy of each, if that is as stale.
        """
        for topic, version in usage.versions().items():
            if topic == RULES:
                latest = self._numbers[bisect_left(self._times, usage.at) - 1]
            else:
                latest = max([pk for pk, at in self._changes.get(topic, ()) if at < usage.at], default=0)
            if latest > version:
                rule_cache.drop_if_older(topic, latest)
                yield topic

    def _with_true_terms(self, usage: PendingUsage) -> PendingUsage | None:
        """Looks up the terms of the usage's time.

        A PendingUsage normally covers one second. In a long outage it covers more, and a period or a plan
        may end within it. Nothing then says how much came before the change, so all of it is free: nobody
        is billed on a guess.
        """
        past = self._past_of(usage)
        found = _as_of(past, usage)
        is_long = usage.until > usage.at + 1000
        is_unsure = is_long and found != _as_of(past._replace(at=usage.until - 1), usage)
        return _without_charge(found) if found and (is_unsure or usage.terms.is_lifted) else found

    def _past_of(self, usage: PendingUsage) -> Past:
        """The rules and policies as of the usage's time, plus any later edit that its request saw."""
        versions = usage.versions()
        later = [each for each in self._revisions if each.at > usage.at and each.pk > versions[RULES]]
        # An edit that was only found in the database was made at some earlier time, so it is not undone.
        undone = [each.pk for each in later if each.source != Revision.Source.FOUND]
        book, past_names = self._rules_before(min(undone, default=0))

        def policy_of(book: Rulebook, subject_id: str) -> SubjectPolicy:
            present, changes = self._rows_of(subject_id)
            replaced = (
                rows for pk, at, rows in changes if at > usage.at and pk > versions.get(subject_id, 0)
            )
            policy = policy_from([PolicyRow(*row) for row in next(replaced, present)], book.plans, usage.at)
            # A rename reaches overrides a moment before it reaches the record of the rules.
            overrides = [
                each._replace(name=past_names.get(each.name, each.name)) for each in policy.overrides
            ]
            return replace(policy, overrides=tuple(overrides))

        return Past(usage.at, book, policy_of)


def _as_of(past: Past, usage: PendingUsage) -> PendingUsage | None:
    """Evaluates the limit again in `past`, and gives the usage the resulting counter, terms and plan."""
    source, book = usage.source, past.book
    assert source is not None
    payer = Subject(source.subject, source.resolver_plan)
    stored_name = next((rule.name for rule in book.stored.rules if book.key_of(rule) == usage.limit_key), "")
    caller, name = NamedCaller(Subject(usage.subject or payer.id), payer), stored_name or source.limit_name
    evaluation = evaluate_everywhere(caller, name, with_plans=source.with_plans, past=past)
    usage, own = usage._replace(plan=evaluation.plan().slug or ""), evaluation.customer_terms
    limits = evaluation.limit_set.limits if source.limit_name else ()
    if quotas := [each for each in limits if each.terms and not each.rule.shadow]:
        limit = next((each for each in quotas if each.counter == usage.counter), quotas[0])
        limit = bind(limit, own, past.at) if own else limit
        return usage._replace(counter=limit.counter, terms=limit.terms or usage.terms, own=limit.own)
    if source.limit_name and stored_name:
        return None
    if source.is_stored:  # the limit had been deleted or turned off
        return _without_charge(usage)
    # What is left is a limit in code that only a request can find. It keeps its amount.
    terms, day = usage.terms, own.billing_day if own else FIRST_OF_MONTH
    if source.follows_billing_day:
        window = (MONTH if terms.is_monthly else YEAR) * 1000
        start, end = period_at(past.at, window, timezone.get_default_timezone(), day)
        terms = terms._replace(period_start=start, period_end=end, is_anchored=day.time is not None)
    made, ended = own.grants.get(usage.limit_key, NO_GRANTS) if own else NO_GRANTS
    return usage._replace(terms=terms._replace(grants=made, ended_grants=ended))


def _without_charge(usage: PendingUsage) -> PendingUsage:
    """Gives the usage unlimited terms, so that it shows in history and costs nothing."""
    terms = usage.terms._replace(amount=MAX_VALUE, is_soft=False, max_overage=None, is_lifted=True)
    return usage._replace(terms=terms)


def _rules_before(revision: int) -> tuple[Rulebook, dict[str, str]]:
    """The rulebook before that revision (with 0, the present one), and the limits' names then by name now."""
    present = stored_state()
    state = dict(present)
    for change in primary(RuleChange).filter(revision__gte=revision or MAX_VALUE).order_by("-pk"):
        put(state, (change.kind, change.row_id), change.before)
    names = {present[key]["name"]: state[key]["name"] for key in present.keys() & state if key[0] == "limits"}
    snapshot = snapshot_of(state)
    # The present keys are right for a name that has not changed, even if its row was made without save().
    former = {limit.name: limit.key for limit in snapshot.limits if names.get(limit.name) != limit.name}
    snapshot.book.keys = keys_by_name(NamesByKey()) | former
    return snapshot.book, names


def _rows_of(subject_id: str) -> tuple[list[Any], list[Any]]:
    """The subject's present policy rows, and the changes to them in order.

    The changes are read last, so that they include every edit that the rows show.
    """
    changes = primary(TermsChange).filter(subject=subject_id, before__isnull=False).order_by("pk")
    return read_policy_rows(subject_id), list(changes.values_list("pk", "at", "before"))
