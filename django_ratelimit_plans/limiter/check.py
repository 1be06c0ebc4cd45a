"""Check: one limit on one caller's counter.

Several limits of one request may come to the same counter, such as a decorator and a stored limit of the same
name. one_per_counter() and still_to_decide() make sure that the counter is charged once, and that the
strictest limit holds.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import NamedTuple

from ..core.clock import whole_seconds
from ..core.decision import Decision
from ..core.operations import (
    CONCURRENCY,
    LEAKY_BUCKET,
    QUOTA,
    REFUND,
    SETTLE,
    TOKEN_BUCKET,
    CounterResult,
    Operation,
    counter_key,
)
from ..core.subjects import Subject, UsageTags
from ..core.terms import QuotaBalance, Terms
from ..core.text import digest
from ..identity.caller import is_key_of
from .compiled import CompiledLimit
from .query import LimitQuery
from .rule import Rule

_LIMIT_KINDS = {QUOTA: "quota", CONCURRENCY: "concurrency"}


class QuotaContext(NamedTuple):
    """When a quota is used, by whom and for what. Unlike a Caller, it does not keep the request alive."""

    now: int
    subject: Subject | None = None
    members: Sequence[Subject] = ()
    query: LimitQuery = LimitQuery()
    # See Evaluation.versions.
    versions: Mapping[str, int] | None = None


class Check:
    """The question for the store, and then its answer. Refusals, refunds and reports all work from checks."""

    result = CounterResult(0, 0, 0)
    charged = 0  # what this check took and has not given back
    from_fallback = False  # it was counted in the fallback, so it must be refunded there

    # Only a check on a quota has the attributes below.
    terms: Terms | None = None
    decided_at = 0
    # The customer in whose history the usage goes. None if the key is not a customer's, such as `global`.
    owner: Subject | None = None
    # The id under which the usage is recorded. It is empty if there is no owner, or if a longer quota of the
    # same name records the usage instead.
    subject_id = ""
    context: QuotaContext
    # The note under which quotas/ has recorded the charge. Its refund or settlement uses the same note.
    note = ""
    usage_tags: UsageTags = ()  # what charge() or reserve() has said the usage is for
    is_hold = False  # a reservation, which is not billed until it is settled
    is_late = False  # a refund or a settlement, which belongs to an earlier charge
    balance: QuotaBalance | None = None  # set only by reports, since it takes a query

    def __init__(self, limit: CompiledLimit, tag: str, context: QuotaContext | None = None) -> None:
        """`tag` is the hash of the key's value. Only a quota needs a `context`."""
        rule = self.rule = limit.rule
        self.limit, self.tag = limit, tag
        self.operation = limit.operation
        # Both name the caller's counter. For a quota, `store_key` also has the period.
        self.key = self.store_key = f"{{{tag}}}{limit.counter}"  # as counter_key(), which takes longer
        if limit.terms:
            assert context is not None
            self.terms, self.context, self.decided_at = limit.terms, context, context.now
            self.store_key = counter_key(tag, limit.counter_in_store)
            owner = self.owner = _owner(rule.per.text, context)
            twins = (limit.stands_in_for or limit).longer_twins
            if owner and not (rule.shadow or (twins and owner in [_owner(key, context) for key in twins])):
                self.subject_id = owner.id

    @property
    def used(self) -> int:
        return self.result.used

    @property
    def has_credits(self) -> bool:
        """Whether the customer has been granted credits on this quota, even if none are left."""
        return bool(self.terms and self.terms.grants)

    @property
    def credits_left(self) -> int:
        """Exact in a report, which has read the balance. A request works it out from the counter's ceiling.

        Once usage is past the amount, a request cannot tell credits from the rest of a cap on overage, and
        counts both.
        """
        if self.balance:
            return self.balance.credits
        used, amount = self.result.used - self.result.held, self.operation.spec.amount
        taken = used if used > amount else amount + (self.rule.max_overage or 0)
        return max(self.result.ceiling - taken, 0) if self.has_credits else 0

    @property
    def can_fit(self) -> bool:
        """Whether waiting can help. A quota's next period has the same credits, and its whole cap."""
        spec, cost = self.operation.spec, self.operation.cost
        if self.terms is None:
            return spec.can_fit(cost)
        renewed = spec.amount + (self.rule.max_overage or 0)
        return renewed > 0 and cost <= renewed + self.credits_left

    @property
    def refusal_rank(self) -> tuple[bool, bool, int]:
        """Of several checks that refuse, the highest is reported: the one that will refuse for longest.

        A limit that sheds load comes last, as a caller who is over a limit of their own must be told so.
        """
        return not self.rule.sheds_load, not self.can_fit, self.result.wait

    def decision(self) -> Decision:
        """The store's answer, in the form that a project's code and a refused client are given."""
        rule, result, spec = self.rule, self.result, self.operation.spec
        decision = Decision(
            allowed=not result.wait,
            name=rule.name,
            limit=spec.capacity,
            remaining=max((result.ceiling if spec.algorithm == QUOTA else spec.capacity) - result.used, 0),
            reset=whole_seconds(result.reset),
            message=rule.message,
            limit_kind=_LIMIT_KINDS.get(spec.algorithm, "rate"),
            cost=self.operation.cost,
        )
        if self.balance:
            decision.remaining = max(self.balance.left + self.balance.credits - result.held, 0)
        if decision.allowed:
            decision.delay = result.delay / 1000
        elif rule.sheds_load or self.can_fit:
            decision.reason = "overloaded" if rule.sheds_load else "rate_limited"
            decision.retry_after = whole_seconds(result.wait)
        else:
            decision.reason = "never_fits"
        if self.terms and not decision.allowed:
            decision.renews_at, decision.has_credits = self.terms.period_end, self.has_credits
            decision.needs_payment = rule.needs_payment
        return decision

    def with_action(self, action: int, cost: int, lease: int = 0) -> "Check":
        """A check that does something else to the same counter. With a lease, a quota's charge is a hold."""
        quota = self.limit.operation.quota._replace(lease=lease if self.terms else 0)
        return self._with(self.operation._replace(action=action, cost=cost, quota=quota))

    def with_tags(self, usage_tags: UsageTags) -> "Check":
        other = copy(self)
        other.usage_tags = usage_tags
        return other

    def refund(self, amount: int) -> "Check":
        """A check that gives back `amount` of this one's charge. A hold is always given back whole."""
        return self.settlement(0 if self.is_hold else amount)

    def settlement(self, cost: int) -> "Check":
        """A check that ends this one's hold and charges `cost`. If there is no hold, it refunds `cost`."""
        return self._with(self.operation.refund(self.result)._replace(cost=cost))

    def _with(self, operation: Operation) -> "Check":
        other = copy(self)
        other.operation, other.result, other.charged = operation, Check.result, 0
        other.is_late = operation.action in (REFUND, SETTLE)
        other.note = self.note if other.is_late else ""
        other.is_hold = bool(operation.quota.lease) and not other.is_late
        return other


