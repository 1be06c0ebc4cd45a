"""Giving use the terms that held at its time, where its request went by older ones or could read none.

An entry says which edit of the rules, and of its customer's rows, the request had seen. The database knows of
every edit and what it replaced. So a notice that never reached a worker changes no bill.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from django.utils import timezone

from ..core.algorithms import MAX_VALUE
from ..core.periods import period_at
from ..core.rates import MONTH
from ..core.subjects import Subject
from ..core.terms import NO_GRANTS
from ..db.rows import in_batches
from ..identity.caller import NamedCaller
from ..limiter.evaluation import Past
from ..models import Revision, RuleChange, TermsChange
from ..models.base import primary
from ..rules.cache import RULES, rule_cache
from ..rules.everywhere import evaluate_everywhere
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
        revisions = list(recent.values_list("pk", "at", "corrects_usage"))
        self._times = [0, *(at for _, at, _ in revisions), MAX_VALUE]
        self._numbers = [0, *(number for number, _, _ in revisions)]
        self._corrected_at = max((at for _, at, corrects in revisions if corrects), default=0)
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
        is_stale = bool(is_unread or list(self._missed_by(entry)))
        if is_stale and not (entry := self._with_true_terms(entry)):  # type: ignore[assignment]
            return None
        if is_unread or (entry.counter, entry.terms[:2]) != (use.entry.counter, use.entry.terms[:2]):
            counts_from = 0  # the store's answer was about another counter
        between_edits = range(self._times[place - 1], self._times[place])
        return Use(entry, counts_from, amount, between_edits, is_stale, entry.at <= self._corrected_at)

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
        found = self._as_of(entry.at, entry)
        is_unsure = entry.until > entry.at + 1000 and found != self._as_of(entry.until - 1, entry)
        if found and (is_unsure or entry.terms.is_lifted):
            terms = found.terms._replace(amount=MAX_VALUE, is_soft=False, max_overage=None, is_lifted=True)
            return found._replace(terms=terms)
        return found

    def _as_of(self, moment: int, entry: Entry) -> Entry | None:
        source, versions = entry.source, entry.versions()
        assert source is not None
        # A request may have seen an edit that has a later time, since clocks differ.
        number = max(self._numbers[bisect_right(self._times, entry.at) - 1], versions[RULES])
        book, past_names = self._rules_before(
            min((each for each in self._numbers if each > number), default=0)
        )

        def policy_of(book: Rulebook, subject_id: str) -> SubjectPolicy:
            present, changes = self._rows_of(subject_id)
            later = (rows for pk, at, rows in changes if at > entry.at and pk > versions.get(subject_id, 0))
            policy = policy_from([PolicyRow(*row) for row in next(later, present)], book.plans, moment)
            # A rename reaches overrides a moment before it reaches the record of the rules.
            overrides = [
                each._replace(name=past_names.get(each.name, each.name)) for each in policy.overrides
            ]
            return replace(policy, overrides=tuple(overrides))

        payer = Subject(source.subject, source.resolver_plan)
        name = next((rule.name for rule in book.stored.rules if book.key_of(rule) == entry.limit_key), "")
        caller, past = NamedCaller(Subject(entry.subject or payer.id), payer), Past(moment, book, policy_of)
        evaluation = evaluate_everywhere(
            caller, name or source.limit_name, with_plans=source.with_plans, past=past
        )
        entry, policy = entry._replace(plan=evaluation.plan().slug or ""), policy_of(book, payer.id)
        wanted = [each for each in evaluation.limit_set.limits if each.terms and each.rule.is_replaceable]
        quotas = [each.limit for each in evaluation.checks(wanted if source.limit_name else ())]
        if quotas := sorted((each for each in quotas if not each.rule.shadow), key=partial(_differs, entry)):
            return entry._replace(counter=quotas[0].counter, terms=quotas[0].terms, **quotas[0].own._asdict())  # type: ignore[arg-type]
        if source.limit_name and (name or source.is_stored):
            return None
        # What is left is a limit in code that only a request can find. It keeps its amount.
        terms, own = entry.terms, policy.terms_at(moment)
        if source.follows_billing_day:
            start, end = period_at(moment, MONTH * 1000, timezone.get_default_timezone(), policy.billing_day)
            terms = terms._replace(
                period_start=start, period_end=end, is_anchored=policy.billing_day.time is not None
            )
        made, ended = own.grants.get(entry.limit_key, NO_GRANTS) if own and entry.subject else NO_GRANTS
        return entry._replace(terms=terms._replace(grants=made, ended_grants=ended))


def _differs(entry: Entry, limit: Any) -> bool:
    return bool(limit.counter != entry.counter)


def _rules_before(revision: int) -> tuple[Rulebook, dict[str, str]]:
    """The rules before that revision, or with 0 the present ones. And each present name's name then."""
    present = stored_state()
    state = dict(present)
    for change in primary(RuleChange).filter(revision__gte=revision or MAX_VALUE).order_by("-pk"):
        put(state, (change.kind, change.row_id), change.before)
    names = {present[key]["name"]: state[key]["name"] for key in present.keys() & state if key[0] == "limits"}
    return snapshot_of(state).book, names


def _rows_of(subject_id: str) -> tuple[list[Any], list[Any]]:
    """The subject's rows, and the changes in order. Those are read last, so that they lack none."""
    changes = primary(TermsChange).filter(subject=subject_id, before__isnull=False).order_by("pk")
    return read_policy_rows(subject_id), list(changes.values_list("pk", "at", "before"))
