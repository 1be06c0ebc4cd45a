"""How much a request and its write do. It times nothing.

Statements, round trips and connections are held exactly. The caps on calls of Python functions are only a
tripwire, at about half as much again as a request makes, so that nobody writes logic twice to stay under one.
"""

import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import ninja  # noqa: F401 (with it imported, a decorator has one more wrapper)
import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.signals import request_finished
from django.db.backends.signals import connection_created
from django.db.backends.utils import CursorWrapper
from django.urls import path, resolve
from django.utils import timezone
from rest_framework.decorators import api_view
from rest_framework.response import Response

import django_ratelimit_plans
from django_ratelimit_plans import grant, history, ratelimit, set_overage_cap, set_override, set_subscription
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.middleware import RateLimitMiddleware
from django_ratelimit_plans.models import Assignment, Limit
from django_ratelimit_plans.quotas import streams
from django_ratelimit_plans.rules import cache
from django_ratelimit_plans.rules.applying import add_starter_rules
from tests.shortcuts import limit, logged_in, ok, plan, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")
PACKAGE = str(Path(django_ratelimit_plans.__file__).parent)


def calls_during(job):
    """Of our own Python functions. Comprehensions are left out, as only some versions of Python call them."""
    calls = []

    def note(frame, event, argument):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(PACKAGE) and not code.co_name.endswith("comp>"):
            calls.append(code.co_qualname)

    sys.setprofile(note)
    try:
        job()
    finally:
        sys.setprofile(None)
    return calls


class Work(NamedTuple):
    statements: int
    round_trips: int
    connections: int  # that were opened to the database


def work_of(redis, job):
    """On our tables, in every thread. The update with which we begin a transaction on SQLite is left out."""
    statements, opened = [], []

    def noting(execute):
        def run(cursor, sql, *details):
            if "django_ratelimit_plans_" in sql and not re.match(r"UPDATE \S+_plan\W", sql):
                statements.append(sql)
            return execute(cursor, sql, *details)

        return run

    def note_connection(**arguments):
        opened.append(1)

    connection_created.connect(note_connection)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_execute", "_executemany"):
            patch.setattr(CursorWrapper, name, noting(getattr(CursorWrapper, name)))
        commands = redis.commands_during(job)
    return Work(len(statements), len(commands), len(opened))


def middleware():
    ours = RateLimitMiddleware(lambda request: ours.process_view(request, ok, (), {}) or ok(request))
    return ours


def starter_rules(user):
    add_starter_rules()


def on_credits(user):
    limit("1000/m")
    limit("1/month", "monthly")
    grant(user, "monthly", 1000)


def on_overage(user):
    limit("1000/m")
    limit("1/month", "monthly", mode="soft")


def subscribed(user):
    add_starter_rules()
    set_subscription(user, "pro", anchor=timezone.now(), quantity=3)
    grant(user, "monthly", 1000, expires_at=timezone.now() + timedelta(days=1))


def three_limits(user):
    for unit in "mhd":
        limit(f"1000/{unit}", unit)


def flood(user):
    limit("1/h")


def no_rules(user):
    pass


def check_work(redis, send, status, most_calls, round_trips):
    for _ in range(30):
        send()
    responses = []
    calls = calls_during(lambda: responses.append(send()))
    assert responses[0].status_code == status
    assert len(calls) <= most_calls, calls
    assert work_of(redis, send) == Work(statements=0, round_trips=round_trips, connections=0)


@pytest.mark.parametrize(
    ("rules", "guard", "status", "most_calls", "round_trips"),
    [
        (starter_rules, middleware, 200, 70, 1),
        (subscribed, middleware, 200, 80, 1),
        (on_credits, middleware, 200, 80, 1),
        (on_overage, middleware, 200, 75, 1),
        (three_limits, middleware, 200, 55, 1),
        (flood, middleware, 429, 85, 0),
        (no_rules, middleware, 200, 20, 0),
        (no_rules, lambda: ratelimit("1000/m", key="ip")(ok), 200, 45, 1),
    ],
)
def test_around_the_view(rf, redis, sam, monkeypatch, rules, guard, status, most_calls, round_trips):
    """As in the benchmark: the guard, and then what is done as a request finishes."""
    monkeypatch.setattr("django_ratelimit_plans.insights.violations.ViolationLog.burst", 0)
    rules(sam)
    guarded = guard()

    def send():
        request = rf.get("/api/plain/")
        request.user = sam if guard is middleware else AnonymousUser()
        request.resolver_match = resolve(request.path)
        response = guarded(request)
        writer.write_due()
        return response

    check_work(redis, send, status, most_calls, round_trips)


