"""The process that sets customers up, changes their terms and reads their bills.

It serves no customer, so the workers learn of its edits only through the store or the database.
"""

import math
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import count

from ..sites import rules_file
from .load import Customer
from .replay import PLANS, SCALE, Bill, Event

DAY = 86_400
# The views go on saying "tokens", as code may after a rename.
NAMES = {"calls": ["calls", "requests", "hits"], "tokens": ["tokens", "units", "words"]}
CAPS = [0, 5, 25, 80]  # the last is above the team plan's own
SEATS = [2, 3, 5, 8]


def limit(quota, slug):
    plan = PLANS[slug]
    return (
        {"name": quota, "plan": slug, "rate": f"{getattr(plan, quota)}/month", "refund_on": "5xx"}
        | ({"counts": "charges"} if quota == "tokens" else {})
        | ({"mode": "soft"} if plan.is_soft else {})
        | ({"per_seat": True} if plan.per_seat else {})
        | ({"max_overage": plan.cap * SCALE[quota]} if plan.cap else {})
    )


RULES = (
    '[plans.free]\ndefault_for = "authenticated"\n'
    + "".join(f"[plans.{slug}]\n" for slug in PLANS if slug != "free")
    + rules_file(*(limit(quota, slug) for slug in PLANS for quota in SCALE))
)


