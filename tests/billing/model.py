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
    "team": (15, True),
}
PER_SEAT = {"team", "free"}
CAPS = {"team": 50}
WINDOWS = ("month", "year")
LONG_AGO, NEVER = datetime(2000, 1, 1, tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


def midnight_before(moment):
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


@cache
def period_around(moment, months, billing_day, time_of_day):
    """A period begins in each of the months: all twelve, or for a year only one."""
    starts = [
        datetime(year, month, min(billing_day, monthrange(year, month)[1]), tzinfo=UTC) + time_of_day
        for year in (moment.year - 1, moment.year, moment.year + 1)
        for month in months
    ]
    return max(each for each in starts if each <= moment), min(each for each in starts if each > moment)


@dataclass(eq=False)
class Event:
    kind: str  # use, grant, revoke, plan, subscribe, day, cap or reset
    at: datetime
    value: object = 0
    window: str = "month"  # of the quota that a use was under
    period_end: datetime = NEVER  # as it stood at the time of a use
    plan: str = ""  # of a use
    tag: str | None = None


@dataclass(eq=False)
class Debt:
    use: Event
    amount: int
    forgiven_at: datetime | None  # never, on a prepaid plan

    def stands(self, use, period_start):
        is_cut_short = self.use.window == use.window and self.use.at < period_start
        return not self.forgiven_at or (use.at < self.forgiven_at and not is_cut_short)


@dataclass
class RecordedUsage:
    yearly_plans: frozenset = frozenset()
    plan: str = "free"
    seats: int = 1
    ends_at: datetime = NEVER
    then: str = "free"
    own_cap: int | None = None
    billing_day: int = 1
    time_of_day: timedelta = timedelta()
    is_anchored: bool = False
    first_month: int = 1
    earliest_start: dict = field(default_factory=lambda: dict.fromkeys(WINDOWS, LONG_AGO))
    resets: int = 0
    grants: dict = field(default_factory=dict)  # what is left, by the event of each that has not ended
    since_reset: list = field(default_factory=list)  # of uses
    overages: list = field(default_factory=list)  # each with its time
    taken: Counter = field(default_factory=Counter)  # from the amount, by each use
    debts: list = field(default_factory=list)
    paid: dict = field(default_factory=lambda: defaultdict(Counter))  # for each use, by whom

    @property
    def credits(self):
        return sum(self.grants.values())

    @property
    def amount(self):
        return PLANS[self.plan][0] * (self.seats if self.plan in PER_SEAT else 1)

    @property
    def cap(self):
        caps = [each for each in (CAPS.get(self.plan), self.own_cap) if each is not None]
        return min(caps) if caps and PLANS[self.plan][1] else None

    @property
    def windows(self):
        return WINDOWS if self.yearly_plans else WINDOWS[:1]

    @property
    def window(self):
        return "year" if self.plan in self.yearly_plans else "month"

    def period(self, moment, window=None):
        window = window or self.window
        months = (self.first_month,) if window == "year" else range(1, 13)
        start, end = period_around(moment, months, self.billing_day, self.time_of_day)
        return max(start, self.earliest_start[window]), end

    def uses(self, moment):
        start, _ = self.period(moment)
        return [use for use in self.since_reset if use.at >= start and use.window == self.window]

    def left(self, moment):
        return max(self.amount - sum(self.taken[use] for use in self.uses(moment)), 0)

    def overage_left(self, moment):
        if self.cap is None:
            return float("inf") if PLANS[self.plan][1] else 0
        start, _ = self.period(moment)
        return max(self.cap - sum(use_overage for at, use_overage in self.overages if at >= start), 0)

    def pass_time(self, moment):
        if self.ends_at <= moment:
            self.change_plan(self.then)
        self.grants = {grant: left for grant, left in self.grants.items() if grant.value[1] > moment}

    def change_plan(self, plan):
        self.plan, self.ends_at, self.seats = plan, NEVER, 1 if plan == "free" else self.seats

    def move_periods(self, moment, first_month, billing_day, time_of_day):
        self.earliest_start = {window: self.period(moment, window)[0] for window in WINDOWS}
        self.first_month, self.billing_day, self.time_of_day = first_month, billing_day, time_of_day
        self.earliest_start = {window: self.period(moment, window)[0] for window in WINDOWS}

    def play(self, event):
        self.pass_time(event.at)
        if event.kind == "plan":
            self.change_plan(event.value)
        elif event.kind == "subscribe":
            self.plan, self.seats, anchor, self.ends_at, self.then = event.value
            self.move_periods(event.at, anchor.month, anchor.day, anchor - midnight_before(anchor))
            self.is_anchored = True
        elif event.kind == "day":
            self.move_periods(event.at, 1, event.value, timedelta())
            self.is_anchored = False
        elif event.kind == "cap":
            self.own_cap = event.value
        elif event.kind == "reset":
            self.since_reset, self.debts, self.resets = [], [], self.resets + 1
        elif event.kind == "grant":
            self.use(Event("use", event.at))
            self.grants[event] = event.value[0] - self.pay_debts(event.value[0], "credits")
        elif event.kind == "revoke":
            self.grants.pop(event.value, None)
        else:
            self.use(event)

    def use(self, use):
        start, end = self.period(use.at)
        use.window, use.period_end, use.plan = self.window, end, self.plan
        self.debts = [debt for debt in self.debts if debt.amount and debt.stands(use, start)]
        earliest = min(self.period(use.at, window)[0] for window in self.windows)
        self.since_reset = [*(each for each in self.since_reset if each.at >= earliest), use]
        left = self.left(use.at)
        self.taken[use] += self.pay_debts(left, "included")
        included = min(use.value, left - self.taken[use])
        self.taken[use] += included
        rest = use.value - included
        for grant in sorted(self.grants, key=lambda each: each.value[1]):
            spent = min(rest, self.grants[grant])
            self.grants[grant], rest = self.grants[grant] - spent, rest - spent
        credits, overage = use.value - included - rest, min(rest, self.overage_left(use.at))
        self.overages += [(use.at, overage)] if overage else []
        self.paid[use].update(included=included, credits=credits, overage=overage, owed=rest - overage)
        if rest > overage:
            self.debts.append(Debt(use, rest - overage, end if self.amount else None))

    def pay_debts(self, funds, payer):
        spent = 0
        for debt in self.debts:
            amount = min(debt.amount, funds - spent)
            debt.amount, spent = debt.amount - amount, spent + amount
            self.paid[debt.use].update({payer: amount, "owed": -amount})
        return spent


class Model:
    def __init__(self, now, yearly_plans=frozenset()):
        self.now, self.yearly_plans, self.events = now, yearly_plans, []
        self.holds = {}  # for each one's event: its amount, when it lapses, and which count it is on
        self.waived = Counter()  # by use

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
        books = RecordedUsage(self.yearly_plans)
        for event in (*self.events, *more):
            books.play(event)
        return books

    def terms(self):
        """The books without any use, which are quicker to get."""
        books = RecordedUsage(self.yearly_plans)
        for event in self.events:
            if event.kind not in ("use", "grant"):
                books.play(event)
        books.pass_time(self.now())
        return books

    def count(self):
        """A new period or a reset begins a new one."""
        books = self.terms()
        return books.period(self.now())[0], books.resets, books.window

    def held(self):
        now, count = self.now(), self.count()
        return sum(amount for amount, lapses_at, on in self.holds.values() if lapses_at > now and on == count)

    def usage(self):
        now, held = self.now(), self.held()
        books = self.books(Event("use", now))
        return {
            "used": sum(use.value for use in books.uses(now)) + held,
            "remaining": max(books.left(now) + books.credits - held, 0),
            "credits": books.credits,
            "overage": sum(books.paid[use]["overage"] for use in books.uses(now)),
            "owed": sum(debt.amount for debt in books.debts),
            "limit": books.amount,
            "max_overage": books.cap,
            "period_start": books.period(now)[0],
            "period_end": books.period(now)[1],
        }

    def admits(self, cost):
        books = self.books(Event("use", self.now()))
        room = books.left(self.now()) + books.credits + books.overage_left(self.now())
        return room - self.held() >= max(cost, 1)

    def unspent(self, grant):
        return self.books(Event("use", self.now())).grants.get(grant, 0)

    def paid_in(self, start, end):
        """Who has paid for each use of a statement's period."""
        for use, paid in self.books().paid.items():
            # A day of a yearly quota is not divided between two statements, unless the year ends in it.
            day_end = min(midnight_before(use.at) + timedelta(days=1), use.period_end)
            if start < day_end <= end if use.window == "year" else start <= use.at < end:
                yield use, paid

    def totals(self, start, end):
        totals = Counter()
        for use, paid in self.paid_in(start, end):
            totals.update(paid, used=use.value)
        return {name: totals[name] for name in ("used", "included", "credits", "overage")}

    def by_day_and_tag(self, uses):
        sums = Counter()
        for use in uses:
            sums[use.at.date(), use.tag] += use.value
        return +sums

    def due(self, start, end):
        """A period's overage by plan, less its waivers. Those never make it negative."""
        due = Counter()
        for use, paid in self.paid_in(start, end):
            due[use.plan] += paid["overage"] - self.waived[use]
        return +due

    def waive(self, amount, periods):
        for period in reversed(periods):
            due = self.due(*period)
            for use, paid in reversed(list(self.paid_in(*period))):
                taken = max(min(amount, due[use.plan], paid["overage"] - self.waived[use]), 0)
                self.waived[use] += taken
                due[use.plan] -= taken
                amount -= taken

    def history(self):
        days = defaultdict(Counter)
        for use, paid in self.books().paid.items():
            days[use.at.date()].update(paid, used=use.value)
        columns = ("used", "credits", "overage", "owed")
        return {day: {name: sums[name] for name in columns} for day, sums in days.items() if sums["used"]}
