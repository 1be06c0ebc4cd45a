"""Finding when each plan's quotas differed from what they would have been without the mistakes.

The rules as they were at each time, and as they would have been without the mistakes.

A mistake is a revision that has been taken back with a correction of the bill. What it changed counts as
unchanged, until it was taken back or somebody set that field again on purpose.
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


class Right(NamedTuple):
    value: Any  # that a field would have had; for a whole row its values, or None
    until: int  # the number of the revision that took the mistake back


Differences = dict[tuple[RowKey, str], Right]


class Stretch(NamedTuple):
    """A time in which the rules stayed the same. Its states are good only until the next one is asked for."""

    revision: Revision
    earliest: int  # at which it can have begun, which is the time of the revision before
    edits_limits: bool
    actual: State
    right: State
    last_taken_back_by: int  # the latest revision that has made the two differ; 0 if they do not


def stretches(draft: Revision, own_changes: Sequence[RuleChange]) -> Iterator[Stretch]:
    """From the first mistake up to the draft, which is the revision that is being made."""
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
            _follow(differences, change, mistakes.get(revision.number), kept.get(_goes_back_to(revision), {}))
        differences = {place: each for place, each in differences.items() if each.until > revision.number}
        if revision.number in gone_back_to:
            kept[revision.number] = dict(differences)
        if revision.number >= first:
            latest = max((each.until for each in differences.values()), default=0)
            edits_limits = any(change.kind in ("plans", "limits") for change in own)
            yield Stretch(revision, earliest, edits_limits, actual, _right(actual, differences), latest)
        earliest = revision.at


def _mistakes(newest_first: Sequence[Revision]) -> dict[int, int]:
    """By its number, the revision that took each back. A correction that has been undone does not count."""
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


def _follow(differences: Differences, change: RuleChange, until: int | None, earlier: Differences) -> None:
    """`until` is set for a mistake. An undo that is none brings back the differences that were `earlier`."""
    key, before, after = (change.kind, change.row_id), change.before, change.after
    old_values = (
        {name: before[name] for name in differing_fields(before, after)} if before and after else None
    )
    for name, value in ({_WHOLE_ROW: before} if old_values is None else old_values).items():
        if until:
            first = differences.get((key, name), Right(value, until))
            differences[key, name] = Right(first.value, max(first.until, until))
        elif (key, name) in earlier:
            differences[key, name] = earlier[key, name]
        else:
            differences.pop((key, name), None)


def _right(actual: State, differences: Differences) -> State:
    """Rows that were deleted by mistake come first, so that one which has taken their place wins."""
    rows = {key: each.value for (key, name), each in differences.items() if name == _WHOLE_ROW}
    rows |= {key: values for key, values in actual.items() if key not in rows}
    state = {key: defaults_of(key[0]) | values for key, values in rows.items() if values is not None}
    for (key, name), each in differences.items():
        if name != _WHOLE_ROW and key in state:
            state[key][name] = each.value
    return state


LAG = MAX_AGE + MAX_DELAY  # the longest that a worker goes on with rules that have changed

Key = tuple[str, str]  # a counter, and a plan's slug
Quotas = dict[Key, tuple[Quota, Quota]]  # the one that applied, and the right one
_NO_QUOTAS = Quota(), Quota()


class WrongQuotas:
    """All the corrections that the revisions call for, the draft among them."""

    def __init__(self, draft: Revision, own_changes: Sequence[RuleChange]) -> None:
        self.corrections: list[UsageCorrection] = []  # unsaved
        self.just_ended: list[UsageCorrection] = []  # by the latest edit, which workers may not have had yet
        self.notes: dict[str, None] = {}  # of what the draft cannot correct
        self._running: dict[Key, UsageCorrection] = {}
        last: object = None
        earlier: Quotas = {}
        for stretch in stretches(draft, own_changes):
            if stretch.edits_limits:  # it may mean those very terms
                for each in self.just_ended:
                    each.until = min(each.until, stretch.revision.at)
                self.just_ended = []
            states = _differing_quotas(stretch.actual, stretch.right)
            if (states, stretch.last_taken_back_by) != last:
                last, notes = (states, stretch.last_taken_back_by), dict[str, None]()
                quotas = self._compare(snapshot_of(states[0]), snapshot_of(states[1]), notes)
                self.notes |= notes if stretch.last_taken_back_by == draft.number else {}
                self._turn(earlier, quotas, stretch)
                earlier = quotas

    def _turn(self, earlier: Quotas, quotas: Quotas, stretch: Stretch) -> None:
        """A revision's time is not exact, so a correction reaches past it, unless the same terms go on."""
        at = stretch.revision.at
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
                found.since, self._running[key] = at if goes_on else stretch.earliest, found
                self.corrections.append(found)

    @staticmethod
    def _compare(actual: Snapshot, wanted: Snapshot, notes: dict[str, None]) -> Quotas:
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
    """The states with only the limits that can matter. Most edits are to others, and then cost little."""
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
    """By the name of their counters, which outlives a rename."""
    rules = snapshot.enforced(plan, anonymous=bool(plan and plan.default_for == "anonymous")).values()
    return {rule.counter_name or rule.name: rule for rule in rules if rule.algorithm == "quota"}


def _quota(rule: Rule | None) -> Quota:
    return (
        Quota(rule.spec.amount, rule.per_seat, rule.soft, rule.max_overage) if rule and rule.spec else Quota()
    )


def _counting(rule: Rule, costs: object) -> object:
    """All that decides how much is recorded."""
    return rule.endpoint_form, rule.counts, rule.refund_on, rule.counts == "cost" and costs
