"""Finding when each plan's quotas differed from what they would have been without the mistakes.

A mistake is a revision that has been taken back with a correction of the bill. This module replays the
revisions from the first mistake on, and keeps two versions of the rules: the actual ones, and the right ones.
In the right ones, a field that a mistake changed keeps its old value, until the mistake is taken back or
somebody sets that field again on purpose.

It would be simpler for each undo to store what was wrong, what is right and for how long, and never look at
earlier mistakes. That gives wrong bills in these cases:

- Two mistakes overlap. One lowers the rate, the next turns off `per_seat`, and the earlier one is undone
  first. Usage was recorded under both at once, so its right quota depends on all the mistakes together.

- A correction is undone, and then made again. That must withdraw a correction of past usage, whereas a new
  one would cover only the time since the undo.

- The same wrong quota is set twice, or is put right by hand and corrected later. Only the revisions in
  between say when each mistake ended, and by the time of the undo the rules may no longer differ.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from django.utils.translation import gettext

from ..core.errors import RuleError
from ..limiter.rule import Rule
from ..models import Limit, Plan, Revision, RuleChange, UsageCorrection
from ..models.base import primary
from ..rules.cache import MAX_AGE, MAX_DELAY
from ..rules.impact import Snapshot
from ..rules.impact.snapshot import snapshot_of
from ..rules.revisions.states import (
    RowKey,
    State,
    defaults_of,
    differing_fields,
    differing_rows,
    put,
    recorded_state,
)
from .corrections import Quota

_WHOLE_ROW = ""  # in the place of a field's name, for a row that was added or deleted


LAG = MAX_AGE + MAX_DELAY  # the longest that a worker goes on with rules that have changed

Key = tuple[str, str]  # a counter, and a plan's slug
Quotas = dict[Key, tuple[Quota, Quota]]  # the one that applied, and the right one
_NO_QUOTAS = Quota(), Quota()


class Difference(NamedTuple):
    """One field, or one whole row, in which the actual rules differ from the right ones."""

    value: Any  # what the field should have held; for a whole row, its values, or None for no row
    until: int  # the number of the revision that took the mistake back


Differences = dict[tuple[RowKey, str], Difference]


class Interval(NamedTuple):
    """The time from one revision to the next.

    Its states are valid only until the next interval is yielded.
    """

    revision: Revision
    earliest: int  # the interval began after this, which is the previous revision's time
    edits_limits: bool
    actual: State
    right: State
    last_taken_back_by: int  # the latest revision that has made the two differ; 0 if they do not


def _intervals(draft: Revision, own_changes: Sequence[RuleChange]) -> Iterator[Interval]:
    """Yields an interval for each revision from the first mistake up to the draft, which is being made."""
    mistakes = _mistakes([draft, *primary(Revision).filter(corrects_usage=True).order_by("-pk")])
    first = min(mistakes, default=draft.number)
    revisions = [*primary(Revision).filter(pk__gte=first - 1).defer("impact").order_by("pk"), draft]
    actual, changes = recorded_state(), {draft.number: list(own_changes)}
    for change in primary(RuleChange).filter(revision__gte=first).order_by("-pk"):
        changes.setdefault(change.revision_id, []).append(change)
        put(actual, (change.kind, change.row_id), change.before)

    gone_back_to = {_goes_back_to(each) for each in revisions}
    kept: dict[int | None, Differences] = {}
    differences: Differences = {}
    earliest = 0
    for revision in revisions:
        own = changes.get(revision.number, [])
        for change in own:
            put(actual, (change.kind, change.row_id), change.after)
            _update_differences(
                differences, change, mistakes.get(revision.number), kept.get(_goes_back_to(revision), {})
            )
        differences = {place: each for place, each in differences.items() if each.until > revision.number}
        if revision.number in gone_back_to:
            kept[revision.number] = dict(differences)
        if revision.number >= first:
            latest = max((each.until for each in differences.values()), default=0)
            edits_limits = any(change.kind in ("plans", "limits") for change in own)
            yield Interval(
                revision, earliest, edits_limits, actual, _right_state(actual, differences), latest
            )
        earliest = revision.at


def _mistakes(newest_first: Sequence[Revision]) -> dict[int, int]:
    """Maps each mistake's number to the revision that took it back. An undone correction does not count."""
    found: dict[int, int] = {}
    undone = set()
    for each in newest_first:
        if each.number not in undone:
            undone.add(each.undoes)
            numbers = [each.undoes] if each.undoes else range((each.restores or 0) + 1, each.number)
            found = dict.fromkeys(numbers, each.number) | found
    return found


