"""One customer's counters on all their limits: reading them for usage() and the admin, and resetting them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from .. import stores
from ..core import clock
from ..core.errors import StoreError
from ..core.operations import CLEAR, PEEK
from ..db.times import to_aware
from ..db.writer import writer
from ..identity.caller import Caller, NamedCaller, is_key_of
from ..limiter.check import Check, QuotaContext
from ..limiter.compiled import bind, compile_limit
from ..limiter.rule import Rule, named_rules
from ..limiter.store_call import run_checks
from ..models import Checkpoint, UsageAccount, UsageLine
from ..models.base import primary
from ..rules.cache import rule_cache
from ..rules.compiling import counted_apart
from ..rules.names import evaluate_everywhere
from ..rules.selection import lifted_rules
from .metering import peek


def reset(customer: NamedCaller, name: str | None) -> None:
    """Clears the customer's own counters, on the limit of that name or on all.

    A quota's reset is recorded in the ledger and starts a new cycle. History stays, and spent credits stay
    spent.
    """
    checks = [check for check in _own_counters(customer) if name in (None, check.rule.name)]
    if on_each_counter := {check.store_key: check for check in reversed(checks)}:  # the first check wins
        run_checks(list(on_each_counter.values()), stores.run_without_fallback)
        writer.write_after_commit()  # so that the reset stands even if the store loses it


def reset_every_quota() -> None:
    """Records a reset of every quota in the ledger, without touching the store. It is for testing.reset()."""
    now = clock.now()
    rows = primary(UsageLine).order_by("at", "sequence", "last_reset_at")
    latest = {(row.account_id, row.counter): row for row in rows}
    for row in latest.values():
        row.pk, row.used, row.refunded, row.sequence = None, 0, 0, row.sequence + 1
        row.last_reset_at = max(now, row.last_reset_at + 1, row.period_start + 1)
    primary(UsageLine).bulk_create(latest.values())
    primary(Checkpoint).filter(summary__isnull=False).delete()  # a summary would hide the new lines
    primary(UsageAccount).update(total=None, allowance=None)


def _own_counters(customer: NamedCaller) -> list[Check]:
    """A check that clears each counter the customer may have, with the limits in force first.

    The limits of other plans are included, since the customer may have been on those.
    """
    own, checks = NamedCaller(customer.named), []
    evaluation = evaluate_everywhere(own)
    in_force = [limit.rule for limit in evaluation.limit_set.limits]
    rules = [*in_force, *lifted_rules(evaluation), *evaluation.book.stored.rules, *named_rules()]
    context = QuotaContext(evaluation.now, own.subject)
    # A member's share follows the billing day of their organisation.
    for payer in dict.fromkeys([customer.named.id, customer.subject.id]):
        policy = rule_cache.subject_policy(evaluation.book, payer)
        if not (policy.is_known and evaluation.has_read_policy):
            raise StoreError("The database cannot be read, so nothing has been reset.")
        limits = [
            replace(compile_limit(rule, CLEAR, 0, evaluation.now), limit_key=evaluation.book.key_of(rule))
            for rule in rules
            if rule.spec and is_key_of(rule.per.text, customer.named)
        ]
        if terms := policy.terms_at(evaluation.now):
            limits = [bind(limit, terms, evaluation.now) for limit in limits]
        limits += [counted_apart(limit) for limit in limits if limit.rule.source == "everyone"]
        checks += [Check(limit, limit.rule.per.tag(own), context) for limit in limits]
    return checks


@dataclass(frozen=True, slots=True)
class Usage:
    """Where a customer stands on one limit, as usage() returns it."""

    name: str
    limit: int | None  # None when unlimited, as is `remaining`
    used: int
    remaining: int | None
    reset: int
    credits: int = 0  # left
    overage: int = 0
    owed: int = 0
    soft: bool = False
    period_start: datetime | None = None  # of a quota, as is `period_end`
    period_end: datetime | None = None
    max_overage: int | None = None  # the lower of the limit's cap and the customer's
    # Of a quota that is soft on any plan. `overage` starts again at a renewal or a reset, and this does not.
    billing_period_overage: int | None = None


class CustomerLimits:
    """The limits that a caller would meet on any endpoint."""

    def __init__(self, caller: Caller, only: str = "") -> None:
        self.caller = caller
        self.evaluation = evaluate_everywhere(caller, only)
        self.lifted = lifted_rules(self.evaluation)
        self.rules = [*self.evaluation.rules(), *self.lifted]

    def read_counters(self) -> dict[Rule, Check]:
        """For each limit whose counter is the caller's own. Raises StoreError if Redis cannot be reached."""
        return {check.rule: check for check in peek(self.own_checks())}

    def own_checks(self) -> list[Check]:
        own = [limit for limit in self.evaluation.limit_set.limits if self.caller.owns(limit.rule.per.text)]
        return [check.with_action(PEEK, 0) for check in self.evaluation.checks(own)]

    def next_request(self, costs: Mapping[str, int]) -> dict[Rule, Check]:
        """As read_counters(), but as the next request would find them, site-wide counters included.

        `costs` has what it is known to ask of some limits, by their names.
        """
        limits = self.evaluation.limit_set.limits
        known = [
            each for each in limits if self.caller.owns(each.rule.per.text) or each.rule.per.text == "global"
        ]
        checks = [
            each.with_action(PEEK, costs.get(each.rule.name) or self._cost_for(each.rule))
            for each in self.evaluation.checks(known)
        ]
        return {check.rule: check for check in peek(checks)}

    def _cost_for(self, rule: Rule) -> int:
        endpoint = self.evaluation.book.endpoint(rule.endpoint)
        return endpoint.cost if endpoint and rule.counts == "cost" else 1

    def usage(self, period_overage: Callable[[Check], int | None] = lambda _: None) -> list[Usage]:
        """Where the caller stands on each of their own limits. `period_overage` reads a quota's bill.

        A lifted limit reads as unlimited. A limit in code is listed only while it has something to show.
        So is a quota that the caller's plan lacks, whose usage is metered all the same.
        """
        checks = self.read_counters()
        meters = {rule.name: check for rule, check in checks.items() if rule.is_meter}
        rules = [rule for rule in self.rules if not rule.shadow]
        found = [
            (rule.name, checks.get(rule) or meters.get(rule.name), rule.source != "code")
            for rule in rules
            if self.caller.owns(rule.per.text)
        ]
        found += [
            (name, meters[name], False) for name in sorted(meters.keys() - {rule.name for rule in rules})
        ]
        listed = []
        for name, check, is_always_listed in found:
            quota = check if check and check.terms else meters.get(name)
            item = replace(
                _usage(name, check), billing_period_overage=period_overage(quota) if quota else None
            )
            if is_always_listed or item.used or item.credits or item.owed or item.billing_period_overage:
                listed.append(item)
        return listed


def _usage(name: str, check: Check | None) -> Usage:
    if check is None:
        return Usage(name, None, 0, None, 0)
    decision = check.decision()
    limit, remaining = (None, None) if check.rule.is_meter else (decision.limit, decision.remaining)
    if check.terms is None:
        return Usage(name, limit, check.used, remaining, decision.reset)
    return Usage(
        name=name,
        limit=limit,
        used=check.used,
        remaining=remaining,
        reset=decision.reset,
        credits=check.credits_left,
        overage=check.balance.overage if check.balance else 0,
        owed=check.balance.owed if check.balance else 0,
        soft=check.terms.is_soft,
        period_start=to_aware(check.terms.period_start),
        period_end=to_aware(check.terms.period_end),
        max_overage=check.terms.max_overage,
    )
