"""What credits, overage and a long history cost a request and usage()."""

from datetime import timedelta
from statistics import median
from time import perf_counter

from .timing import race, set_up, table, verdict

set_up()

from django.contrib.auth.models import User
from django.utils import timezone

from django_ratelimit_plans import charge, grant, history, testing, usage
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Endpoint, Limit

from .contenders import CLIENTS, our_middleware


def quota(name, rate, **fields):
    endpoint = Endpoint.objects.create(slug=name, paths=f"/{name}/*")
    Limit.objects.create(name=name, endpoint=endpoint, rate=rate, **fields)
    return our_middleware(), {"path": f"/{name}/items/", "signed_in": True}


def requests():
    entries = {
        "within": quota("within", "1000000/month"),
        "credits": quota("credits", "1/month"),
        "overage": quota("overage", "1/month", mode="soft"),
    }
    for user in User.objects.bulk_create(User(pk=pk, username=f"user{pk}") for pk in range(1, CLIENTS + 1)):
        grant(user, "credits", 1_000_000)
    times = race(entries)
    rows = list(history("user:1"))
    assert {row.name for row in rows if row.credits} == {"credits"}, rows
    assert {row.name for row in rows if row.overage} == {"overage"}, rows
    return times


def balances():
    """It ends on the 28th, when the open period has nearly the most lines that it can."""
    Limit.objects.all().delete()
    quota("tokens", "1000/month")
    with testing.clock(timezone.now().replace(day=28) - timedelta(days=395)) as clock:
        for day in range(396):
            clock.advance(86_400 if day else 0)
            if day % 3 == 0 and day >= 96:
                grant("org:old", "tokens", 100)
            charge("org:old", "tokens", 50)
        charge("org:new", "tokens", 50)
        writer.stop()
        assert usage("org:old")[0].credits > 0
        samples = {"org:old": [], "org:new": [], "org:unused": []}
        for _ in range(500):
            for subject, times in samples.items():
                began = perf_counter()
                usage(subject)
                times.append((perf_counter() - began) * 1000)
    return [median(times) for times in samples.values()]


times, (old, new, unused) = requests(), balances()
within = times["within"]
table(
    ["Case", "Ratio", "Target", ""],
    *(
        verdict(
            f"On {name} / within the amount ({times[name]:.0f} / {within:.0f} µs)", times[name] / within, 1.1
        )
        for name in ("credits", "overage")
    ),
    verdict(f"usage(), 13 months and 100 grants / one charge ({old:.1f} / {new:.1f} ms)", old / new, 2),
    verdict(f"The same / a customer who has used nothing ({old:.1f} / {unused:.1f} ms)", old / unused, 2),
)
