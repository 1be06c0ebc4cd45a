"""A year of ten customers, billed with nothing but the manual's recipes."""

from collections import defaultdict
from datetime import timedelta
from io import BytesIO, StringIO
from types import SimpleNamespace

from django.core.management import call_command

from django_ratelimit_plans import charge, history, reserve, statements, subscription, testing
from django_ratelimit_plans.rules import applying, rules_file
from tests.manual import sample
from tests.quotas.helpers import at

ANCHOR = at("2090-01-05 14:37")  # two recipes read the real clock, so this is ahead of it
USED_ON_THE_10TH = {
    "team": [900_000],
    "heavy": [1_200_000],
    "leaves": [1_100_000] * 5 + [5000] * 7,
    "resumes": [1_100_000],
    "upgrades": [1_300_000],
    "budget": [1_200_000],
    "top-up": [1_200_000],
    "refunded": [1_200_000],
    "rolls-over": [600_000, 1_500_000],
    "long-job": [1_000_000],
}
# At 20 cents for each thousand past a million.
INVOICED = {
    "heavy": [4000] * 12,
    "leaves": [2000] * 4 + [3000],
    "resumes": [2000] * 12,
    "upgrades": [6000] * 3,
    "budget": [1000] * 12,
    "top-up": [2000] + [4000] * 9,
    "refunded": [4000] * 10,
    "rolls-over": [2000] * 6,
    "long-job": [1600],
}


class Business:
    def __init__(self, clock):
        self.clock, self.invoices, self.provider, names = clock, {}, {}, {"__name__": "sample"}
        for page, containing in (("billing", "1,000,000/month"), ("subscriptions", "per_seat")):
            applying.apply(rules_file.read(BytesIO(sample(f"docs/{page}.md", containing, "toml").encode())))
        exec(sample("docs/subscriptions.md", "def subscription_changed"), names)
        for name in ("invoice_overage", "budget_changed", "top_up_paid", "roll_over"):
            exec(sample("docs/billing.md", f"def {name}"), names)
        self.recipes = SimpleNamespace(**names)

    def webhook(self, name, **changes):
        """Each comes twice."""
        new = SimpleNamespace(is_over=False, plan="pro", anchor=ANCHOR, seats=1, cancels_at=None)
        vars(current := self.provider.setdefault(name, new)).update(changes)
        for _ in range(2):
            self.recipes.subscription_changed(f"org:{name}", lambda: current)

    def send_invoice(self, subject, cents, key):
        self.invoices.setdefault(key, (subject.removeprefix("org:"), cents))
        return key

    def daily_job(self):
        for statement in statements("org:rolls-over", invoiced=False):
            self.recipes.roll_over(statement, 1_000_000)
        self.recipes.invoice_overage(self.send_invoice)
        call_command("ratelimit", "prune", stdout=StringIO())

    def use(self, month):
        for name, amounts in USED_ON_THE_10TH.items():
            for _ in range(2):  # the task is retried
                charge(f"org:{name}", "monthly", amounts[month % len(amounts)], reference=f"month-{month}")


def test_a_year_of_ten_customers(starter, store):
    with testing.clock(ANCHOR) as clock:
        business, jobs, revoked = Business(clock), [], []
        recipes, webhook = business.recipes, business.webhook
        for name in USED_ON_THE_10TH:
            webhook(name, **({"plan": "team", "seats": 10} if name == "team" else {}))
        recipes.budget_changed("org:budget", 1000)
        for _ in range(2):
            recipes.top_up_paid("org:top-up", "pay_1", 500_000)
        recipes.top_up_paid("org:refunded", "pay_2", 300_000)
        recipes.top_up_paid("org:refunded", "promotion", 300_000, expires_at=at("2090-03-01"))
        events = [
            ("02-12", lambda: revoked.append(recipes.top_up_refunded("org:refunded", "pay_2"))),
            ("03-12", lambda: webhook("resumes", cancels_at=at("2090-04-05 14:37"))),
            ("03-20", lambda: webhook("resumes", cancels_at=None)),
            ("03-12", lambda: webhook("upgrades", plan="enterprise")),
            ("03-13", lambda: charge("org:upgrades", "monthly", 400_000)),
            ("04-05 14:00", lambda: jobs.append(reserve("org:long-job", "monthly", 200_000).__enter__())),
            ("04-07", lambda: jobs.pop().settle(80_000)),
            ("05-12", lambda: webhook("leaves", cancels_at=at("2090-06-05 14:37"))),
            ("06-05 09:00", lambda: charge("org:leaves", "monthly", 50_000)),
            ("06-08", lambda: webhook("leaves", is_over=True)),
        ]
        for month in range(12):
            events += [(f"{month + 1:02}-{day:02}", business.daily_job) for day in (6, 25)]
            events.append((f"{month + 1:02}-10", lambda month=month: business.use(month)))
        for moment, event in sorted(events, key=lambda each: each[0]):
            clock.advance(at(f"2090-{moment}") - clock.now())
            event()
        clock.advance(timedelta(days=14))
        business.daily_job()

        invoiced = defaultdict(list)
        for name, cents in business.invoices.values():
            invoiced[name].append(cents)
        assert invoiced == INVOICED
        assert (revoked, subscription("org:leaves").plan) == ([200_000], "free")
        assert (len(list(statements(invoiced=True))), list(statements(invoiced=False))) == (120, [])
        assert sum(row.overage for row in history()) * 20 == sum(map(sum, INVOICED.values())) * 1000
        assert {row.subject for row in history() if row.owed} == {"org:budget"}
        exec(sample("docs/subscriptions.md", "def price_list"), names := {})
        assert names["price_list"]()["Pro"] == ["1,000,000 a month, then overage", "1,000 a minute"]
