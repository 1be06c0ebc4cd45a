"""Long random histories, against the plain model in model.py."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.http import HttpResponse

from django_ratelimit_plans import (
    LimitExceeded,
    breakdown,
    charge,
    grant,
    history,
    ratelimit,
    reserve,
    reset,
    revoke,
    set_overage_cap,
    set_plan,
    set_subscription,
    statements,
    subscription,
    testing,
    usage,
    waive,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Checkpoint
from tests.shortcuts import limit, seeds

from .model import CAPS, LONG_AGO, NEVER, PER_SEAT, PLANS, Model, midnight_before

STEPS = {
    "charge": 10,
    "reserve": 22,
    "settle": 18,
    "request": 6,
    "wait": 16,
    "go_to_period_end": 1,
    "change_plan": 6,
    "subscribe": 3,
    "replay_subscription": 1,
    "charge_with_reference": 3,
    "change_cap": 3,
    "grant": 6,
    "revoke": 2,
    "close": 4,
    "reset": 1,
    "change_billing_day": 2,
    "lose_the_store": 2,
    "compare": 8,
}
TAGS = ["large", "small", None]


def as_counts(rows):
    return Counter({(row.group["day"], row.group["model"]): row.used for row in rows})


class Customer:
    """Does each step to the package and to the model."""

    steps = STEPS

    def __init__(self, user, store, clock, rf, seed, yearly_plans):
        self.user, self.store, self.clock, self.rf = user, store, clock, rf
        self.dice, self.model = random.Random(seed), Model(clock.now, yearly_plans)
        self.open, self.answers = [], Counter()
        self.extra_dice = random.Random(1000 + seed)  # for tags and waivers, which change no usage
        self.breakdowns = {}  # by the statement's id
        self.grants, self.references, self.closed, self.subscribed_at = [], set(), {}, None

    def step(self):
        (name,) = self.dice.choices(list(self.steps), list(self.steps.values()))
        getattr(self, name)()
        if self.extra_dice.random() < 0.03:
            self.waive()

    def charge(self):
        amount, tag = self.dice.randint(1, 25), self.extra_dice.choice(TAGS)
        charge(self.user, "tokens", amount, tags={"model": tag})
        self.model.add("use", amount).tag = tag

    def reserve(self):
        amount, lease = self.dice.randint(1, 30), self.dice.choice([60, 3600, 10 * 86_400])
        expected, tag = self.model.admits(amount), self.extra_dice.choice(TAGS)
        try:
            reservation = reserve(self.user, "tokens", amount, lease=lease, tags={"model": tag}).__enter__()
        except LimitExceeded:
            reservation = None
        assert bool(reservation) == expected
        self.answers[expected] += 1
        if reservation:
            self.open.append((reservation, self.model.hold(amount, lease), self.model.count()))
            self.open[-1][1].tag = tag

    def settle(self):
        if self.open:
            reservation, event, count = self.open.pop(self.dice.randrange(len(self.open)))
            reservation.settle(actual := self.dice.choice([0, self.dice.randint(1, 35)]))
            self.model.settle(event, actual)
            self.after_late_change(event, count)

    def request(self):
        """Other steps come between its charge and its refund."""
        request, status, events = self.rf.get("/api/plain/"), self.dice.choice([200, 500]), []
        request.user = self.user

        @ratelimit
        def view(request):
            amount, tag = self.dice.randint(1, 25), self.extra_dice.choice(TAGS)
            charge(request, "tokens", amount, tags={"model": tag})
            events.extend([self.model.add("use", amount), self.model.count()])
            events[0].tag = tag
            for _ in range(self.dice.randrange(4)):
                self.step()
            return HttpResponse(status=status)

        expected = status if self.model.admits(0) else 429
        assert view(request).status_code == expected
        if expected == 500:
            self.model.settle(events[0], 0)
            self.after_late_change(*events)

    def after_late_change(self, event, count):
        """A change to another period's use reaches this period's counter with the next write."""
        start, _, window = self.model.count()
        if (start, window) != (count[0], count[2]):
            while event.at >= start and self.open:  # a counter that must catch up drops its holds
                self.settle()
            writer.stop()

    def wait(self):
        self.clock.advance(self.dice.choice([0.001, 3, 600, 40_000, 86_400, 4 * 86_400]))

    def go_to_period_end(self):
        self.clock.advance(
            max(self.model.usage()["period_end"] - self.clock.now() - timedelta(seconds=2), timedelta())
        )

    def change_plan(self):
        set_plan(self.user, plan := self.dice.choice(list(PLANS)))
        self.model.add("plan", plan)

    def choose_anchor(self):
        """The ledger cannot split a day that has passed, so an anchor is now or at a midnight."""
        now = self.clock.now()
        anchor = midnight_before(now) + timedelta(days=self.dice.randint(-20, 9))
        return now if self.dice.random() < 0.6 or not self.model.terms().is_anchored else anchor

    def subscribe(self):
        self.clock.advance(0.001)
        anchor, now, dice = self.choose_anchor(), self.clock.now(), self.dice
        plan, seats, then = dice.choice([*PLANS, "team"]), dice.randint(1, 4), dice.choice([None, "team"])
        end = dice.choice([None, max(anchor, now) + timedelta(hours=dice.randint(1, 200))])
        options = {"anchor": anchor, "quantity": seats, "ends_at": end, "then": end and then}
        assert set_subscription(self.user, plan, **options, as_of=now)
        self.model.add("subscribe", (plan, seats, anchor, end or NEVER, then or "free"))
        self.subscribed_at = now

    def replay_subscription(self):
        if self.subscribed_at:
            assert not set_subscription(self.user, "plus", as_of=self.subscribed_at - timedelta(seconds=1))

    def charge_with_reference(self):
        # A reference is kept for 400 days, so each year has its own.
        reference, amount = f"job-{self.clock.now().year}-{self.dice.randrange(15)}", self.dice.randint(1, 25)
        is_new = reference not in self.references
        assert charge(self.user, "tokens", amount, reference=reference, tags={"model": "job"}) == is_new
        self.references.add(reference)
        if is_new:
            self.model.add("use", amount).tag = "job"

    def change_cap(self):
        set_overage_cap(self.user, "tokens", cap := self.dice.choice([None, None, 0, 20, 90]))
        self.model.add("cap", cap)

    def grant(self):
        amount, seconds = self.dice.randint(10, 60), self.dice.choice([0, 3, 50_000, 20 * 86_400])
        end = self.clock.now() + timedelta(seconds=seconds) if seconds else None
        grant(self.user, "tokens", amount, reference=len(self.grants), expires_at=end)
        self.grants.append(self.model.add("grant", (amount, end or NEVER)))

    def revoke(self):
        if self.grants:
            number = self.dice.randrange(max(len(self.grants) - 3, 0), len(self.grants))
            assert revoke(self.user, "tokens", number) == self.model.unspent(self.grants[number])
            self.model.add("revoke", self.grants[number])

    def close(self):
        found = list(statements(self.user))
        for each in found:
            if each.id not in self.closed:
                expected = self.model.totals(each.start, each.end)
                assert {name: getattr(each, name) for name in expected} == expected
                uses = [use for use, _ in self.model.paid_in(each.start, each.end)]
                self.breakdowns[each.id] = self.model.by_day_and_tag(uses)
            if each.start > self.clock.now() - timedelta(days=100):
                assert as_counts(each.breakdown(["day", "model"])) == self.breakdowns[each.id]
            assert sum(each.due_by_plan.values()) == each.overage + each.adjustment
            assert each == self.closed.setdefault(each.id, each)
        assert len(found) == len(self.closed)
        edges = [edge for each in found for edge in (each.start, each.end)]
        assert edges == sorted(edges)
        this_month, _ = self.model.terms().period(self.clock.now(), "month")
        assert all(edge <= this_month for edge in edges)

    def periods(self):
        """Those of the statements, and then all that is to come."""
        closed = [(each.start, each.end) for each in self.closed.values()]
        return [*closed, (closed[-1][1] if closed else LONG_AGO, NEVER)]

    def waive(self):
        self.close()
        periods, reference = self.periods(), f"waiver-{self.answers['waivers']}"
        due = {period: self.model.due(*period).total() for period in periods}
        with pytest.raises(ValueError, match="not yet waived"):
            waive(self.user, "tokens", sum(due.values()) + 1, reference=reference)
        # Older periods may be pruned before a late change to them is stated.
        if most := sum(due[each] for each in periods if each[1] > self.clock.now() - timedelta(days=200)):
            amount = self.extra_dice.choice([most, self.extra_dice.randint(1, most), min(most, 10)])
            assert waive(self.user, "tokens", amount, reference=reference)
            assert not waive(self.user, "tokens", amount, reference=reference)
            self.model.waive(amount, periods)
            self.answers["waivers"] += 1

    def reset(self):
        reset(self.user, "tokens")
        self.model.add("reset")

    def change_billing_day(self):
        plan, day = self.model.terms().plan, self.dice.choice([1, 9, 20, 31])
        set_plan(self.user, plan, quota_day=day)
        self.model.add("plan", plan)
        self.model.add("day", day)

    def lose_the_store(self):
        writer.stop()
        self.store.clear()
        self.model.holds.clear()

    def compare(self):
        if self.dice.random() < 0.5:
            self.compare_usage()
        else:
            self.compare_history()

    def compare_usage(self):
        expected, (item,) = self.model.usage(), usage(self.user)
        assert {name: getattr(item, name) for name in expected} == expected
        books, found = self.model.terms(), subscription(self.user)
        assert (found.plan, found.quantity, found.ends_at or NEVER) == (
            books.plan,
            books.seats,
            books.ends_at,
        )
        assert (found.period_start, found.period_end) == books.period(self.clock.now(), "month")

    def compare_history(self):
        first = self.clock.now().date() - timedelta(days=self.dice.choice([3, 40, 390]))
        columns = ("used", "credits", "overage", "owed")
        found = {
            row.day: {name: getattr(row, name) for name in columns} for row in history(self.user, start=first)
        }
        assert found == {day: row for day, row in self.model.history().items() if day >= first}
        uses = [each for each in self.model.events if each.kind == "use" and each.at.date() >= first]
        rows = breakdown(self.user, "tokens", ["day", "model"], start=first)
        assert as_counts(rows) == self.model.by_day_and_tag(uses)


class YearlyCustomer(Customer):
    """Lives through several years, in which periods move seldom enough for some to run to their end."""

    steps = STEPS | {"subscribe": 1.5, "change_billing_day": 0.4, "reset": 0.5, "skip_weeks": 9, "prune": 2}

    def skip_weeks(self):
        self.go_to(self.clock.now() + timedelta(days=self.dice.randint(7, 45)))

    def go_to_period_end(self):
        self.go_to(self.model.usage()["period_end"] - timedelta(seconds=2))

    def go_to(self, moment):
        """A statement is adjusted only for 400 days, so old holds are settled and months are closed."""
        while (left := moment - self.clock.now()) > timedelta():
            self.clock.advance(min(left, timedelta(days=60)))
            while self.open and self.open[0][1].at < self.clock.now() - timedelta(days=120):
                self.settle()
            if left > timedelta(days=35):
                self.close()

    def choose_anchor(self):
        books, dice = self.model.terms(), self.dice
        if self.model.yearly_plans != set(PLANS):
            # A day of a yearly quota is not divided, so a month's cap could not tell which part is its own.
            self.clock.advance(midnight_before(self.clock.now()) + timedelta(days=1) - self.clock.now())
        now = self.clock.now()
        anchors = [
            now,
            midnight_before(now) + timedelta(days=dice.randint(-300, 60)),
            datetime(now.year - 1, dice.choice([1, 3, 5, 7, 8, 10, 12]), books.billing_day, tzinfo=UTC),
            datetime(2024, 2, 29, tzinfo=UTC),
        ]
        return dice.choice(anchors) if books.is_anchored else now

    def prune(self):
        self.close()
        call_command("ratelimit", "prune", stdout=StringIO())


YEARLY_PLANS = {"months": set(), "years": set(PLANS), "both": {"plus", "pro", "team"}}


@pytest.mark.parametrize("seed", seeds(6, quick=2))
@pytest.mark.parametrize("periods", YEARLY_PLANS)
def test_the_bill_is_that_of_charging_one_event_at_a_time(store, sam, rf, periods, seed):
    yearly = YEARLY_PLANS[periods]
    for plan, (amount, is_soft) in PLANS.items():
        mode = "soft" if is_soft else "enforce"
        billing = {"mode": mode, "per_seat": plan in PER_SEAT, "max_overage": CAPS.get(plan)}
        rate = f"{amount}/{'year' if plan in yearly else 'month'}"
        limit(rate, "tokens", of=plan, counts="charges", refund_on="5xx", **billing)
    with testing.clock(datetime(2027, 1, 20, 12, tzinfo=UTC)) as clock:
        customer = (YearlyCustomer if yearly else Customer)(sam, store, clock, rf, seed, yearly)
        for _ in range(400):
            customer.step()
        customer.compare_history()
        totals = sum(map(Counter, customer.model.history().values()), Counter())
        assert totals.keys() >= {"credits", "overage"}
        assert min(customer.answers[True], customer.answers[False]) > 0
        assert Checkpoint.objects.filter(summary__isnull=not yearly).exists()
        assert not yearly or clock.now() > datetime(2029, 3, 1, tzinfo=UTC)

        while customer.open:
            customer.settle()
        writer.stop()
        clock.advance(timedelta(days=63))
        customer.close()
        overage = sum(each["overage"] for each in customer.model.history().values())
        due, stated = sum((customer.model.due(*each) for each in customer.periods()), Counter()), Counter()
        for each in statements(sam):
            stated.update(each.due_by_plan)
        assert stated == due
        assert due.total() < overage  # so something has been waived
        clock.advance(timedelta(days=307))
        call_command("ratelimit", "prune", stdout=StringIO())
        customer.compare_history()
        customer.compare_usage()
        customer.close()
