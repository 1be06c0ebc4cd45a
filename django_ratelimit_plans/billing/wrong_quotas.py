"""Finding when each plan's quotas differed from what they would have been without the mistakes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from django.utils.translation import gettext

from ..core.errors import RuleError
from ..limiter.rule import Rule
from ..models import Endpoint, Limit, Plan, Revision, RuleChange, UsageCorrection
from ..rules.cache import MAX_AGE, MAX_DELAY
from ..rules.impact import Snapshot
from ..rules.revisions.replay import Stretch, stretches
from ..rules.revisions.states import State, as_attributes, differing_rows
from .corrections import Quota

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


def snapshot_of(state: State) -> Snapshot:
    def rows(kind: str, model: Any) -> dict[int | None, Any]:
        return {pk: model(pk=pk, **as_attributes(each)) for (of, pk), each in state.items() if of == kind}

    plans, endpoints, limits = rows("plans", Plan), rows("endpoints", Endpoint), []
    for limit in rows("limits", Limit).values():
        if limit.endpoint_id in endpoints and limit.plan_id in (None, *plans):
            limit.endpoint, limit.plan = endpoints[limit.endpoint_id], plans.get(limit.plan_id)
            limits.append(limit)
    return Snapshot([*plans.values()], [*endpoints.values()], limits)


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