def one_per_counter(checks: Iterable[Check]) -> list[Check]:
    """Keeps only the strictest check on each counter, among limits that are decided together."""
    kept: dict[str, Check] = {}
    for check in checks:
        _separate_buckets(check, kept.values())
        if check.key not in kept or _asks_more(check, kept[check.key]):
            kept[check.key] = check
    return list(kept.values())


def still_to_decide(
    checks: Sequence[Check], rules: Iterable[Rule], earlier: Sequence[Check]
) -> tuple[list[Check], list[Check]]:
    """For a request's later step. Returns the checks to charge, and the earlier ones that those replace.

    An earlier charge stands, unless this step has found another caller, a higher cost or a stricter amount.
    `rules` are those of the step's LimitSet, which has the unlimited ones too.
    """
    for check in checks:
        _separate_buckets(check, earlier)
    keys = {check.key for check in checks}
    stored = {_role(rule) for rule in rules if rule.is_stored}
    replaced = [
        each
        for each in earlier
        if each.rule.is_stored and _role(each.rule) in stored and each.key not in keys
    ]
    by_key = {each.key: each for each in earlier}
    fresh = [
        check
        for check in checks
        if not (same := by_key.get(check.key))
        or _asks_more(check, same)
        # With a daily and a monthly quota of one name, only the monthly one records usage. If this step has
        # brought in the monthly one, the daily one is charged again, so that it stops recording.
        or check.subject_id != same.subject_id
    ]
    return fresh, replaced + [by_key[check.key] for check in fresh if check.key in by_key]


def _owner(key_text: str, context: QuotaContext) -> Subject | None:
    """The customer in whose history a quota's usage goes: the subject, or a member if the key counts members.

    A key such as subject+post:model gives a customer several counters, and all of them are in their history.
    An anonymous caller gets no history from such a key, which is often chosen so as to keep no record of who
    has called.
    """
    subject = context.subject
    if subject is None or key_text == "subject" or is_key_of(key_text, subject):
        return subject
    owners = () if subject.anonymous else (subject, *context.members)
    return next((each for each in owners if any(is_key_of(part, each) for part in key_text.split("+"))), None)


def _asks_more(check: Check, other: Check) -> bool:
    """Whether `check` is stricter than `other` on the same counter, or is as strict and costs more."""
    spec, others = check.operation.spec, other.operation.spec
    is_costlier = check.operation.cost > other.operation.cost
    return spec.is_stricter_than(others) or (is_costlier and not others.is_stricter_than(spec))


def _role(rule: Rule) -> tuple[str, bool]:
    """What a stored limit has in common with the one that applies in its place under another plan."""
    return rule.name, rule.shadow


def _separate_buckets(check: Check, earlier: Iterable[Check]) -> None:
    """Moves a bucket in code to a counter of its own, if it would share one with a different bucket.

    Windows can share a count. Buckets cannot: each refills at its own rate, and neither need be the stricter.
    """
    spec = check.operation.spec
    if spec.algorithm not in (TOKEN_BUCKET, LEAKY_BUCKET) or check.rule.is_stored:
        return
    if any(
        other.key == check.key and other.operation.spec != spec and not other.rule.is_stored
        for other in earlier
    ):
        check.key = check.store_key = check.key + digest(spec.amount, spec.capacity, size=3)
