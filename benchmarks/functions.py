"""Each public function, on a small site and on one with 100,000 subscribers and 1,000 limits.

A call's time includes the write that follows it. The customer has used a quota on each of 60 days.
"""

from datetime import timedelta
from itertools import count
from statistics import median
from time import perf_counter

from django.conf import settings
from django.db import connection
from django.utils import timezone

from tests.servers import PostgreSQL

from .crowd import add_copies, in_new_process
from .timing import client, set_up, table, verdict

CALLS = 15
SIZES = {"small": (100, 0), "large": (100_000, 1000)}  # subscribers, and limits besides the starter rules'
ME = "org:0"


def fill(subscribers, limits):
    from django_ratelimit_plans import charge, set_subscription, statements, testing
    from django_ratelimit_plans.db.writer import writer
    from django_ratelimit_plans.models import Endpoint, Limit
    from django_ratelimit_plans.rules.applying import add_starter_rules

    with testing.clock(timezone.now() - timedelta(days=60)) as clock:
        add_starter_rules()
        Limit.objects.filter(name="monthly", plan__slug="pro").update(mode="soft")
        endpoints = Endpoint.objects.bulk_create(
            Endpoint(slug=f"e{n}", paths=f"/e{n}/*") for n in range(limits)
        )
        Limit.objects.bulk_create(Limit(name=each.slug, endpoint=each, rate="9/m") for each in endpoints)
        set_subscription(ME, "pro", anchor=clock.now())
        for _ in range(60):
            charge(ME, "monthly", 1)
            writer.stop()
            clock.advance(86_400)
    list(statements())
    add_copies(ME, subscribers)


def functions():
    import django_ratelimit_plans as app

    numbers = count(1)

    def reserve():
        with app.reserve(ME, "monthly", 5) as reservation:
            reservation.settle(1)

    def granted():
        app.grant("org:7", "monthly", 1, reference=(reference := next(numbers)))
        return reference

    return {
        "charge": lambda: app.charge(ME, "monthly", 1),
        "charge, with a reference": lambda: app.charge(ME, "monthly", 1, reference=next(numbers)),
        "reserve": reserve,
        "usage": lambda: app.usage(ME),
        "subscription": lambda: app.subscription(ME),
        "history of a customer": lambda: list(app.history(ME)),
        "statements of a customer": lambda: list(app.statements(ME)),
        "statements, with none to close": lambda: next(app.statements(invoiced=True), None),
        "list_plans": app.list_plans,
        "estimate": lambda: app.estimate("requests", 10),
        "set_plan": lambda: app.set_plan("org:5", ("pro", "enterprise")[next(numbers) % 2]),
        "set_subscription": lambda: app.set_subscription("org:6", "pro", quantity=next(numbers)),
        "set_override": lambda: app.set_override("org:6", "requests", f"{next(numbers)}/m"),
        "set_overage_cap": lambda: app.set_overage_cap("org:6", "monthly", next(numbers)),
        "grant": granted,
        "grant and revoke": lambda: app.revoke("org:7", "monthly", granted()),
        "reset": lambda: app.reset("org:8", "monthly"),
        "block and unblock": lambda: (app.block("org:9"), app.unblock("org:9")),
        "unlock": lambda: app.unlock("192.0.2.1"),
        "forget": lambda: app.forget("org:10"),
    }


def measure(size):
    """The median milliseconds of each function."""
    from django.core.management import call_command

    from django_ratelimit_plans.db.writer import writer

    client.flushall()
    connection.cursor().execute(f"CREATE DATABASE {size}")
    connection.close()
    connection.settings_dict["NAME"] = size
    call_command("migrate", verbosity=0)
    fill(*SIZES[size])
    writer.write_in_background = lambda: None  # so that stop() writes, in this thread
    times = {}
    for name, call in functions().items():
        samples = []
        for _ in range(CALLS):
            began = perf_counter()
            call()
            writer.stop()
            samples.append((perf_counter() - began) * 1000)
        times[name] = median(samples)
    return times


with PostgreSQL() as server:
    settings.DATABASES = {"default": server.settings}
    set_up()
    small, large = (in_new_process(measure, size) for size in SIZES)
table(
    ["Function, on a large site / a small one", "Ratio", "Target", ""],
    *(
        verdict(f"{name} ({large[name]:.1f} / {small[name]:.1f} ms)", large[name] / small[name], 3)
        for name in small
    ),
)
