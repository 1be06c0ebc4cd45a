"""The ledger under several real workers, where the database lets their transactions overlap."""

import json
import time
from bisect import bisect
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.kinds import is_running
from tests.servers import MySQL, PostgreSQL, Redis, in_parallel, until
from tests.sites import Site, rules_file

pytestmark = [pytest.mark.slow, pytest.mark.live]

NAMED = {"SUBJECT": "tests.project.hooks.named_in_header", "STORE_TIMEOUT": 10}
PATIENT = ("--graceful-timeout", 20)  # workers write what is pending as they stop
OTHER_RUNNING_QUERIES = """
SELECT COUNT(*) FROM information_schema.processlist
WHERE command = 'Query' AND time >= 1 AND id <> CONNECTION_ID()
"""
EMPTY_RECORDS = """
from django.db import connection
with connection.cursor() as cursor:
    cursor.execute("SELECT @@transaction_isolation")
    assert cursor.fetchone() == ("REPEATABLE-READ",)
for model in (UsageAccount, Violation, Tally):
    model.objects.all().delete()
"""
RECORDS = """
import json
from collections import Counter
from django_ratelimit_plans import history
tallies = Counter()
for row in Tally.objects.all():
    tallies[f"{row.kind} by {row.span}"] += row.count
violations = sum(row.count for row in Violation.objects.all())
print(json.dumps({"history": sum(day.used for day in history()), "violations": violations, **tallies}))
"""
READ_IN_TRANSACTIONS = """
import json, time
from concurrent.futures import ThreadPoolExecutor
from django.db import transaction
from django_ratelimit_plans import history

def read(age):
    readings, end = [], time.monotonic() + 5.5
    while time.monotonic() < end:
        with transaction.atomic():
            Receipt.objects.count()  # the first read fixes the transaction's snapshot
            time.sleep(age)
            readings.append((sum(day.used for day in history()), time.time()))
    return readings

with ThreadPoolExecutor(3) as pool:  # a worker writes every five seconds
    print(json.dumps(sum(pool.map(read, [0.2, 1.4, 5.5]), [])))
"""


@pytest.fixture(scope="module")
def mysql():
    with MySQL() as server:
        database = {**server.settings, "OPTIONS": {"isolation_level": "repeatable read"}}
        site = Site(database=database)
        site.manage("migrate")
        site.__exit__()
        yield database


@pytest.fixture(params=["redis", "database"])
def start_on_mysql(request, mysql, running):
    def start(rate):
        caches = {"CACHES": running(Redis()).caches()} if request.param == "redis" else {}
        site = Site("-w", 4, *PATIENT, database=mysql, RATELIMIT_PLANS=NAMED, **caches)
        site.apply(rules_file({"name": "monthly", "rate": rate}))
        site.shell(EMPTY_RECORDS)
        running(site).from_each_worker(4, "/free/")
        return site

    return start


def stop_with_overlapping_writes(site, mysql):
    """The workers' last writes queue behind a lock, so each begins before another has committed."""
    import MySQLdb

    def each_worker_waits_or_has_ended():
        cursor = connection.cursor()
        cursor.execute(OTHER_RUNNING_QUERIES)
        return cursor.fetchone()[0] >= sum(map(is_running, workers))

    workers = [int(each.headers["X-Worker"]) for each in site.from_each_worker(4, "/free/")]
    with MySQLdb.connect(host=mysql["HOST"], port=mysql["PORT"], user="root", database="test") as connection:
        connection.cursor().execute("SELECT * FROM django_ratelimit_plans_usageaccount FOR UPDATE")
        site.process.terminate()
        until(each_worker_waits_or_has_ended)
    site.process.wait(60)


def test_repeatable_read_loses_no_count(start_on_mysql, mysql):
    site = start_on_mysql("200/month")
    subject = f"org:{site.port}"
    assert site.tally("/api/plain/", 20, X_Subject=subject) == {200: 20}
    assert json.loads(site.shell(RECORDS))["history"] == 20  # now every worker has the same line to add to
    assert site.tally("/api/plain/", 280, X_Subject=subject) == {200: 180, 429: 100}
    stop_with_overlapping_writes(site, mysql)
    spans = ("minute", "hour", "day")
    assert json.loads(site.shell(RECORDS)) == {
        "history": 200,
        "violations": 100,
        **{f"admitted by {span}": 200 for span in spans},
        **{f"{kind} by {span}": 100 for kind in ("limit", "endpoint", "subject") for span in spans},
        "subject by month": 100,
    }
    assert "Traceback" not in site.log


def test_history_in_an_old_snapshot_adds_nothing_twice(start_on_mysql):
    site, sent = start_on_mysql("100000/month"), []

    def send(number):
        while not reading.done() and len(sent) < 5000:
            sent.append(time.time())
            assert site.get("/api/plain/", X_Subject=f"org:{site.port}-{number % 2}").status == 200
            time.sleep(0.04)

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(site.shell, READ_IN_TRANSACTIONS)
        in_parallel(send, 4)
    readings = json.loads(reading.result())
    assert max(used for used, _ in readings) > 0
    assert [(used, at) for used, at in readings if used > bisect(sorted(sent), at)] == []
    site.stop()
    assert json.loads(site.shell(RECORDS))["history"] == len(sent)


