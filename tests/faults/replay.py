"""What a bill must be, by docs/billing.md. It shares no code with the package."""

from collections import Counter
from typing import NamedTuple

# Credits and caps are drawn as a number of calls, and are this many times as large on each quota.
SCALE = {"calls": 1, "tokens": 10}


class Plan(NamedTuple):
    calls: int
    tokens: int
    is_soft: bool
    per_seat: bool = False
    cap: int | None = None


# The default plan is small and soft, so a bill that rested on guessing it would show overage.
PLANS = {
    "free": Plan(calls=3, tokens=30, is_soft=True),
    "pro": Plan(calls=10, tokens=100, is_soft=True),
    "team": Plan(calls=4, tokens=40, is_soft=True, per_seat=True, cap=50),
    "capped": Plan(calls=20, tokens=80, is_soft=False),
    "large": Plan(calls=1_000_000, tokens=1_000_000, is_soft=False),
}


class Event(NamedTuple):
    """A change to a customer's terms. Their events divide their time into stages."""

    at: float  # 0 if it was there before their first call
    kind: str  # "plan", "seats", "cap", "grant", "expiry" or "period turn"
    value: object = None
    expires_at: float = float("inf")  # of a grant


class Bill(NamedTuple):
    used: int
    credits: int
    overage: int
    owed: int
    credits_left: int


class Quota:
    """One customer's standing on one quota, as events and use come one after another."""

    def __init__(self, name):
        self.name, self.plan, self.seats, self.own_cap = name, PLANS["free"], 1, None
        self.grants = Counter()  # what is left of them, by when it expires
        self.used = self.credits = self.overage = self.forgiven = 0
        self.included = self.overage_in_period = self.debt = 0

    def apply(self, event):
        match event.kind:
            case "plan":
                self.plan = PLANS[event.value]
            case "seats":
                self.seats = event.value
            case "cap":
                self.own_cap = event.value
            case "grant":
                self.use(0)  # a debt that an upgrade can pay is not taken from credits
                self.grants[event.expires_at] += event.value * SCALE[self.name]
                self.debt -= self._take_credits(self.debt)
            case "expiry":
                del self.grants[event.at]
            case "period turn":
                self.forgiven += self.debt
                self.included = self.overage_in_period = self.debt = 0

    def use(self, cost):
        """A larger amount first pays what is owed. The cost takes from the rest, and then from credits."""
        self.used += cost
        self.debt -= self._take_amount(self.debt)
        cost -= self._take_amount(cost)
        cost -= self._take_credits(cost)
        self.debt += cost - self._take_overage(cost)

    @property
    def cap(self):
        """The most overage in a period, or None if there is no bound."""
        if not self.plan.is_soft:
            return 0
        caps = [cap * SCALE[self.name] for cap in (self.plan.cap, self.own_cap) if cap is not None]
        return min(caps, default=None)

    def bill(self):
        return Bill(self.used, self.credits, self.overage, self.forgiven + self.debt, self.grants.total())

    def _take_amount(self, wanted):
        amount = getattr(self.plan, self.name) * (self.seats if self.plan.per_seat else 1)
        taken = min(wanted, max(amount - self.included, 0))
        self.included += taken
        return taken

    def _take_credits(self, wanted):
        taken = 0
        for expires_at in sorted(self.grants):
            part = min(wanted - taken, self.grants[expires_at])
            self.grants[expires_at] -= part
            taken += part
        self.credits += taken
        return taken

    def _take_overage(self, wanted):
        taken = wanted if self.cap is None else min(wanted, max(self.cap - self.overage_in_period, 0))
        self.overage += taken
        self.overage_in_period += taken
        return taken


def replay(name, events, uses):
    """`uses` has the use that follows each event, or None where the quota was not touched at all."""
    quota = Quota(name)
    for event, cost in zip(events, uses, strict=True):
        if event:
            quota.apply(event)
        if cost is not None:
            quota.use(cost)
    return quota.bill()


def could_run_out(events):
    """Whether the terms have ever been such as to refuse. A worker may go by old ones for some seconds."""
    quota = Quota("calls")
    for event, following in zip(events, [*events[1:], None], strict=True):
        quota.apply(event)
        has_applied = not following or following.at > event.at
        if has_applied and quota.cap is not None and quota.plan != PLANS["large"]:
            return True
    return False