class Office:
    def __init__(self, site, choices):
        self.site, self.random, self.numbers = site, choices, count(1)
        self.names, self.has_renamed = {quota: quota for quota in SCALE}, False
        self.drawn = Counter()  # what leaves no event; the run empties it after each fault

    def new_customers(self, how_many):
        """Each is on another plan. Two have an anchor, and one on a soft plan has a cap of their own."""
        customers = []
        for number, plan in enumerate(self.random.sample(list(PLANS), how_many)):
            anchor = soon(-self.random.uniform(1, 27) * DAY) if number < 2 else None
            customers.append(customer := self._new_customer(plan, anchor))
            if credits := self.random.choice([0, 4, 12, 40]):
                self._grant(customer, credits, self.random.choice([None, soon(DAY)]))
        soft = [each for each in customers if PLANS[latest(each, "plan")].is_soft]
        self._set_cap(self.random.choice(soft), self.random.choice(CAPS[:3]))
        return customers

    def new_customers_with_deadlines(self, seconds):
        """One whose credits expire in a little more than that time, and one whose period turns then."""
        plans = [plan for plan in PLANS if plan != "large"]  # on which neither would show in the bill
        expiring = self._new_customer(self.random.choice(plans))
        self._grant(expiring, self.random.choice([4, 12]))
        expires_at = soon(seconds + self.random.uniform(0, 0.3))
        self._grant(expiring, self.random.choice([40, 1000, 1000]), expires_at)
        expiring.add(Event(expires_at, "expiry"))
        turning = self._new_customer(self.random.choice(plans), soon(seconds + self.random.uniform(0, 0.3)))
        turning.add(Event(turning.anchor, "period turn"))
        return [expiring, turning]

    def make_changes(self, load):
        """Changes seats, credits, a cap and a plan, each of another customer. Returns how many changes."""
        changes = {}
        for change, suits in (
            (self._change_seats, lambda each: PLANS[latest(each, "plan")].per_seat),
            # A turn could come during the call, and nobody would know whether the grant had paid a debt.
            (self._top_up, lambda each: all(event.kind != "period turn" for event in each.events)),
            (self._change_cap, lambda each: PLANS[latest(each, "plan")].is_soft),
            (self._change_plan, lambda each: True),
        ):
            if suitable := [each for each in load.customers if suits(each) and each not in changes]:
                changes[self.random.choice(suitable)] = change
        with load.holding_back(changes):
            for customer, change in changes.items():
                change(customer)
        return len(changes)

    def perhaps_rename(self):
        """A rename makes every cache stale, which could hide a missed change to a customer. So it is rare."""
        if self.random.random() < 0.25 or not self.has_renamed:
            self._rename(self.random.choice(list(SCALE)))

    def bills(self, subjects):
        """By subject and quota. A row under a name that its quota no longer has is an error."""
        quotas, parts, bills = {name: quota for quota, name in self.names.items()}, defaultdict(Counter), {}
        for row in self.site.call("history"):
            parts[row["subject"], quotas[row["name"]]].update({part: row[part] for part in Bill._fields[:4]})
        for subject in subjects:
            for item in self.site.call("usage", subject):
                key = subject, quotas[item["name"]]
                bills[key] = Bill(*(parts[key][part] for part in Bill._fields[:4]), item["credits"])
        return bills

    def by_model(self, subject, quota):
        rows = self.site.call("breakdown", subject, self.names[quota], "model")
        return Counter({row["group"]["model"]: row["used"] for row in rows})

    def _new_customer(self, plan, anchor=None):
        customer = Customer(f"org:{next(self.numbers)}")
        customer.anchor = anchor
        self.drawn["anchors"] += bool(anchor)
        if plan == "free" and not anchor:  # a customer with no rows at all takes another way through a worker
            customer.add(Event(0, "plan", plan))
        else:
            self._subscribe(customer, plan, self.random.choice(SEATS))
        return customer

    def _change_seats(self, customer):
        seats = self._other_than(latest(customer, "seats"), SEATS)
        self._subscribe(customer, latest(customer, "plan"), seats)

    def _top_up(self, customer):
        self._grant(customer, self.random.choice([4, 12, 40]), self.random.choice([None, soon(2 * DAY)]))

    def _change_cap(self, customer):
        self._set_cap(customer, self._other_than(latest(customer, "cap"), [*CAPS, None]))

    def _change_plan(self, customer):
        plan = self._other_than(latest(customer, "plan"), PLANS)
        if PLANS[plan].per_seat or self.random.random() < 0.5:
            self._subscribe(customer, plan, self.random.choice(SEATS))
        else:
            self.site.call("set_plan", customer.subject, None if plan == "free" else plan)
            record(customer, "plan", plan)

    def _subscribe(self, customer, plan, seats):
        seats = seats if PLANS[plan].per_seat else 1
        slug, anchor = None if plan == "free" else plan, as_datetime(customer.anchor)
        self.site.call("set_subscription", customer.subject, slug, anchor=anchor, quantity=seats)
        if plan != latest(customer, "plan"):
            record(customer, "plan", plan)
        if PLANS[plan].per_seat:
            record(customer, "seats", seats)

    def _grant(self, customer, calls, expires_at=None):
        for quota, name in self.names.items():
            amount = calls * SCALE[quota]
            self.site.call("grant", customer.subject, name, amount, expires_at=as_datetime(expires_at))
        record(customer, "grant", calls, expires_at or math.inf)

    def _set_cap(self, customer, calls):
        for quota, name in self.names.items():
            self.site.call("set_overage_cap", customer.subject, name, calls and calls * SCALE[quota])
        record(customer, "cap", calls)

    def _rename(self, quota):
        """It changes no terms, so no call is held back for it."""
        former = self.names[quota]
        self.names[quota] = self._other_than(former, NAMES[quota])
        # The other plans' limits of that name follow this one.
        renamed = limit(quota, "pro") | {"name": self.names[quota], "renamed_from": former}
        response = self.site.get("/apply/", rules_file(renamed))
        assert f"rename limit {former} -> {self.names[quota]}" in response.body.decode(), self.site.log
        self.drawn["renames"] += 1
        self.has_renamed = True

    def _other_than(self, present, values):
        return self.random.choice([value for value in values if value != present])


def record(customer, *event):
    """Only a customer whom the load is calling has to be held back. Any other is still being set up."""
    customer.add(Event(time.time() if customer.is_held else 0, *event))


def latest(customer, kind):
    return next((event.value for event in reversed(customer.events) if event.kind == kind), None)


def soon(seconds):
    """In whole milliseconds, as the package keeps times."""
    return round(time.time() + seconds, 3)


def as_datetime(moment):
    return moment and datetime.fromtimestamp(moment, UTC)
