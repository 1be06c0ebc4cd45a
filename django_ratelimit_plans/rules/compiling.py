"""Turning a Selection into a LimitSet, once for all the callers who have the same selection.

Among the limits of one name, the subject's override wins, then the plan's limit, then the one for everyone,
and last the one in code.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..core.keys import CUSTOMER_KEYS
from ..core.operations import CONSUME, CONSUME_SHADOW, PEEK, QUOTA, LedgerTotal
from ..core.rates import MONTH
from ..core.terms import OwnTerms
from ..limiter.compiled import CompiledLimit, LimitSet, compile_limit
from ..limiter.query import PREFLIGHT
from ..limiter.rule import CodeRule, Rule
from .policy import Overrides


class Selection(NamedTuple):
    """Everything that chooses a request's limits. Requests with equal selections share one LimitSet.

    selection.choose_limits() gives the fields up to `anonymous` by position, so add a new one after those.
    """

    names: tuple[str, ...] = ()  # of the stored limits on the request's endpoints
    cost: int = 1  # for the stored limits that count cost
    in_code: tuple[CodeRule, ...] = ()
    suffix: str = ""  # of the counters' names, for requests that are counted apart; see limiter/query.py
    identified: bool = True
    plan: str | None = None
    anonymous: bool = False
    seats: int = 1  # given only with overrides, to tell whether one of those raises the limit
    overrides: Overrides = ()
    member_overrides: Overrides = ()  # those of the user, inside an organisation
    key_overrides: Overrides = ()  # those of the API key, likewise
    lifted_names: tuple[str, ...] = ()  # of the quotas that an allow rule lifts, which are still metered
    with_plans: bool = True  # False on a DRF view that has no throttles, where only limits for everyone apply
    has_read_policy: bool = True  # False while the customer's plan, overrides and grants cannot be read
    counted_apart: tuple[str, ...] = ()  # the names of the limits that need counted_apart()


class LimitsByName:
    """The stored limits that are not off, by name."""

    def __init__(self, rules: Iterable[Rule], authenticated_default: str | None) -> None:
        self._authenticated_default = authenticated_default
        self.by_name: dict[str, list[Rule]] = {}
        self._by_plan: dict[tuple[str, str | None, bool], Rule] = {}
        for rule in rules:
            self.by_name.setdefault(rule.name, []).append(rule)
            self._by_plan[rule.name, rule.plan, rule.shadow] = rule
        self.rules = [rule for same_name in self.by_name.values() for rule in same_name]
        self.keys = {same_name[0].per.text for same_name in self.by_name.values()}
        # For each name that is a quota, the window in which those who have no such quota are metered.
        self.quota_windows = {
            name: window for name, same_name in self.by_name.items() if (window := _quota_window(same_name))
        }

    def choose(self, selection: Selection) -> list[Rule]:
        """Returns the rules that apply to the selection, including unlimited ones."""
        inherits = selection.anonymous and selection.with_plans
        rules = self.for_plan(selection.names, selection.plan, inherits)
        if not selection.identified:
            rules = [rule for rule in rules if not rule.per.needs_identity]
        stored_names = {rule.name for rule in rules if not rule.shadow}
        rules += [
            rule for rule, _ in selection.in_code if not rule.is_replaceable or rule.name not in stored_names
        ]
        rules = self._with_overrides(rules, selection.overrides, selection.names, selection.seats)
        # A member's overrides replace the member's own share, and never the pool.
        for key, overrides in (("user", selection.member_overrides), ("api_key", selection.key_overrides)):
            if overrides:
                own = [rule for rule in rules if rule.per.text == key]
                names = [name for name in selection.names if self.by_name[name][0].per.text == key]
                rules = [rule for rule in rules if rule not in own] + self._with_overrides(
                    own, overrides, names, selection.seats
                )
        return rules

    def meters(self, selection: Selection, chosen: Sequence[Rule]) -> list[Rule]:
        """Returns a meter for each quota that does not limit this caller, to record their usage anyway.

        A meter is a rule that counts and never refuses. `chosen` is the result of choose().
        """
        lifted = self.choose(selection._replace(names=selection.lifted_names, in_code=()))
        meters = []
        for name in (*selection.names, *selection.lifted_names) if selection.identified else ():
            own = next((rule for rule in (*chosen, *lifted) if rule.name == name and not rule.shadow), None)
            if own and own.spec and own.algorithm == "quota":
                window = 0 if own in chosen else own.spec.window
            else:  # there are too many addresses to keep a history of those that have no quota
                window = 0 if selection.anonymous else self.quota_windows.get(name, 0)
                if not (window or selection.has_read_policy):  # an override may have made a quota of it
                    window = MONTH * 1000
            rule = own or replace(self.by_name[name][0], shadow=False, shadow_id="")
            if window and rule.per.needs_identity:  # a counter that others share is theirs to fill
                meters.append(rule.as_meter(window))
        return meters

    def for_everyone(self, names: Iterable[str]) -> tuple[str, ...]:
        """Returns the names, among those given, that have a limit with no plan."""
        return tuple(name for name in names if any(rule.plan is None for rule in self.by_name[name]))

    def for_plan(self, names: Iterable[str], plan: str | None, anonymous: bool) -> list[Rule]:
        """Returns each name's winning limit on this plan, and shadow limits that would win if enforced."""
        rules = []
        for name in names:
            ranking: list[str | None] = [plan, None] if plan else [None]
            if anonymous and self._authenticated_default:  # or a customer could escape a limit by logging out
                ranking.insert(-1, self._authenticated_default)
            shadows = []
            for each in ranking:
                if shadow := self._by_plan.get((name, each, True)):
                    shadows.append(shadow)
                if winner := self._by_plan.get((name, each, False)):
                    rules.append(winner)
                    break
            rules += shadows
        return rules

    def _with_overrides(
        self, rules: list[Rule], overrides: Overrides, names: Sequence[str], seats: int
    ) -> list[Rule]:
        for name, rate, only_raises in overrides:
            same_name = self.by_name.get(name, [])
            replaced = [
                rule for rule in rules if rule.name == name and not rule.shadow and rule.is_replaceable
            ]
            if only_raises and all(rule.for_seats(seats).allows_more_than(rate) for rule in replaced):
                continue
            # If the subject's plan lacks the limit, another plan's supplies the key and the algorithm.
            borrowed = [replace(rule, soft=False, message="") for rule in same_name[:1] if name in names]
            templates = replaced or borrowed
            default_algorithm = next((rule.algorithm for rule in same_name if rule.spec), "")
            # Its shadow limits go too, since enforcing them would not touch this subject.
            rules = [
                rule for rule in rules if rule not in replaced and not (rule.shadow and rule.name == name)
            ]
            rules += [rule.overridden(rate, default_algorithm) for rule in templates]
        return rules


