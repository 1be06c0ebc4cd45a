"""put_back(): undoing a change to the rules, with the corrections of the bill that it calls for."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from django.db import transaction
from django.utils.translation import gettext, ngettext

from ..core import clock, environment
from ..core.algorithms import MAX_VALUE
from ..core.errors import RuleError
from ..db.queries import app_alias
from ..identity.subjects import labels_of
from ..limiter.rule import Rule
from ..models import Endpoint, Limit, Plan, Revision, UsageAccount, UsageCorrection
from ..models.base import primary
from ..models.describing import describe_number
from ..rules.cache import MAX_AGE, MAX_DELAY
from ..rules.impact import Change, Snapshot
from ..rules.revisions.recording import current_draft
from ..rules.revisions.reversal import Reversal
from ..rules.revisions.states import CannotPutBack, State, as_attributes, changes_between, stored_state
from ..rules.revisions.wording import describe_change
from .accounts import Account
from .corrections import Quota, correct_stored_lines, corrected, in_batches, lines_under
from .history import journals_of, on_its_way
from .reading import read_accounts

LAG = MAX_AGE + MAX_DELAY  # the longest that a worker goes on with rules that have changed
_PARTS = ("overage", "credits", "owed")

Key = tuple[str, str]  # a counter, and a plan's slug
Quotas = dict[Key, tuple[Quota, Quota]]  # the one that applied, and the right one
_NO_QUOTAS = Quota(), Quota()


def put_back(number: int, *, is_undo: bool, corrects_usage: bool) -> list[Change]:
    """Undoes that revision, or else all later ones. Call it inside revising(). Returns what it has done."""
    reversal, draft, before = Reversal(number, is_undo=is_undo), current_draft(), stored_state()
    left_alone = reversal.apply(draft)
    done = [Change(describe_change(change)) for change in changes_between(before, stored_state())]
    of_bill = _correct_usage(reversal, draft) if corrects_usage else []
    if not (done or draft.corrects_usage):
        if reasons := [*left_alone, *(change.text for change in of_bill if change.is_risky)]:
            raise CannotPutBack(" ".join(reasons))
        return []
    draft.impact += [change.text for change in of_bill]
    return [*done, *(Change(text, is_risky=True) for text in left_alone), *of_bill]


def _correct_usage(reversal: Reversal, draft: Revision) -> list[Change]:
    """Stored lines change when the transaction commits."""
    notes: dict[str, None] = {}
    corrections = _corrections(reversal, notes)
    effects = list(_effects(corrections)) if corrections else []
    if corrections:
        latest = clock.now() + LAG
        for correction in corrections:
            correction.until = min(correction.until, latest)
        primary(UsageCorrection).bulk_create(corrections, 400)
        draft.corrects_usage = True
        job = partial(correct_stored_lines, corrections)
        environment.current.after_commit(job, partial(transaction.on_commit, using=app_alias()))
    return [*_report(effects), *(Change(note, is_risky=True) for note in notes)]


def _corrections(reversal: Reversal, notes: dict[str, None]) -> list[UsageCorrection]:
    """Each reaches past its revisions' times, which are not exact, unless its terms were right there."""
    found: list[UsageCorrection] = []
    running: dict[Key, UsageCorrection] = {}
    last_states: object = None
    earlier: Quotas = {}
    for stretch in reversal.stretches():
        states = _only_quotas(stretch.actual), _only_quotas(stretch.wanted)
        if states == last_states:
            continue
        last_states, quotas = states, _quotas_by_key(_snapshot(states[0]), _snapshot(states[1]), notes)
        for key in sorted(earlier.keys() | quotas.keys()):
            if (pair := quotas.get(key, _NO_QUOTAS)) == (before := earlier.get(key, _NO_QUOTAS)):
                continue
            has_same_terms = pair[0] == before[0] and bool(earlier)
            if ended := running.pop(key, None):
                ended.until = stretch.at - 1 if has_same_terms else stretch.at + LAG
            if pair[0] != pair[1]:
                since = stretch.at if has_same_terms else stretch.earliest
                running[key] = UsageCorrection(
                    counter=key[0], plan=key[1], wrong=pair[0], right=pair[1], since=since, until=MAX_VALUE
                )
                found.append(running[key])
        earlier = quotas
    return found


def _only_quotas(state: State) -> State:
    """Most edits are to other limits, and then nothing need be worked out again."""
    limits = {key: each for key, each in state.items() if key[0] == "limits" and each["mode"] != "off"}
    names = {each["name"] for each in limits.values() if _is_quota(each["rate"], each["algorithm"])}
    kept = {key: each for key, each in state.items() if key[0] in ("plans", "endpoints")}
    return kept | {key: each for key, each in limits.items() if each["name"] in names}


@lru_cache(maxsize=1024)
def _is_quota(rate: str, algorithm: str) -> bool:
    try:
        return Limit(rate=rate, algorithm=algorithm).is_quota
    except RuleError:
        return False


