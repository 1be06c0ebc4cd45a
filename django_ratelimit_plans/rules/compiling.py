"""From a Selection to its LimitSet. It is done once for all the callers who have the same selection."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from ..core.keys import CUSTOMER_KEYS
from ..core.operations import CONSUME, CONSUME_SHADOW, PEEK, QUOTA, LedgerTotal
from ..core.terms import OwnTerms
from ..limiter.compiled import CompiledLimit, LimitSet, compile_limit
from ..limiter.rule import Rule
from .precedence import Selection

if TYPE_CHECKING:
    from .rulebook import Rulebook


def compile_limits(book: "Rulebook", selection: Selection, now: int) -> LimitSet:
    """The result holds the quota periods of `now`, so it is good until one of them ends."""
    rules = book.stored.choose(selection)
    limits = []
    for rule in (*rules, *book.stored.meters(selection, rules)):
        if rule.spec is None or (selection.preflight and rule.spec.algorithm == QUOTA):
            continue
        cost = _cost_of(rule, selection)
        is_free = cost == 0 and rule.counts == "cost"  # such a request passes even when nothing is left
        action = PEEK if is_free else CONSUME_SHADOW if rule.shadow else CONSUME
        limit = compile_limit(rule, action, cost, now, preflight=selection.preflight)
        if limit.terms and rule.source == "code":
            limit = replace(limit, longer_twins=_keys_of_longer_twins(rule, rules))
        if limit.terms and rule.is_meter and rule.name in selection.lifted_names:
            limit = replace(limit, terms=limit.terms._replace(is_lifted=True))
        limit = replace(
            limit,
            limit_key=book.key_of(rule),
            plan=selection.plan or "",
            plan_pk=book.plan_pks.get(selection.plan),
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
    """Decorators may stack several quotas under one name, and history must have their use once.

    The longest records it, and one that counts by the customer alone goes before one with a joined key.
    """

    def rank(each: Rule) -> tuple[bool, int, str]:
        is_simple = each.per.text in CUSTOMER_KEYS
        return is_simple, each.spec.window if each.spec else 0, "" if is_simple else each.per.text

    quotas = [other for other in rules if other.name == rule.name and other.algorithm == "quota"]
    return tuple(each.per.text for each in quotas if rank(each) > rank(rule) and not each.shadow)


def _without_terms(guess: CompiledLimit, now: int) -> CompiledLimit:
    """It refuses nobody, and keeps off the real counter. The ledger fills in the terms as it writes."""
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
