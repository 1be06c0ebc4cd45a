"""What one request has been charged so far, across every entry point that it passes."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..core import clock
from ..core.decision import Decision
from ..core.steps import CONCURRENCY, FORCE, REFUND
from ..stores import StoreError
from .counting import Check, count, in_shared_store, in_stand_in
from .declared import Applied


class Visit:
    __slots__ = (
        "applied",
        "checks",
        "decided",
        "deferred",
        "extras",
        "groups",
        "may_owe",
        "refusal",
        "refused_by",
        "renewed",
    )

    def __init__(self) -> None:
        self.checks: dict[str, Check] = {}  # by counter key
        self.extras: list[Check] = []  # from charge()
        self.groups: tuple[str, ...] = ()
        self.applied: list[Applied] = []
        self.deferred: list[Applied] = []  # waiting for DRF to authenticate
        self.refusal: Decision | None = None
        self.refused_by: Check | None = None
        self.decided = False
        self.may_owe = False  # a slot or a refund, once the response is known
        self.renewed = 0

    def not_yet_charged(self, checks: list[Check]) -> list[Check]:
        """A limit met again is skipped, unless more is known now; then it is given back, to be taken anew."""
        if not self.checks:
            return checks
        fresh, outdated = [], []
        for check in checks:
            earlier = self.checks.get(check.step.key) or self._namesake(check)
            if earlier and _covers(earlier, check):
                continue
            fresh.append(check)
            if earlier:
                outdated.append(self.checks.pop(earlier.step.key))
        give_back(outdated)
        return fresh

    def add(self, checks: Iterable[Check]) -> None:
        for check in checks:
            self.checks[check.step.key] = check
            if check.rule.refund_on or check.step.meter.algorithm == CONCURRENCY:
                self.may_owe, self.renewed = True, self.renewed or clock.now()

    def add_charges(self, charges: list[Check]) -> None:
        for charge in charges:
            if charge.rule.refund_on:
                self.extras.append(charge)
                self.may_owe = True
            if met := self.checks.get(charge.step.key):  # for the headers
                met.reading = met.reading._replace(used=charge.reading.used, reset=charge.reading.reset)

    def slots(self) -> list[Check]:
        return [
            check
            for check in self.checks.values()
            if check.step.meter.algorithm == CONCURRENCY and check.took
        ]

    def refundable(self, status: int) -> list[Check]:
        return [c for c in (*self.extras, *self.checks.values()) if status in c.rule.refund_on and c.took]

    def renewal_due(self) -> bool:
        return any(clock.now() - self.renewed > slot.step.meter.window // 2 for slot in self.slots())

    def renew(self) -> None:
        """Extends the leases of a stream that is still flowing. The new one comes first, to leave no gap."""
        self.renewed = clock.now()
        old = self.slots()
        new = [slot.then(FORCE, slot.step.cost) for slot in old]
        with suppress(StoreError):
            count(new)
            self.checks.update({slot.step.key: slot for slot in new})
            give_back(old)

    def _namesake(self, check: Check) -> Check | None:
        rule = check.rule
        for earlier in self.checks.values() if rule.pk else ():
            if earlier.rule.pk and (earlier.rule.name, earlier.rule.shadow) == (rule.name, rule.shadow):
                return earlier
        return None


def visit_of(request: Any) -> Visit:
    found = state_of(request)
    if "_ratelimit" not in found:
        found["_ratelimit"] = Visit()
    visit: Visit = found["_ratelimit"]
    return visit


def state_of(request: Any) -> dict[str, Any]:
    """The attributes of Django's own request, which DRF's wraps."""
    own: dict[str, Any] = request.__dict__
    return own["_request"].__dict__ if "_request" in own else own


def claim(request: Any) -> bool:
    """True for the outermost entry point, which must close the visit."""
    found = state_of(request)
    if found.get("_ratelimit_claimed"):
        return False
    found["_ratelimit_claimed"] = True
    found.pop("_ratelimit", None)  # a test may send one request object twice
    return True


def give_back(checks: Iterable[Check]) -> None:
    """Refunds each check where it was charged. If Redis has failed since, it stays until it expires."""
    owed = [check for check in checks if check.took]
    while owed:
        # One call can name a counter only once, and goes to one store.
        batch = list({check.step.key: check for check in owed if check.local == owed[0].local}.values())
        refunds = [check.then(REFUND, check.took) for check in batch]
        for check in batch:
            check.took = 0
        with suppress(StoreError):
            count(refunds, in_stand_in if owed[0].local else in_shared_store)
            for check, refund in zip(batch, refunds, strict=True):
                check.reading = refund.reading
        owed = [check for check in owed if check.took]


def _covers(earlier: Check, later: Check) -> bool:
    was, now = earlier.step, later.step
    as_strict = was.meter == now.meter or (later.rule.source == "code" and was.meter < now.meter)
    return was.key == now.key and was.cost >= now.cost and as_strict
