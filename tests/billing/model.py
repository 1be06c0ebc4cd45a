"""One customer's bill, charged one event at a time. It shares no code with the package.

It keeps every event, and plays them all again whenever it is asked. So a refund or a settlement only has to
change the amount of its own event.
"""

from calendar import monthrange
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache

# The amount, and whether it is soft.
PLANS = {
    "prepaid": (0, False),
    "free": (40, False),
    "plus": (120, False),
    "pro": (70, True),
    "payg": (0, True),
}


@cache
def month_around(day, billing_day):
    moment = datetime(day.year, day.month, day.day, tzinfo=UTC)
    starts = [
        datetime(year, month, min(billing_day, monthrange(year, month)[1]), tzinfo=UTC)
        for year in (moment.year - 1, moment.year, moment.year + 1)
        for month in range(1, 13)
    ]
    return max(each for each in starts if each <= moment), min(each for each in starts if each > moment)


@dataclass(eq=False)
class Event:
    kind: str  # use, grant, plan, day or reset
    at: datetime
    value: object = 0


@dataclass(eq=False)
class Debt:
    use: Event
    amount: int
    forgiven_at: datetime | None  # never, on a prepaid plan


@dataclass
class Books:
    plan: str = "free"
    billing_day: int = 1
    earliest_start: datetime = datetime(2000, 1, 1, tzinfo=UTC)
    resets: int = 0
    credits: int = 0
    since_reset: list = field(default_factory=list)  # of uses
    taken: Counter = field(default_factory=Counter)  # from the amount, by each use
    debts: list = field(default_factory=list)
    paid: dict = field(default_factory=lambda: defaultdict(Counter))  # for each use, by whom

    def period(self, moment):
        start, end = month_around(moment.date(), self.billing_day)
        return max(start, self.earliest_start), end

    def uses(self, moment):
        start, _ = self.period(moment)
        return [use for use in self.since_reset if use.at >= start]

    def left(self, moment):
        return max(PLANS[self.plan][0] - sum(self.taken[use] for use in self.uses(moment)), 0)

    def play(self, event):
        if event.kind == "plan":
            self.plan = event.value
        elif event.kind == "day":
            old_start, _ = self.period(event.at)
            self.billing_day, self.earliest_start = event.value, old_start
            self.earliest_start, _ = self.period(event.at)
        elif event.kind == "reset":
            self.since_reset, self.debts, self.resets = [], [], self.resets + 1
        elif event.kind == "grant":
            self.use(Event("use", event.at))
            self.credits += event.value
            self.credits -= self.pay_debts(self.credits, "credits")
        else:
            self.use(event)

    def use(self, use):
        (start, end), (amount, is_soft) = self.period(use.at), PLANS[self.plan]
        self.debts = [
            debt
            for debt in self.debts
            if debt.amount and (not debt.forgiven_at or (use.at < debt.forgiven_at and debt.use.at >= start))
        ]
        self.since_reset = [*self.uses(use.at), use]
        left = self.left(use.at)
        self.taken[use] += self.pay_debts(left, "included")
        included = min(use.value, left - self.taken[use])
        credits = min(use.value - included, self.credits)
        rest = use.value - included - credits
        self.taken[use] += included
        self.credits -= credits
        self.paid[use].update(
            {"included": included, "credits": credits, "overage" if is_soft else "owed": rest}
        )
        if rest and not is_soft:
            self.debts.append(Debt(use, rest, end if amount else None))

    def pay_debts(self, funds, payer):
        spent = 0
        for debt in self.debts:
            amount = min(debt.amount, funds - spent)
            debt.amount, spent = debt.amount - amount, spent + amount
            self.paid[debt.use].update({payer: amount, "owed": -amount})
        return spent


class Model:
    def __init__(self, now):
        self.now, self.events = now, []
        self.holds = {}  # for each one's event: its amount, when it lapses, and which count it is on

    def add(self, kind, value=0):
        self.events.append(event := Event(kind, self.now(), value))
        return event

    def hold(self, amount, lease):
        event = self.add("use")
        self.holds[event] = amount, self.now() + timedelta(seconds=lease), self.count()
        return event

    def settle(self, event, amount):
        event.value = amount
        self.holds.pop(event, None)

    def books(self, *more):
        books = Books()
        for event in (*self.events, *more):
            books.play(event)
        return books

    def terms(self):
        """The books without any use, which are quicker to get."""
        books = Books()
        for event in self.events:
            if event.kind not in ("use", "grant"):
                books.play(event)
        return books

    def count(self):
        """A new period or a reset begins a new one."""
        books = self.terms()
        return books.period(self.now())[0], books.resets

    def usage(self):
        now, count = self.now(), self.count()
        books = self.books(Event("use", now))
        held = sum(amount for amount, lapses_at, on in self.holds.values() if lapses_at > now and on == count)
        return {
            "used": sum(use.value for use in books.uses(now)) + held,
            "remaining": max(books.left(now) + books.credits - held, 0),
            "credits": books.credits,
            "overage": sum(books.paid[use]["overage"] for use in books.uses(now)),
            "owed": sum(debt.amount for debt in books.debts),
            "period_start": books.period(now)[0],
            "period_end": books.period(now)[1],
        }

    def admits(self, cost):
        return PLANS[self.terms().plan][1] or self.usage()["remaining"] >= max(cost, 1)

    def history(self):
        days = defaultdict(Counter)
        for use, paid in self.books().paid.items():
            days[use.at.date()].update(paid, used=use.value)
        columns = ("used", "credits", "overage", "owed")
        return {day: {name: sums[name] for name in columns} for day, sums in days.items() if sums["used"]}