def _quota_window(same_name: Sequence[Rule]) -> int:
    """Returns the window in which to meter a name, or 0 if none of its limits is a quota.

    That is a month if any of its quotas is monthly, so that adding a yearly plan moves nobody's meter.
    Otherwise it is the longest.
    """
    rules = [rule for rule in same_name if not rule.shadow]
    windows = [rule.spec.window for rule in rules if rule.spec and rule.algorithm == "quota"]
    default = MONTH * 1000 if any(rule.chosen_algorithm == "quota" for rule in rules) else 0
    return max(windows, key=lambda window: (window == MONTH * 1000, window), default=default)


def compile_limits(
    stored: LimitsByName, selection: Selection, now: int, key_of: Callable[[Rule], str], plan_pk: int | None
) -> LimitSet:
    """Builds the LimitSet. It holds the quota periods of `now`, so it is good until one of them ends."""
    rules = stored.choose(selection)
    limits = []
    for rule in (*rules, *stored.meters(selection, rules)):
        if rule.spec is None or (selection.suffix == PREFLIGHT and rule.spec.algorithm == QUOTA):
            continue
        cost = _cost_of(rule, selection)
        is_free = cost == 0 and rule.counts == "cost"  # such a request passes even when nothing is left
        action = PEEK if is_free else CONSUME_SHADOW if rule.shadow else CONSUME
        limit = compile_limit(rule, action, cost, now, suffix=selection.suffix)
        if limit.terms and rule.source == "code":
            limit = replace(limit, longer_twins=_keys_of_longer_twins(rule, rules))
        if limit.terms and rule.is_meter and rule.name in selection.lifted_names:
            limit = replace(limit, terms=limit.terms._replace(is_lifted=True))
        limit = replace(
            limit,
            limit_key=key_of(rule),
            plan=selection.plan or "",
            plan_pk=plan_pk,
            own=_own_terms(rule, selection),
        )
        is_apart = rule.source == "everyone" and rule.name in selection.counted_apart
        limit = counted_apart(limit) if is_apart else limit
        if (
            selection.has_read_policy
            or not limit.terms
            or not (rule.is_replaceable or rule.follows_billing_day)
        ):
            limits.append(limit)
        elif not rule.shadow:
            limits.append(_without_terms(limit, now))
    return LimitSet(limits, rules)