def _goes_back_to(revision: Revision) -> int | None:
    return revision.undoes - 1 if revision.undoes else revision.restores


def _update_differences(
    differences: Differences, change: RuleChange, until: int | None, earlier: Differences
) -> None:
    """Updates the differences for one changed row.

    `until` is set if the change is a mistake, which adds differences. Any other edit of a field is taken to
    be on purpose, and ends its difference. An undo that is not itself a mistake restores the `earlier`
    differences, which are those of the revision that it goes back to.
    """
    key, before, after = (change.kind, change.row_id), change.before, change.after
    old_values = (
        {name: before[name] for name in differing_fields(before, after)} if before and after else None
    )
    for name, value in ({_WHOLE_ROW: before} if old_values is None else old_values).items():
        if until:
            first = differences.get((key, name), Difference(value, until))
            differences[key, name] = Difference(first.value, max(first.until, until))
        elif (key, name) in earlier:
            differences[key, name] = earlier[key, name]
        else:
            differences.pop((key, name), None)


def _right_state(actual: State, differences: Differences) -> State:
    """Returns the rules as they should have been.

    Rows that were deleted by mistake come first, so that a row which has since taken their place wins.
    """
    rows = {key: each.value for (key, name), each in differences.items() if name == _WHOLE_ROW}
    rows |= {key: values for key, values in actual.items() if key not in rows}
    state = {key: defaults_of(key[0]) | values for key, values in rows.items() if values is not None}
    for (key, name), each in differences.items():
        if name != _WHOLE_ROW and key in state:
            state[key][name] = each.value
    return state