def _snapshot(state: State) -> Snapshot:
    def rows(kind: str, model: Any) -> dict[int | None, Any]:
        return {pk: model(pk=pk, **as_attributes(each)) for (of, pk), each in state.items() if of == kind}

    plans, endpoints, limits = rows("plans", Plan), rows("endpoints", Endpoint), []
    for limit in rows("limits", Limit).values():
        if limit.endpoint_id in endpoints and limit.plan_id in (None, *plans):
            limit.endpoint, limit.plan = endpoints[limit.endpoint_id], plans.get(limit.plan_id)
            limits.append(limit)
    return Snapshot([*plans.values()], [*endpoints.values()], limits)


def _quotas_by_key(actual: Snapshot, wanted: Snapshot, notes: dict[str, None]) -> Quotas:
    defaults = [getattr(each.plan("default_for", "authenticated"), "pk", None) for each in (actual, wanted)]
    if defaults[0] != defaults[1]:
        notes[gettext("Use under another default plan is not corrected, as it is billed by that plan.")] = (
            None
        )
    found: Quotas = {}
    for plan in (*actual.plans, None):
        same = plan and wanted.plan("pk", plan.pk)
        if plan and not same:
            continue
        was, right = _quotas(actual, plan), _quotas(wanted, same)
        for name in sorted(was.keys() | right.keys()):
            old, new = was.get(name), right.get(name)
            if old and new and (old.counter, old.per.text) != (new.counter, new.per.text):
                text = gettext(
                    "Use of “%(name)s” that was counted by another period or key is not corrected."
                )
                notes[text % {"name": new.name}] = None
            elif rule := old or new:
                found[rule.counter, plan.slug if plan else ""] = _quota(old), _quota(new)
    return found


def _quotas(snapshot: Snapshot, plan: Plan | None) -> dict[str, Rule]:
    """By the name of their counters, which outlives a rename."""
    rules = snapshot.enforced(plan, anonymous=bool(plan and plan.default_for == "anonymous")).values()
    return {rule.counter_name or rule.name: rule for rule in rules if rule.algorithm == "quota"}


def _quota(rule: Rule | None) -> Quota:
    return (
        Quota(rule.spec.amount, rule.per_seat, rule.soft, rule.max_overage) if rule and rule.spec else Quota()
    )


def _effects(corrections: list[UsageCorrection]) -> Iterator[tuple[str, str, Counter[str], Counter[str]]]:
    """Each subject and quota whose bill changes, with its sums before and after."""
    unwritten, since = on_its_way(None)[0], min(each.since for each in corrections)
    stored = lines_under(corrections).values_list("account__subject", flat=True).distinct()
    for subjects in in_batches(sorted({*stored, *unwritten} - {""})):
        rows, journals = primary(UsageAccount).filter(subject__in=subjects), journals_of(subjects, unwritten)
        _, accounts = read_accounts(
            rows, lambda account: since, journals, lambda found: [*found.by_key.values()]
        )
        for account in accounts:
            before = _sums(account, since)
            account.lines = [
                line._replace(terms=line.terms._replace(**corrected(line, corrections)))
                for line in account.lines
            ]
            if (after := _sums(account, since)) != before:
                yield account.subject, account.name, before, after


def _sums(account: Account, since: int) -> Counter[str]:
    """Over the periods that a correction can reach."""
    splits = [split for split in account.bill().splits if split.line.terms.period_end > since]
    return Counter({part: sum(getattr(split, part) for split in splits) for part in _PARTS})


def _report(effects: list[tuple[str, str, Counter[str], Counter[str]]]) -> list[Change]:
    """A total for each quota, with its customers from the largest change down."""
    if not effects:
        return [Change(gettext("Correcting the use so far changes nobody's bill."))]
    labels, report = labels_of([subject for subject, *_ in effects]), []
    for name in sorted({name for _, name, *_ in effects}):
        own = [(subject, before, after) for subject, of, before, after in effects if of == name]
        own.sort(key=lambda each: -sum(abs(each[2][part] - each[1][part]) for part in _PARTS))
        totals = [sum(side, Counter[str]()) for side in zip(*(each[1:] for each in own), strict=True)]
        text = ngettext(
            "The bill for “%(name)s” changes for %(count)d customer: %(figures)s.",
            "The bill for “%(name)s” changes for %(count)d customers: %(figures)s.",
            len(own),
        ) % {"name": name, "count": len(own), "figures": _figures(*totals)}
        customers = tuple(
            (each, labels.get(each, ""), _figures(before, after)) for each, before, after in own
        )
        report.append(Change(text, is_risky=True, about=f"bill {name}", customers=customers))
    adjusted = gettext("A statement that is closed stays as it is, and the next one gets the adjustment.")
    return [*report, Change(adjusted)]


def _figures(before: Counter[str], after: Counter[str]) -> str:
    titles = gettext("overage"), gettext("credits spent"), gettext("owed")
    return ", ".join(
        f"{title} {describe_number(before[part])} → {describe_number(after[part])}"
        for title, part in zip(titles, _PARTS, strict=True)
        if before[part] or after[part]
    )