def counted_apart(limit: CompiledLimit) -> CompiledLimit:
    """Gives a limit for everyone a counter of its own, for a DRF view that has no throttles.

    On other views the plan's limit of the same name applies, and that traffic must not use this one up.
    """
    return replace(limit, counter=f"{limit.counter}e")


def _own_terms(rule: Rule, selection: Selection) -> OwnTerms:
    """Notes the customer's overrides of the rule, which a later correction of the bill must respect."""
    of_member = {"user": selection.member_overrides, "api_key": selection.key_overrides}.get(
        rule.per.text, ()
    )
    overrides = [
        (rate, raises) for name, rate, raises in (*selection.overrides, *of_member) if name == rule.name
    ]
    return OwnTerms(
        has_override=any(rate is None or not raises for rate, raises in overrides),
        raised_to=max((rate.amount for rate, raises in overrides if rate and raises), default=0),
    )


def _keys_of_longer_twins(rule: Rule, rules: Iterable[Rule]) -> tuple[str, ...]:
    """Returns the `per` of each quota of the same name that should record the usage in place of this one.

    Decorators may stack a daily and a monthly quota under one name, and history must count their usage once.
    A quota that counts by the customer alone goes before one with a joined key, and then the longest wins.
    """

    def rank(each: Rule) -> tuple[bool, int, str]:
        is_simple = each.per.text in CUSTOMER_KEYS
        return is_simple, each.spec.window if each.spec else 0, "" if is_simple else each.per.text

    quotas = [other for other in rules if other.name == rule.name and other.algorithm == "quota"]
    return tuple(each.per.text for each in quotas if rank(each) > rank(rule) and not each.shadow)


def _without_terms(guess: CompiledLimit, now: int) -> CompiledLimit:
    """Returns a meter that stands in for a quota while the customer's policy cannot be read.

    The meter refuses nobody and leaves the real counter alone. The ledger fills in the terms when it writes
    the usage.
    """
    _, _, window, _ = guess.operation.spec
    meter = compile_limit(guess.rule.as_meter(window), guess.operation.action, guess.operation.cost, now)
    operation = meter.operation._replace(quota=meter.operation.quota._replace(ledger=LedgerTotal()))
    return replace(meter, operation=operation, counter=f"{guess.counter}?", stands_in_for=guess)


def _cost_of(rule: Rule, selection: Selection) -> int:
    if rule.counts != "cost":
        return 1 if rule.counts == "requests" else 0  # for charges, 0 asks only that something is left
    costs = dict(selection.in_code)
    if rule in costs:
        return costs[rule]
    # A stored limit or an override may have replaced a decorator's limit of the same name.
    replaced = [cost for other, cost in selection.in_code if other.name == rule.name and other.is_replaceable]
    if replaced and (not rule.is_stored or replaced[0] == 0):
        return replaced[0]
    return selection.cost