AMOUNT, CREDITS = 2, 10_000
REGULARS, NEWCOMERS = ([f"org:{kind}-{n}" for n in range(count)] for kind, count in (("old", 8), ("new", 60)))
GRANTS = f"""
from django_ratelimit_plans import grant
for subject in {REGULARS + NEWCOMERS}:
    grant(subject, "before", {CREDITS})
"""
RENAME = """
import pathlib, time
from concurrent.futures import ThreadPoolExecutor
from django.db import connection
from django.db.models.signals import post_save
from django_ratelimit_plans import history

# Its transaction stays open for long, as a large rules file's would.
post_save.connect(lambda **_: time.sleep(3), Limit, weak=False)

def rename():
    limit = Limit.objects.get(name="before")
    limit.name = "after"
    pathlib.Path("renaming").touch()
    time.sleep(0.2)
    limit.save()
    time.sleep(1.5)  # workers may have the old name for another second

def read_grants_late(execute, sql, *details):
    # This has the rename commit between two queries of one reading.
    time.sleep(0.3 if "creditgrant" in sql else 0)
    return execute(sql, *details)

with ThreadPoolExecutor(1) as pool, connection.execute_wrapper(read_grants_late):
    renaming, overage = pool.submit(rename), 0
    while not renaming.done():
        overage = max(overage, sum(day.overage for day in history()))
renaming.result()
print(overage)
"""
BOOKS = """
import json
from collections import Counter, defaultdict
from django_ratelimit_plans import history, usage
books = defaultdict(Counter)
for day in history():
    books[f"{day.subject} {day.name}"].update(used=day.used, credits=day.credits, overage=day.overage)
for subject in {key.split()[0] for key in books}:
    for now in usage(subject):
        books[f"{subject} {now.name}"].update(credits_left=now.credits, overage_now=now.overage)
print(json.dumps(books))
"""


def test_renaming_a_limit_under_traffic_makes_no_overage(start_site, running):
    site = start_site(
        *("-w", 3, *PATIENT),
        database=running(PostgreSQL()).settings,
        rules=rules_file({"name": "before", "rate": f"{AMOUNT}/month", "mode": "soft"}),
        setup=GRANTS,
        CACHES=running(Redis()).caches(),
        RATELIMIT_PLANS=NAMED,
    )
    admitted = []

    def send(subjects):
        for subject in subjects:
            assert site.get("/api/plain/", X_Subject=subject).status == 200
            admitted.append(subject)

    def keep_sending(number):
        if number:
            until(lambda: (site.directory / "renaming").exists() or renaming.done(), 60)
        rounds = (
            [[each] * (AMOUNT + 2) for each in NEWCOMERS[number - 1 :: 2]] if number else [REGULARS] * 500
        )
        for subjects in rounds:
            if not renaming.done():
                send(subjects)
                time.sleep(0.02)

    send(REGULARS * (AMOUNT + 2))
    with ThreadPoolExecutor(1) as pool:
        renaming = pool.submit(site.shell, RENAME)
        in_parallel(keep_sending, 3)
    overage_meanwhile = int(renaming.result())
    assert set(admitted) > set(REGULARS)
    send(sorted(set(admitted)))
    site.stop()

    assert json.loads(site.shell(BOOKS)) == {
        f"{subject} after": {
            "used": used,
            "credits": used - AMOUNT,
            "overage": 0,
            "credits_left": CREDITS - (used - AMOUNT),
            "overage_now": 0,
        }
        for subject, used in Counter(admitted).items()
    }
    assert "Traceback" not in site.log
    assert overage_meanwhile == 0


A_MONTH_OF_USE = """
from datetime import UTC, datetime, timedelta
from django_ratelimit_plans import *
with testing.clock(datetime.now(UTC) - timedelta(days=40)) as clock:
    for number in range(250):
        set_subscription(f"org:{number}", None, anchor=clock.now())
        set_overage_cap(f"org:{number}", "monthly", 20)
        grant(f"org:{number}", "monthly", 5, expires_at=clock.now() + timedelta(days=1))
        charge(f"org:{number}", "monthly", 100, reference="job")
"""
CLOSE_AND_MARK = """
import os, pathlib, time
from django_ratelimit_plans import charge, statements
pathlib.Path(f"ready-{os.getpid()}").touch()
while len(list(pathlib.Path().glob("ready-*"))) < 3:
    time.sleep(0.005)
for number in range(0, 250, 5):  # so that the writer locks the same accounts meanwhile
    charge(f"org:{number}", "monthly", 1)
print(sum(each.mark_invoiced(f"invoice-{each.id}") for each in statements(invoiced=False)))
"""


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "mysql"])
def test_processes_that_close_at_once_make_one_statement_and_one_mark(kind, request, running):
    database = request.getfixturevalue("mysql") if kind == "mysql" else {}
    database = running(PostgreSQL()).settings if kind == "postgresql" else database
    site = Site(database=database, CACHES=running(Redis()).caches())
    request.addfinalizer(site.__exit__)
    site.manage("migrate")
    site.apply(rules_file({"name": "monthly", "rate": "10/month", "mode": "soft"}))
    site.shell(A_MONTH_OF_USE)
    assert sum(in_parallel(lambda _: int(site.shell(CLOSE_AND_MARK)), 3)) == 250
    rows = site.shell("print(*Statement.objects.values_list('used', 'credits', 'overage'), sep='\\n')")
    assert rows.splitlines() == ["(100, 5, 20)"] * 250
