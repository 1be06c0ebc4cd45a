"""put_back(): undoing a change to the rules, with the corrections of the bill that it calls for."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from django.db.models import Min, Q
from django.utils.translation import gettext, ngettext

from ..core import clock
from ..core.bounded import BATCH_SIZE, in_batches
from ..db.queries import after_commit
from ..identity.users import labels_of
from ..models import Revision, RuleChange, UsageAccount, UsageCorrection, UsageLine
from ..models.base import primary
from ..models.describing import describe_number
from ..quotas.history import SUBJECTS_AT_ONCE, journals_of, unwritten_usage
from ..quotas.ledger.ledgers import UsageLedger
from ..quotas.ledger.reading import read_ledgers
from ..quotas.ledger.writing import bill_again_from
from ..rules.impact import Change
from ..rules.loading import read_version
from ..rules.names import NamesByKey
from ..rules.revisions.putting_back import restore, undo
from ..rules.revisions.states import CannotPutBack, changes_between, stored_state
from ..rules.revisions.tracking import current_draft
from ..rules.revisions.wording import describe_change
from .corrections import corrections_from
from .wrong_quotas import WrongQuotas

_PARTS = ("overage", "credits", "owed")

# A subject and a quota whose bill changes, with its sums before and after.
Effect = tuple[str, str, Counter[str], Counter[str]]


def put_back(number: int, *, is_undo: bool, corrects_usage: bool) -> list[Change]:
    """Undoes that revision, or with `is_undo=False` all later ones, and returns what has changed.

    Call it inside revising().
    """
    draft, before, left_alone = current_draft(), stored_state(), []
    if is_undo:
        draft.undoes, left_alone = number, undo(number)
    else:
        draft.restores = number
        restore(number)
    changes = changes_between(before, stored_state())
    done = [Change(describe_change(change)) for change in changes]
    bill_changes = _correct_usage(draft, changes) if corrects_usage else []
    if not (done or draft.corrects_usage):
        if reasons := [*left_alone, *(change.text for change in bill_changes if change.is_risky)]:
            raise CannotPutBack(" ".join(reasons))
        return []
    draft.impact += [change.text for change in bill_changes]
    return [*done, *(Change(text, is_risky=True) for text in left_alone), *bill_changes]


def _correct_usage(draft: Revision, changes: list[RuleChange]) -> list[Change]:
    """Works out all the corrections again, stores them, and reports the bills that change."""
    draft.number, draft.at = read_version() + 1, clock.now()
    found = WrongQuotas(draft, changes)
    before, after = (
        {_identity(each): each for each in some} for some in (corrections_from(0), found.corrections)
    )
    changed = [(before | after)[each] for each in before.keys() ^ after.keys()]
    effects = list(_effects(changed, found.corrections)) if changed else []
    draft.corrects_usage = bool(changed or changes)
    for subject, name, *sums in effects:
        draft.bills.setdefault(subject, []).append([name, *sums])
    if changed:
        for each in found.just_ended:  # the report may have taken a while
            each.until += clock.now() - draft.at if each.until > draft.at else 0
        primary(UsageCorrection).all().delete()
        primary(UsageCorrection).bulk_create(found.corrections, BATCH_SIZE)
        _reopen(changed)
        # Until this commits, another worker may close a period or make a checkpoint without the corrections.
        after_commit(partial(_reopen, changed))
    return [*_report(effects), *(Change(note, is_risky=True) for note in found.notes)]


def _identity(each: UsageCorrection) -> object:
    """Returns what tells two corrections apart. `until` is left out, as it moves when worked out again."""
    return each.counter, each.plan, each.since, *each.wrong, *each.right


def _lines_under(corrections: list[UsageCorrection]) -> Any:
    quotas = {(each.counter, each.plan) for each in corrections}
    any_of = Q(*(Q(counter=counter, plan=plan) for counter, plan in quotas), _connector=Q.OR)
    span = min(each.since for each in corrections), max(each.until for each in corrections)
    return primary(UsageLine).filter(any_of, at__range=span)


def _reopen(corrections: list[UsageCorrection]) -> None:
    """Makes the accounts that the corrections touch be billed again from the first period that they touch."""
    starts = _lines_under(corrections).values_list("account").annotate(Min("period_start"))
    for some in in_batches(starts.order_by("account__tag", "account__limit_key"), SUBJECTS_AT_ONCE):
        bill_again_from(min(start for _, start in some), [pk for pk, _ in some])


def _effects(changed: list[UsageCorrection], corrections: list[UsageCorrection]) -> Iterator[Effect]:
    """Yields each bill that would change if `corrections` replaced the stored ones."""
    unwritten, since = unwritten_usage(None)[0], min(each.since for each in changed)
    names = NamesByKey()
    stored = _lines_under(changed).values_list("account__subject", flat=True).distinct()
    for subjects in in_batches(sorted({*stored, *unwritten} - {""}), SUBJECTS_AT_ONCE):
        rows, journals = primary(UsageAccount).filter(subject__in=subjects), journals_of(subjects, unwritten)
        for ledger in read_ledgers(rows, lambda _: since, journals).values():
            before, ledger.corrections = _sums(ledger, since), corrections
            if (after := _sums(ledger, since)) != before:
                yield ledger.subject, names[ledger.limit_key], before, after


def _sums(ledger: UsageLedger, since: int) -> Counter[str]:
    """Adds up the bill over the periods that end after `since`, which are all that a correction can reach."""
    splits = [split for split in ledger.bill().splits if split.line.terms.period_end > since]
    return Counter({part: sum(getattr(split, part) for split in splits) for part in _PARTS})


def _report(effects: list[Effect]) -> list[Change]:
    """Returns a total for each quota, with its customers from the largest change down."""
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
        ) % {"name": name, "count": len(own), "figures": describe_figures(*totals)}
        customers = tuple(
            (each, labels.get(each, ""), describe_figures(before, after)) for each, before, after in own
        )
        report.append(Change(text, is_risky=True, about=f"bill {name}", customers=customers))
    adjusted = gettext("A statement that is closed stays as it is, and the next one gets the adjustment.")
    return [*report, Change(adjusted)]


def describe_figures(before: Mapping[str, int], after: Mapping[str, int]) -> str:
    titles = gettext("overage"), gettext("credits spent"), gettext("owed")
    return ", ".join(
        f"{title} {describe_number(before[part])} → {describe_number(after[part])}"
        for title, part in zip(titles, _PARTS, strict=True)
        if before[part] or after[part]
    )
