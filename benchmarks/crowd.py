"""Many customers who each call once, on the starter rules with Redis and PostgreSQL.

It counts all the processor time of a worker, its writer's included. Each run is a new process, which has
seen none of the customers.
"""

import gc
import json
import multiprocessing
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from statistics import median

from django.conf import settings
from django.db import connection, connections
from django.utils import timezone

from tests.servers import PostgreSQL

from .timing import client, requests, set_up, table, verdict
from .wrk import BenchSite, wrk

CUSTOMERS, A_SECOND, ROUNDS = 1500, 250, int(os.environ.get("ROUNDS", 3))
WARM_UP = 50  # more customers, who have the worker load the rules and open its connections
# For each kind of customer: how many days ago they subscribed, and how many days ago they have called.
KINDS = {
    "free": (None, [0]),
    "day 1": (0, [0]),
    "day 28": (27, range(27, -1, -1)),
    "new period": (33, [9, 8]),
}
SMALL, LARGE = 10_000, 100_000  # subscribers
OURS = "django_ratelimit_plans.middleware.RateLimitMiddleware"


def in_new_process(job, *arguments):
    connections.close_all()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(job, *arguments).result()


def first_of(kind, round_number):
    """Each run has customers of its own, whose pks follow this one."""
    return (list(KINDS).index(kind) * ROUNDS + round_number) * (WARM_UP + CUSTOMERS)


def ours():
    from .contenders import our_middleware

    return our_middleware()


def add_history():
    """By real calls, of which the latest were an hour ago."""
    from django.contrib.auth.models import User

    from django_ratelimit_plans import testing
    from django_ratelimit_plans.db.writer import writer
    from django_ratelimit_plans.models import Assignment, Plan
    from django_ratelimit_plans.rules.applying import add_starter_rules
    from django_ratelimit_plans.rules.cache import rule_cache

    from .by_hand import Customer

    now, dice, count, handler = timezone.now(), random.Random(1), ROUNDS * (WARM_UP + CUSTOMERS), ours()
    with testing.clock(now - timedelta(days=40)):
        add_starter_rules()
    with connection.schema_editor() as editor:
        editor.create_model(Customer)
    pro = Plan.objects.get(slug="pro")
    for kind, (age, days) in KINDS.items():
        pks = range(first_of(kind, 0) + 1, first_of(kind, 0) + count + 1)
        User.objects.bulk_create(User(pk=pk, username=f"user{pk}") for pk in pks)
        Customer.objects.bulk_create(Customer(pk=pk, plan="free" if age is None else "pro") for pk in pks)
        Assignment.objects.bulk_create(
            Assignment(
                subject=f"user:{pk}",
                plan=pro,
                anchor=now.replace(microsecond=0) - timedelta(age, dice.randrange(3700, 7200)),
            )
            for pk in (() if age is None else pks)
        )
        rule_cache.clear()  # bulk_create() has told no worker of the assignments
        for day in days:
            with testing.clock(now - timedelta(days=day, hours=1)):
                for request in requests("/api/items/", count, True, count, pks[0] - 1):
                    assert handler(request).status_code == 200
                writer.stop()


def add_copies(subject, total):
    """Copies one subscriber's rows for customers who do not call, until there are so many subscribers."""
    from django_ratelimit_plans.models import Assignment, KnownSubject, UsageAccount, UsageLine

    def copy(model, condition, numbers, **own):
        names = [field.column for field in model._meta.fields[1:] if not field.generated]
        columns, values = (", ".join(each.get(name, f'"{name}"') for name in names) for each in ({}, own))
        table_name = model._meta.db_table
        connection.cursor().execute(
            f"INSERT INTO {table_name} ({columns}) SELECT {values} "
            f"FROM (SELECT * FROM {table_name} WHERE {condition}) original, ({numbers}) numbers (n)"
        )

    have = Assignment.objects.count()
    account, last = UsageAccount.objects.get(subject=subject), UsageAccount.objects.latest("pk")
    numbers = f"SELECT generate_series({have + 1}, {total})"
    for model in (Assignment, KnownSubject, UsageAccount):
        copy(model, f"subject = '{subject}'", numbers, subject="'org:' || n", tag="left(md5(n::text), 16)")
    new_accounts = f"SELECT id FROM {UsageAccount._meta.db_table} WHERE id > {last.pk}"
    copy(UsageLine, f"account_id = {account.pk}", new_accounts, account_id="n")
    connection.cursor().execute("VACUUM ANALYZE")
    connection.cursor().execute("CHECKPOINT")


