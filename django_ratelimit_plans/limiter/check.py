"""Check: one limit on one caller's counter."""

from collections.abc import Mapping
from copy import copy
from types import MappingProxyType

from ..core.decision import Decision, decision_from
from ..core.operations import QUOTA, CounterResult, Operation, counter_key
from ..core.subjects import Subject
from ..identity.caller import Caller, is_key_of
from ..metering.events import Quota
from ..policy.compiled import CompiledLimit
from ..policy.subjects import Credits


class Check:
    """What to ask the store, and then what it said."""

    result = CounterResult(0, 0, 0)
    latest: CounterResult | None = None  # the counter after a later charge() or refund, for the headers
    charged = 0  # what this check took and has not given back
    from_fallback = False  # it was counted in the fallback, so it must be refunded there
    quota: Quota | None = None
    counted_id = ""  # of the customer, member or address whose counter it is, if its traffic is recorded
    reservation: "Check | None" = None  # the view's reserve() on the same counter that needed the most room
    is_observed = False  # its traffic has been recorded already

    # A quota that is soft or has credits is counted in the parts of quota_parts.py. `result` is then that of
    # the period's amount alone.
    credits: Credits | None = None
    reads_all_parts = False  # for a report
    parts: Mapping[str, "Check"] = MappingProxyType({})  # by name, as they were charged
    credits_left = credits_spent = overage = 0  # the last two are of this period

    def __init__(self, limit: CompiledLimit, tag: str, caller: Caller | None = None) -> None:
        """`tag` is the hash of the key's value. The caller is needed only to file history and traffic."""
        rule = self.rule = limit.rule
        self.limit, self.tag = limit, tag
        self.operation = limit.operation
        self.key = counter_key(tag, limit.counter)
        if limit.traffic and caller:
            self.counted_id = (
                caller.subject.id if rule.per.text == "subject" else _id_of(rule.per.text, caller)
            )
        if limit.operation.spec.algorithm == QUOTA:
            self.quota = Quota(
                key=self.key,
                name=rule.name,
                shadow=rule.shadow,
                owner=_owner(rule.per.text, caller) if caller else None,
                former_key=rule.former_code_id and counter_key(tag, rule.counter_for(rule.former_code_id)),
                counter_name=rule.counter_name,
                part="shadow" if rule.shadow else "",
                is_watched=not rule.is_meter,
            )

    @property
    def used(self) -> int:
        return self.result.used + self.credits_spent + self.overage

    @property
    def refusal_rank(self) -> tuple[bool, int]:
        """Of several checks that refuse, the highest is reported: the one with the longest wait.

        A limit that sheds load comes last, as a caller who is over a limit of their own must be told so.
        """
        return not self.rule.sheds_load, self.result.wait

    def decision(self) -> Decision:
        decision = decision_from(self.rule.name, self.operation, self.result)
        decision.remaining = (decision.remaining or 0) + self.credits_left
        decision.message = self.rule.message
        if self.quota and not decision.allowed:
            decision.renews_at, decision.has_credits = self.result.at + self.result.reset, bool(self.credits)
            amount = self.operation.spec.amount
            if amount and self.operation.cost <= amount + self.credits_left:  # it fits in the next period
                decision.reason = "rate_limited"
        if self.rule.sheds_load and not decision.allowed:
            decision.reason = "overloaded"
        return decision

    def with_action(self, action: int, cost: int) -> "Check":
        """A check that does something else to the same counter."""
        return self._with(self.operation._replace(action=action, cost=cost))

    def refund(self, amount: int) -> "Check":
        return self._with(self.operation.refund(self.result)._replace(cost=amount))

    def _with(self, operation: Operation) -> "Check":
        other = copy(self)
        other.operation, other.result, other.latest = operation, Check.result, None
        other.charged, other.parts = 0, Check.parts
        return other


def _id_of(key_text: str, caller: Caller) -> str:
    """Empty for a key whose counter is no one caller's."""
    if key_text == "api_key" and caller.key:
        return caller.key.id
    if key_text in ("user", "api_key"):
        return caller.user_id or caller.client.id
    return caller.client.id if key_text == "ip" else ""


def _owner(key_text: str, caller: Caller) -> Subject | None:
    """Whose history a quota's usage is: the subject's, or a member's where it is the member's share."""
    if is_key_of(key_text, caller.subject):
        return caller.subject
    return next(
        (member for member in caller.members() if key_text != "subject" and is_key_of(key_text, member)), None
    )