def drf_view():
    return api_view()(lambda request: Response())


urlpatterns = [
    path("api/plain/", ok),
    path("api/decorated/", ratelimit(ok)),
    path("api/drf/", drf_view()),
    path("api/all-three/", ratelimit(drf_view())),
]


@pytest.mark.urls(__name__)
@pytest.mark.parametrize(
    ("url", "client_of", "most_calls"),
    [
        ("/api/plain/", logged_in, 75),
        ("/api/decorated/", logged_in, 80),
        ("/api/drf/", with_token, 90),
        ("/api/all-three/", with_token, 105),
    ],
)
def test_through_djangos_handler(redis, sam, starter, url, client_of, most_calls):
    request_finished.disconnect(streams._end_asgi_request)  # an earlier test may have metered a stream
    client = client_of(sam)
    check_work(redis, lambda: client.get(url), 200, most_calls, round_trips=1)


@pytest.fixture
def crowd(redis, starter, client, configure, clock, monkeypatch):
    """Sends one request for each of some customers. The writer's thread waits until it is asked."""
    configure(SUBJECT="tests.project.hooks.named_in_header")
    monkeypatch.setattr(writer, "_host_freezes_threads", lambda: False)

    def send(numbers):
        for number in numbers:
            assert client.get("/api/plain/", headers={"X-Subject": f"org:{number}"}).status_code == 200

    return send


def subscribe(numbers):
    start, pro = timezone.now() - timedelta(days=20), plan("pro")
    Assignment.objects.bulk_create(
        Assignment(subject=f"org:{n}", plan=pro, anchor=start + timedelta(seconds=n)) for n in numbers
    )


def become_a_new_worker(crowd):
    writer.stop()
    writer.discard()
    cache.rule_cache.clear()
    crowd([0])


@pytest.mark.parametrize("is_subscriber", [False, True])
def test_a_customer_whom_the_worker_has_not_seen(redis, crowd, clock, is_subscriber):
    subscribe([1] * is_subscriber)
    crowd([0])
    first = work_of(redis, lambda: crowd([1]))
    become_a_new_worker(crowd)
    later = work_of(redis, lambda: crowd([1]))
    clock.advance(timedelta(days=31))
    become_a_new_worker(crowd)
    in_next_period = work_of(redis, lambda: crowd([1]))
    assert first == in_next_period == Work(statements=2, round_trips=2, connections=0)
    assert later == Work(statements=1, round_trips=1, connections=0)


def test_every_kind_of_row_is_read_by_the_one_statement(redis, crowd):
    set_subscription("org:1", "pro", anchor=timezone.now(), quantity=2)
    set_override("org:1", "requests", "5/m", only_raises=True)
    grant("org:1", "monthly", 5)
    Limit.objects.filter(name="monthly", plan__slug="pro").update(mode="soft")
    set_overage_cap("org:1", "monthly", 5)
    become_a_new_worker(crowd)
    crowd([1])
    become_a_new_worker(crowd)
    assert work_of(redis, lambda: crowd([1])) == Work(statements=1, round_trips=1, connections=0)


def test_a_busy_worker_makes_no_query_for_a_customer_who_has_no_rows(redis, crowd, monkeypatch):
    monkeypatch.setattr(cache, "FEW_LOOKUPS", 3)
    subscribe([8])
    crowd(range(10))
    become_a_new_worker(crowd)
    crowd(range(1, 4))
    assert [work_of(redis, lambda n=n: crowd([n])).statements for n in (7, 8)] == [0, 1]


@pytest.mark.parametrize(("customers", "statements"), [(10, 21), (1000, 39)])
def test_a_batch_of_subscribers(redis, crowd, clock, customers, statements):
    subscribe(range(customers))
    crowd(range(customers))
    writer.stop()
    clock.advance(86_400)
    crowd(range(customers))
    clock.advance(10)
    assert work_of(redis, writer._wait_for_write) == Work(statements, round_trips=3, connections=1)
    assert sum(row.used for row in history(name="monthly")) == 2 * customers