def processor_time(contender, kind, round_number, database):
    """Microseconds for each call."""
    from django_ratelimit_plans.db.writer import writer
    from django_ratelimit_plans.models import UsageLine

    from . import by_hand
    from .urls import view

    connection.settings_dict["NAME"] = database
    if database == "large":
        settings.CACHES["default"]["LOCATION"] = os.environ["REDIS_URL"].removesuffix("/0") + "/1"
    handler = {
        "bare": lambda: view,
        "two counters": lambda: lambda request: by_hand.is_limited(request.user.pk, "free") or view(request),
        "by hand": lambda: by_hand.middleware(view),
        "ours": ours,
    }[contender]()
    count = WARM_UP + CUSTOMERS
    calls = requests("/api/items/", count, True, count, first_of(kind, round_number))
    lines = UsageLine.objects.filter(account__subject=f"user:{calls[-1].user.pk}")
    used_before = sum(lines.values_list("used", flat=True))
    for request in calls[:WARM_UP]:
        handler(request)
    writer.stop()
    gc.collect()  # after a fork, the first collection would also copy the parent's memory
    began, began_at = time.process_time(), time.monotonic()
    for number, request in enumerate(calls[WARM_UP:]):
        time.sleep(max(began_at + number / A_SECOND - time.monotonic(), 0))
        assert handler(request).status_code == 200
    writer.stop()
    taken = time.process_time() - began
    assert sum(lines.values_list("used", flat=True)) - used_before == (contender == "ours")
    return taken / CUSTOMERS * 1e6


def through_gunicorn(server):
    """Two sync workers, which are new for each run. No customer calls twice in one."""
    customers = first_of("new period", 0)
    script = server.directory / "crowd.lua"
    script.write_text(
        "local n = 0\nrequest = function()\n  n = n + 1\n"
        f'  return wrk.format(nil, nil, {{["X-User"] = n * 7919 % {customers} + 1}})\nend\n'
    )
    runs = {"by hand": [], "ours": []}
    for _ in range(ROUNDS + 2):
        for name, middleware in (("by hand", "benchmarks.by_hand.middleware"), ("ours", OURS)):
            with BenchSite(("-w", 2), f"benchmarks.by_hand.signing_in {middleware}") as site:
                site.tally("/api/items/", 20, 4)
                runs[name].append(wrk(f"{site.url}/api/items/", "-s", script, seconds=6))
    rows = [(name, *map(median, zip(*each, strict=True))) for name, each in runs.items()]
    table(
        ["The crowd, two sync workers", "Requests/s", "p99 ms"],
        *([name, f"{rate:,.0f}", f"{p99:.1f}"] for name, rate, p99 in rows),
    )


def main(server):
    database = {**server.settings, "CONN_MAX_AGE": None}
    settings.DATABASES, os.environ["BENCH_DATABASE"] = {"default": database}, json.dumps(database)
    set_up()
    in_new_process(add_history)
    late_subscriber = f"user:{first_of('day 28', 0) + 1}"
    add_copies(late_subscriber, SMALL)
    connection.cursor().execute("CREATE DATABASE large TEMPLATE postgres")
    for key in client.scan_iter():
        client.copy(key, key, destination_db=1)
    connection.close()
    connection.settings_dict["NAME"] = "large"
    add_copies(late_subscriber, LARGE)

    cases = {name: (name, "free", "postgres") for name in ("bare", "two counters", "by hand")}
    cases |= {kind: ("ours", kind, "postgres") for kind in KINDS} | {"large": ("ours", "day 28", "large")}
    runs, dice = {name: [] for name in cases}, random.Random(1)
    for round_number in range(ROUNDS):
        for name in dice.sample(list(cases), len(cases)):
            contender, kind, alias = cases[name]
            runs[name].append(in_new_process(processor_time, contender, kind, round_number, alias))
    bare = median(runs.pop("bare"))
    times = {name: median(each) - bare for name, each in runs.items()}
    table(["The crowd", "µs of processor time"], *([name, f"{each:.0f}"] for name, each in times.items()))
    table(
        ["Case", "Ratio", "Target", ""],
        verdict("A free customer / by hand", times["free"] / times["by hand"], 0.55),
        verdict("A subscriber on day 28 / by hand", times["day 28"] / times["by hand"], 0.7),
        verdict("The first request of a period / by hand", times["new period"] / times["by hand"], 1.2),
        verdict("A subscriber on day 28 / on day 1", times["day 28"] / times["day 1"], 1.1),
        verdict("100,000 subscribers / 10,000", times["large"] / times["day 28"], 1.1),
    )
    through_gunicorn(server)


if __name__ == "__main__":
    with PostgreSQL() as postgresql:
        main(postgresql)
