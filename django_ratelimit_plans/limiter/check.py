"""Check: one limit on one caller's counter."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple

from ..core.clock import whole_seconds
from ..core.decision import Decision, decision_from
from ..core.operations import REFUND, SETTLE, CounterResult, Operation, counter_key
from ..core.subjects import Subject
from ..core.terms import Balance, Terms
from ..identity.caller import is_key_of
from .compiled import CompiledLimit
from .target import Target


class Occasion(NamedTuple):
    """When a quota is used, by whom and for what. Unlike a Caller, it does not keep the request alive."""

    now: int
    subject: Subject | None = None
    members: Sequence[Subject] = ()
    target: Target = Target()
    versions: Mapping[str, int] | None = None  # as Evaluation.versions


class Check:
    """What to ask the store, and then what it said. Refusals, refunds, reservations and reports use these."""

    result = CounterResult(0, 0, 0)
    charged = 0  # what this check took and has not given back
    from_fallback = False  # it was counted in the fallback, so it must be refunded there

    # A check on a quota has these.
    terms: Terms | None = None
    decided_at = 0
    owner: Subject | None = None  # whose history it is; None if it counts by something other than a subject
    subject_id = ""  # under which its use is filed; empty if it is nobody's, or a longer quota files it
    occasion: Occasion
    note = ""  # where billing/ has filed its use, and so will file its refund or settlement
    is_hold = False  # a reservation, which is not billed until it is settled
    is_late = False  # a refund or a settlement, which belongs to an earlier charge
    balance: Balance | None = None  # only a report reads that

    def __init__(self, limit: CompiledLimit, tag: str, occasion: Occasion | None = None) -> None:
        """`tag` is the hash of the key's value. Only a quota needs the occasion."""
        rule = self.rule = limit.rule
        self.limit, self.tag = limit, tag
        self.operation = limit.operation
        # Both name the caller's counter. For a quota, `store_key` also has the period.
        self.key = self.store_key = f"{{{tag}}}{limit.counter}"  # as counter_key(), which takes longer
        if limit.terms:
            assert occasion is not None
            self.terms, self.occasion, self.decided_at = limit.terms, occasion, occasion.now
            self.store_key = counter_key(tag, limit.counter_in_store)
            owner = self.owner = _owner(rule.per.text, occasion)
            twins = (limit.stands_in_for or limit).longer_twins
            if owner and not (rule.shadow or (twins and owner in [_owner(key, occasion) for key in twins])):
                self.subject_id = owner.id

    @property
    def used(self) -> int:
        return self.result.used

    @property
    def has_credits(self) -> bool:
        """Whether any have been granted, though none may be left."""
        return bool(self.terms and self.terms.grants)

    @property
    def credits_left(self) -> int:
        """A request knows only what the ceiling has beyond the amount. Past that, it counts a cap's rest."""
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
        decision = decision_from(self.rule.name, self.operation, self.result, self.can_fit)
        decision.message = self.rule.message
        if self.balance:
            decision.remaining = max(self.balance.left + self.balance.credits - self.result.held, 0)
        if self.terms and not decision.allowed:
            decision.renews_at, decision.has_credits = self.terms.period_end, self.has_credits
            decision.needs_payment = self.rule.needs_payment
        if self.rule.sheds_load and not decision.allowed:
            decision.reason, decision.retry_after = "overloaded", whole_seconds(self.result.wait)
        return decision

    def with_action(self, action: int, cost: int, lease: int = 0) -> "Check":
        """A check that does something else to the same counter. With a lease, a quota's charge is a hold."""
        quota = self.limit.operation.quota._replace(lease=lease if self.terms else 0)
        return self._with(self.operation._replace(action=action, cost=cost, quota=quota))

    def refund(self, amount: int) -> "Check":
        """A hold is given back whole."""
        return self.settlement(0 if self.is_hold else amount)

    def settlement(self, cost: int) -> "Check":
        return self._with(self.operation.refund(self.result)._replace(cost=cost))

    def _with(self, operation: Operation) -> "Check":
        other = copy(self)
        other.operation, other.result, other.charged = operation, Check.result, 0
        other.is_late = operation.action in (REFUND, SETTLE)
        other.note = self.note if other.is_late else ""
        other.is_hold = bool(operation.quota.lease) and not other.is_late
        return other


def _owner(key_text: str, occasion: Occasion) -> Subject | None:
    """Whose history a quota's usage is: the subject's, or a member's where it is the member's share.

    A key such as subject+post:model gives a customer several counters, which are all in their history. An
    address is left out there, since such a key is often meant to keep no record of who has called.
    """
    subject = occasion.subject
    if subject is None or key_text == "subject" or is_key_of(key_text, subject):
        return subject
    owners = () if subject.anonymous else (subject, *occasion.members)
    return next((each for each in owners if any(is_key_of(part, each) for part in key_text.split("+"))), None)
