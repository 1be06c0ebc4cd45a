"""Resetting a customer's counters. A quota's reset is a line in the ledger, and leaves history as it is."""

from dataclasses import replace

from .. import stores
from ..core import clock
from ..core.errors import StoreError
from ..core.operations import CLEAR
from ..db.writer import writer
from ..identity.caller import NamedCaller, is_key_of
from ..limiter.check import Check, Occasion
from ..limiter.compiled import bind, compile_limit
from ..limiter.registry import named_rules
from ..limiter.store_call import run_checks
from ..models import UsageAccount, UsageLine
from ..models.base import primary
from ..rules.cache import rule_cache
from ..rules.compiling import counted_apart
from ..rules.everywhere import evaluate_everywhere
from ..rules.selection import lifted_rules


def reset(customer: NamedCaller, name: str | None) -> None:
    """Clears the customer's own counters. Credits that have been spent stay spent."""
    checks = [check for check in _own_counters(customer) if name in (None, check.rule.name)]
    if on_each_counter := {check.store_key: check for check in reversed(checks)}:  # the first on each stays
        run_checks(list(on_each_counter.values()), stores.run_without_fallback)
        writer.write_after_commit()  # so that the reset stands even if the store loses it


def reset_every_quota() -> None:
    """In the ledger alone, for testing.reset()."""
    now = clock.now()
    rows = primary(UsageLine).order_by("at", "sequence", "counts_from")
    latest = {(row.account_id, row.counter): row for row in rows}
    for row in latest.values():
        row.pk, row.used, row.refunded, row.sequence = None, 0, 0, row.sequence + 1
        row.counts_from = max(now, row.counts_from + 1, row.period_start + 1)
    primary(UsageLine).bulk_create(latest.values())
    primary(UsageAccount).update(total=None, allowance=None)


def _own_counters(customer: NamedCaller) -> list[Check]:
    """Those in force come first. It also reaches those of other plans, which they may have been on."""
    own, checks = NamedCaller(customer.named), []
    evaluation = evaluate_everywhere(own)
    in_force = [limit.rule for limit in evaluation.limit_set.limits]
    rules = [*in_force, *lifted_rules(evaluation), *evaluation.book.stored.rules, *named_rules()]
    occasion = Occasion(evaluation.now, own.subject)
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
        checks += [Check(limit, limit.rule.per.tag(own), occasion) for limit in limits]
    return checks
