"""The listed plans and their limits, for a pricing page."""

from dataclasses import dataclass

from ..core.errors import StoreError
from ..core.rates import write_rate
from ..limiter.rule import Rule
from ..rules.cache import rule_cache
from ..rules.wording import describe_rule


@dataclass(frozen=True, slots=True)
class ListedLimit:
    name: str
    limit: int | None  # None when unlimited
    rate: str  # as in a rules file
    description: str  # in words, in the active language
    endpoint: str
    per: str
    soft: bool
    max_overage: int | None
    per_seat: bool


@dataclass(frozen=True, slots=True)
class ListedPlan:
    slug: str
    name: str
    description: str
    limits: list[ListedLimit]


def list_plans() -> list[ListedPlan]:
    """The listed plans, each with the limits that its customers meet, except those the whole site shares."""
    book = rule_cache.rulebook()
    if book.may_be_outdated and not book.plans:
        raise StoreError("The database cannot be read, so the plans are not known.")
    listed = []
    for plan in (each for each in book.plans if each.listed):
        rules = book.stored.for_plan(book.everywhere.limit_names, plan.slug, plan.default_for == "anonymous")
        own = [_listed(rule) for rule in rules if not (rule.shadow or rule.per.shared or rule.sheds_load)]
        listed.append(ListedPlan(plan.slug, str(plan), plan.description, own))
    return listed


def _listed(rule: Rule) -> ListedLimit:
    return ListedLimit(
        name=rule.name,
        limit=rule.spec.amount if rule.spec else None,
        rate=write_rate(rule.spec.amount, rule.spec) if rule.spec else "unlimited",
        description=describe_rule(rule),
        endpoint=rule.endpoint,
        per=rule.per.text,
        soft=rule.soft,
        max_overage=rule.max_overage,
        per_seat=rule.per_seat,
    )
