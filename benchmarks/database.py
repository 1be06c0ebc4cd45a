"""The database store on PostgreSQL: against DRF's throttles on DatabaseCache, and as its table grows."""

import random
from hashlib import md5

from django.conf import settings
from django.core.management import call_command
from django.db import connections

from tests.servers import PostgreSQL

from .timing import race, set_up, table, verdict

THREE = [(100_000, 60), (100_000, 3600), (100_000, 86_400)]
SIZES = {"small": 100_000, "large": 1_000_000}


class DurablePostgreSQL(PostgreSQL):
    """It waits for the disk at each commit, as one in production does."""

    def command(self):
        return [word for word in super().command() if word != "-F"]


def among(alias, size):
    """A store call for a random one of the clients whose counters fill that database."""
    from django_ratelimit_plans.core.operations import CONSUME, Operation, counter_key
    from django_ratelimit_plans.core.rates import Rate
    from django_ratelimit_plans.core.specs import build_spec
    from django_ratelimit_plans.stores.database.dialects import COUNTERS
    from django_ratelimit_plans.stores.database.store import DatabaseStore

    from .urls import view

    connections["default"].cursor().execute(f"CREATE DATABASE {alias}")
    call_command("migrate", database=alias, verbosity=0)
    store, dice = DatabaseStore(alias), random.Random(1)
    operations = [Operation(build_spec(Rate(*rate)), CONSUME, 1) for rate in THREE]

    def run(request):
        tag = md5(b"%d" % dice.randrange(size // 3)).hexdigest()
        reply = store.run({counter_key(tag, n): operation for n, operation in enumerate(operations)})
        return reply.admitted and view(request)

    run(None)  # the rest are copies of its longest-lived counter
    with connections[alias].cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {COUNTERS} (id, expires, state) SELECT '{{' || md5((n / 3)::text) || '}}' || n % 3,"
            f" expires, state FROM generate_series(0, {size - 1}) n,"
            f" (SELECT * FROM {COUNTERS} ORDER BY expires DESC LIMIT 1) first ON CONFLICT DO NOTHING"
        )
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")
    return run, {}


with DurablePostgreSQL() as server:
    settings.DATABASES = {"default": server.settings} | {n: {**server.settings, "NAME": n} for n in SIZES}
    settings.CACHES = {
        "default": {
            "BACKEND": "django.core.cache.backends.db.DatabaseCache",
            "LOCATION": "cache",
            "OPTIONS": {"MAX_ENTRIES": 10**9},  # by default it would drop counters
        }
    }
    settings.RATELIMIT_PLANS = {"ON_STORE_FAILURE": "deny"}  # so that a failure cannot pass as a quick call
    set_up()
    call_command("createcachetable")

    from django_ratelimit_plans import stores
    from django_ratelimit_plans.db.writer import writer

    from .contenders import drf, our_middleware, store_plan

    assert stores.store_kind() == "database"
    names = {alias: f"our store call, among {size:,} counters" for alias, size in SIZES.items()}
    times = race(
        {
            "ours, middleware": (our_middleware(), {"path": store_plan(THREE), "signed_in": True}),
            "DRF on DatabaseCache": (drf(THREE), {}),
            **{names[alias]: among(alias, size) for alias, size in SIZES.items()},
        }
    )
    writer.stop()  # while the server is still there

table(["On PostgreSQL, µs added", "Three limits"], *([name, f"{time:.0f}"] for name, time in times.items()))
table(
    ["Case", "Ratio", "Target", ""],
    verdict("Ours / DRF on DatabaseCache", times["ours, middleware"] / times["DRF on DatabaseCache"], 0.5),
    verdict("1,000,000 counters / 100,000", times[names["large"]] / times[names["small"]], 1.2),
)