class WrongQuotas:
    """Works out all the corrections that the revisions call for, including the draft."""

    def __init__(self, draft: Revision, own_changes: Sequence[RuleChange]) -> None:
        self.corrections: list[UsageCorrection] = []  # not yet saved
        self.just_ended: list[UsageCorrection] = []  # by the latest edit, which workers may not have had yet
        self.notes: dict[str, None] = {}  # sentences on what the draft cannot correct, as an ordered set
        self._running: dict[Key, UsageCorrection] = {}
        last: object = None
        earlier: Quotas = {}
        for interval in _intervals(draft, own_changes):
            if interval.edits_limits:  # this edit may set the same terms on purpose
                for each in self.just_ended:
                    each.until = min(each.until, interval.revision.at)
                self.just_ended = []
            states = _differing_quotas(interval.actual, interval.right)
            if (states, interval.last_taken_back_by) != last:
                last, notes = (states, interval.last_taken_back_by), dict[str, None]()
                quotas = self._compare(snapshot_of(states[0]), snapshot_of(states[1]), notes)
                self.notes |= notes if interval.last_taken_back_by == draft.number else {}
                self._start_and_end(earlier, quotas, interval)
                earlier = quotas

    def _start_and_end(self, earlier: Quotas, quotas: Quotas, interval: Interval) -> None:
        """Starts and ends corrections where the quotas differ from those of the interval before.

        A revision's time is not exact, so a correction reaches past it, unless the same quota goes on
        applying.
        """
        at = interval.revision.at
        for key in sorted(earlier.keys() | quotas.keys()):
            (applied, right), before = quotas.get(key, _NO_QUOTAS), earlier.get(key, _NO_QUOTAS)
            if (applied, right) == before:
                continue
            goes_on = key in earlier and key in quotas and applied == before[0]
            if ended := self._running.pop(key, None):
                ended.until = at - 1 if goes_on else at + LAG
                self.just_ended += [] if goes_on else [ended]
            if applied != right:
                found = UsageCorrection(counter=key[0], plan=key[1], wrong=applied, right=right)
                found.since, self._running[key] = at if goes_on else interval.earliest, found
                self.corrections.append(found)

    @staticmethod
    def _compare(actual: Snapshot, wanted: Snapshot, notes: dict[str, None]) -> Quotas:
        """Pairs each plan's actual quotas with the right ones, and notes what cannot be corrected."""
        defaults = {
            getattr(each.plan("default_for", "authenticated"), "pk", None) for each in (actual, wanted)
        }
        if len(defaults) > 1:
            notes[gettext("Use under another default plan is not corrected.")] = None
        costs = [
            {each.pk: each.cost for each in rules.endpoints if each.cost != 1} for rules in (actual, wanted)
        ]
        found: Quotas = {}
        for plan in (*actual.plans, None):
            same = plan and wanted.plan("pk", plan.pk)
            was, right = _quotas(actual, plan), _quotas(wanted, same)
            for name in sorted(was.keys() | right.keys()) if same or not plan else ():
                old, new = was.get(name), right.get(name)
                if old and new and (old.counter, old.per.text) != (new.counter, new.per.text):
                    text = gettext(
                        "Use of “%(name)s” that was counted by another period or key is not corrected."
                    )
                    notes[text % {"name": new.name}] = None
                elif rule := old or new:
                    found[rule.counter, plan.slug if plan else ""] = _quota(old), _quota(new)
                if old and new and _counting(old, costs[0]) != _counting(new, costs[1]):
                    text = gettext(
                        "Which requests counted towards “%(name)s”, and for how much, cannot be corrected. "
                        "Grant credits to make up for that."
                    )
                    notes[text % {"name": new.name}] = None
        return found


def _differing_quotas(*states: State) -> tuple[State, ...]:
    """Returns the states with only the quotas that can differ, so that edits to other limits cost little."""
    keys = differing_rows(*states)
    names = {state[key]["name"] for state in states for key in keys if key[0] == "limits" and key in state}
    affects_all = any(key[0] in ("plans", "endpoints") for key in keys)

    def reduced(state: State) -> State:
        limits = {key: each for key, each in state.items() if key[0] == "limits" and each["mode"] != "off"}
        quotas = {each["name"] for each in limits.values() if _is_quota(each["rate"], each["algorithm"])}
        wanted = quotas if affects_all else quotas & names
        kept = {key: each for key, each in state.items() if key[0] in ("plans", "endpoints")}
        return kept | {key: each for key, each in limits.items() if each["name"] in wanted}

    return tuple(map(reduced, states))


@lru_cache(maxsize=1024)
def _is_quota(rate: str, algorithm: str) -> bool:
    try:
        return Limit(rate=rate, algorithm=algorithm).is_quota
    except RuleError:
        return False


def _quotas(snapshot: Snapshot, plan: Plan | None) -> dict[str, Rule]:
    """Returns the plan's quotas by limit key, which outlives a rename."""
    rules = snapshot.enforced(plan, anonymous=bool(plan and plan.default_for == "anonymous")).values()
    return {rule.counter_name or rule.name: rule for rule in rules if rule.algorithm == "quota"}


def _quota(rule: Rule | None) -> Quota:
    return (
        Quota(rule.spec.amount, rule.per_seat, rule.soft, rule.max_overage) if rule and rule.spec else Quota()
    )


def _counting(rule: Rule, costs: object) -> object:
    """Returns everything that decides how much usage is recorded, for comparing two rules."""
    return rule.endpoint_form, rule.counts, rule.refund_on, rule.counts == "cost" and costs
